"""One LSTM step as a picture."""

from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Any

from optrail._display.blocks import Diagram
from optrail._graph.gates import GATES, TimeStep, kind_of
from optrail._graph.stages import Call
from optrail._teach.gates import COLOURS
from optrail._teach.svg import Point, arrow, box, box_height, picture, points

_SYMBOLS = {
    "input": "i",
    "forget": "f",
    "cell": "g",
    "output": "o",
    "new c": "c′",
    "new h": "h′",
}
#: What a step gets from outside: each one's name, and the text of its box.
_INPUTS = {"h": "h", "c": "c", "xWᵢᵀ+bᵢ": "x Wᵢᵀ + bᵢ"}
#: The operand that a node gets from outside its step, if it gets only one from inside.
_FROM_OUTSIDE = {"addmm": "h", "mm": "h", "add": "xWᵢᵀ+bᵢ", "mul": "c"}
_ARITHMETIC = ("addmm", "mm", "add", "mul", "sigmoid", "tanh", "split")
_POINTS_AN_INCH = 72
_MARGIN = 2


@dataclass
class _Box:
    """An input of the step, or one of its arithmetic calls."""

    #: What the equations call its value, such as `f` or `mul_1`.
    symbol: str
    #: The text inside it. For a call, the last line is its operator.
    lines: list[str]
    #: The names of the boxes that it reads; none for an input.
    operands: list[str]
    #: Empty unless it is a gate.
    colour: str = ""

    @property
    def width(self) -> int:
        """Its width by the text's length, so that no font changes the layout."""
        longest = max(len(line) for line in self.lines)
        return min(80, max(44, 10 * longest + 10))


def step_diagram(step: TimeStep) -> Diagram:
    """The arithmetic of one LSTM step. Needs pygraphviz to be drawn."""
    boxes = _boxes_of(step)
    equations = []
    for each in boxes.values():
        if each.operands:
            operator = each.lines[-1]
            operands = ", ".join(boxes[name].symbol for name in each.operands)
            equations.append(f"{each.symbol} = {operator}({operands})")
    text = "\n".join(equations)
    title = f"Time step {step.time} (the first is 0), without nodes that only move data"
    try:
        svg = _draw(boxes, description=f"{title}: {'; '.join(equations)}")
    except ImportError:
        svg = f"<pre>{escape(text)}</pre>"
    return Diagram(svg, text, title)


def _boxes_of(step: TimeStep) -> dict[str, _Box]:
    """The step's inputs and arithmetic calls by name, with the results marked."""
    boxes = {name: _Box(name, [text], []) for name, text in _INPUTS.items()}
    calls = {call.name: call for call in step.calls}
    for call in step.calls:
        operator = _operator_of(call)
        if operator in _ARITHMETIC:
            operands = _arithmetic_read_by(call, calls)
            if len(operands) < 2 and operator in _FROM_OUTSIDE:
                operands.append(_FROM_OUTSIDE[operator])
            boxes[call.name] = _Box(call.name, [operator], operands)
    for part, symbol in _SYMBOLS.items():
        last_call = step.parts[part][-1]
        result = boxes[last_call.name]
        result.symbol = symbol
        if part in GATES:
            heading = [f"{symbol} {part}", f"part {GATES.index(part)}"]
            result.colour = COLOURS[part]
        else:
            heading = [symbol]
        result.lines = heading + result.lines
    return boxes


def _operator_of(call: Call) -> str:
    return kind_of(call).replace("_with_sizes", "")


def _arithmetic_read_by(call: Call, calls: dict[str, Call]) -> list[str]:
    """The step's arithmetic calls that a call reads, directly or through views."""
    names = []
    for name in call.inputs:
        if name not in calls:
            continue
        if _operator_of(calls[name]) in _ARITHMETIC:
            names.append(name)
        else:
            names += _arithmetic_read_by(calls[name], calls)
    return names


def _laid_out(boxes: dict[str, _Box], ids: dict[str, str]) -> Any:
    """A Graphviz graph of the boxes, in which each box and arrow has its position."""
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, nodesep=0.08, ranksep=0.26)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.6)
    for name, each in boxes.items():
        width = each.width / _POINTS_AN_INCH
        height = box_height(each.lines) / _POINTS_AN_INCH
        graph.add_node(ids[name], width=width, height=height)
    gates = [name for name, each in boxes.items() if each.colour]
    for name, each in boxes.items():
        for operand in each.operands:
            # Two of the gates' arrows must cross, which takes room to read.
            graph.add_edge(ids[operand], ids[name], minlen=2 if operand in gates else 1)
    # Unseen edges hold the gates in the order of the split.
    gate_ids = [ids[name] for name in gates]
    row = graph.add_subgraph(gate_ids, rank="same")
    row.add_edges_from(list(pairwise(gate_ids)), style="invis")
    graph.layout("dot")
    return graph


def _draw(boxes: dict[str, _Box], description: str) -> str:
    """The boxes and their arrows as SVG, at the positions that Graphviz gives them."""
    ids = {name: str(index) for index, name in enumerate(boxes)}
    graph = _laid_out(boxes, ids)
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(position: str) -> Point:
        # Graphviz marks an arrow's tip with `e,`, and its y axis points up.
        x, y = map(float, position.removeprefix("e,").split(","))
        return x + _MARGIN, height - y + _MARGIN

    shapes = []
    for name, each in boxes.items():
        for operand in each.operands:
            edge = graph.get_edge(ids[operand], ids[name])
            tip, start, *curve = map(point, edge.attr["pos"].split())
            path = f"M{points([start])} C{points(curve)}"
            shapes.append(arrow(path, base=curve[-1], tip=tip))
    for name, each in boxes.items():
        x, y = point(graph.get_node(ids[name]).attr["pos"])
        is_input = not each.operands
        shapes.append(
            box(x, y, each.width, each.lines, dashed=is_input, colour=each.colour)
        )
    return picture(width + 2 * _MARGIN, height + 2 * _MARGIN, description, shapes)
