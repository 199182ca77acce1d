"""Diagrams, narrow enough for a phone and drawn in the colour of the text."""

from collections.abc import Sequence
from html import escape

from optrail._display.blocks import Diagram
from optrail._display.values import printable
from optrail._graph.gates import GATES, TimeStep, kind_of
from optrail._graph.layout import tally
from optrail._graph.records import Stage

#: The call that leads to each stage, and what the stage is.
_STAGES = {
    "ATen": ("torch.export.export()", "ATen: as you wrote it"),
    "Core ATen": ("run_decompositions()", "Core ATen: decomposed"),
    "Edge": ("to_edge()", "Edge: copies, not views"),
    "ExecuTorch": ("to_executorch()", ".pte: what the device runs"),
}
_SYMBOLS = dict(zip(GATES, "ifgo", strict=True)) | {"new c": "c′", "new h": "h′"}
_LINE = 'stroke="currentColor" stroke-width="1.2"'
_Point = tuple[float, float]


def _svg(width: float, height: float, description: str, shapes: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" '
        f'aria-label="{escape(description)}" viewBox="0 0 {width:.0f} {height:.0f}" '
        f'width="{width * 1.1:.0f}" fill="currentColor" font-family="sans-serif" '
        f'text-anchor="middle">{"".join(shapes)}</svg>'
    )


def _text(x: float, y: float, text: str, style: str = "") -> str:
    content = escape(printable(text))
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="14" {style}>{content}</text> '


def _box(
    x: float, y: float, width: float, lines: Sequence[str], dashed: bool = False
) -> str:
    """Centred on (x, y). Of two lines, the first is bold."""
    height = _box_height(lines)
    look = 'stroke-dasharray="4 3" fill="none"' if dashed else 'fill-opacity="0.07"'
    top = y - height / 2
    return (
        f'<rect x="{x - width / 2:.1f}" y="{top:.1f}" width="{width:.1f}" '
        f'height="{height}" rx="5" {_LINE} {look}/>'
    ) + "".join(
        _text(
            x, top + 18 * (row + 1), line, 'font-weight="bold"' * (row < len(lines) - 1)
        )
        for row, line in enumerate(lines)
    )


def _box_height(lines: Sequence[str]) -> int:
    return 18 * len(lines) + 8


def _arrow(path: str, base: _Point, tip: _Point) -> str:
    dx, dy = (tip[1] - base[1]) / 2.2, (base[0] - tip[0]) / 2.2
    corners = (tip, (base[0] + dx, base[1] + dy), (base[0] - dx, base[1] - dy))
    return (
        f'<path d="{path}" fill="none" {_LINE}/><polygon points="{_points(corners)}"/>'
    )


def _points(points: Sequence[_Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def stage_diagram(*stages: Stage) -> Diagram:
    """The stages from top to bottom, each with its counts."""
    shapes, lines = [], []
    for index, stage in enumerate(stages):
        facts = tally(stage)
        (action, name), top = _STAGES[stage.name], 78 * index
        shapes += [
            _arrow(f"M60,{top + 2} v22", (60, top + 24), (60, top + 32)),
            _text(74, top + 21, action, 'text-anchor="start"'),
            _box(150, top + 55, 296, (name, facts)),
        ]
        lines.append(f"{action} gives {name}; {facts}")
    svg = _svg(300, 78 * len(stages) + 2, ". ".join(lines), shapes)
    return Diagram(svg, "\n".join(lines), "")


def step_diagram(step: TimeStep) -> Diagram:
    """The arithmetic of one LSTM step. Needs pygraphviz to be drawn."""
    labels, edges = _step_graph(step)
    names = {
        node: lines[0].split()[0] if len(lines) > 1 else node
        for node, lines in labels.items()
    }
    lines = [
        f"{names[node]} = {label[-1]}({', '.join(operands)})"
        for node, label in labels.items()
        if (operands := [names[a] for a, b in edges if b == node])
    ]
    title = f"Time step {step.time}, without the nodes that only move data"
    try:
        svg = _draw_graph(labels, edges, f"{title}: {'; '.join(lines)}")
    except ImportError:
        svg = f"<pre>{escape(chr(10).join(lines))}</pre>"
    return Diagram(svg, "\n".join(lines), title)


def _step_graph(step: TimeStep) -> tuple[dict[str, list[str]], list[tuple[str, str]]]:
    """Arithmetic nodes, joined through the views and copies between them."""
    calls = {call.name: call for call in step.calls}
    labels = {"h": ["h"], "c": ["c"], "xWᵢᵀ+bᵢ": ["x Wᵢᵀ + bᵢ"]}
    for part, members in step.parts.items():
        for call in members:
            kind = kind_of(call).replace("_with_sizes", "")
            if kind in ("addmm", "mm", "add", "mul", "sigmoid", "tanh", "split"):
                named = call is members[-1] and part in _SYMBOLS
                heading = (
                    f"{_SYMBOLS.get(part)} {part if part in GATES else ''}".strip()
                )
                labels[call.name] = [heading, kind] if named else [kind]

    def sources(name: str) -> list[str]:
        if name in labels:
            return [name]
        return (
            [s for i in calls[name].inputs for s in sources(i)] if name in calls else []
        )

    edges = []
    for name in (name for name in labels if name in calls):
        inside = [
            source for operand in calls[name].inputs for source in sources(operand)
        ]
        # What a node does not get from this step, it gets from outside.
        outside = {"addmm": "h", "mm": "h", "add": "xWᵢᵀ+bᵢ", "mul": "c"}.get(
            labels[name][-1]
        )
        edges += [
            (s, name)
            for s in inside + ([outside] if outside and len(inside) < 2 else [])
        ]
    return labels, edges


def _draw_graph(
    labels: dict[str, list[str]], edges: list[tuple[str, str]], description: str
) -> str:
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, nodesep=0.08, ranksep=0.26)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.6)
    ids = {name: str(index) for index, name in enumerate(labels)}
    # Fixed sizes keep the layout the same whatever fonts a machine has.
    widths = {
        n: min(80, max(44, 9 * max(map(len, lines)) + 10))
        for n, lines in labels.items()
    }
    for name, lines in labels.items():
        graph.add_node(
            ids[name], width=widths[name] / 72, height=_box_height(lines) / 72
        )
    graph.add_edges_from([(ids[a], ids[b]) for a, b in edges])
    gates = [ids[name] for name, lines in labels.items() if lines[0].endswith(GATES)]
    graph.add_subgraph(gates, rank="same")
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> _Point:
        x, y = map(float, text.removeprefix("e,").split(","))
        return x + 2, height - y + 2

    shapes = []
    for edge in graph.edges():
        tip, start, *curve = map(point, edge.attr["pos"].split())
        shapes.append(_arrow(f"M{_points([start])} C{_points(curve)}", curve[-1], tip))
    for name, lines in labels.items():
        is_input = all(b != name for _, b in edges)
        x, y = point(graph.get_node(ids[name]).attr["pos"])
        shapes.append(_box(x, y, widths[name], lines, dashed=is_input))
    return _svg(width + 4, height + 4, description, shapes)
