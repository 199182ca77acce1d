"""An LSTM in the view: its equations, a label on each line, and what can be chosen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from optrail._display.panes import Chooser, Line, Option
from optrail._graph import links
from optrail._graph.gates import GATES, shared_by, steps_among
from optrail._graph.stages import Call, Stage
from optrail._teach.gates import EQUATIONS, gate_label, part_label
from optrail._teach.side_by_side.sheet import Sheet


class EquationCalls(NamedTuple):
    """The Core ATen calls that compute one equation in one time step."""

    #: The step's name: ``t1``, or ``#1 t0`` if there are several chains of steps.
    step: str
    #: The equation, as a key of `EQUATIONS`.
    part: str
    calls: Sequence[Call]
    #: True for the input's share of the sum, which is computed for all steps at once.
    is_for_all_steps: bool = False


class _Label(NamedTuple):
    #: The equation, as a key of `EQUATIONS`.
    part: str
    #: The name of the time step, or ``all``.
    when: str


def calls_of_equations(stage: Stage) -> list[EquationCalls]:
    """Find the LSTM steps of every method and loop body, and split each by equation."""
    loop_bodies: set[int] = set()
    for call in stage.calls:
        if call.operator == "scan":
            loop_bodies.update(call._lineage.bodies)
    graphs = links.graphs_of(stage)
    steps_by_graph = {graph: steps_among(calls) for graph, calls in graphs.items()}
    chain_counts = {
        graph: len({step.chain for step in steps})
        for graph, steps in steps_by_graph.items()
    }
    has_several_chains = sum(chain_counts.values()) > 1

    found = []
    first_chain = 0  # Chains are numbered through all the graphs.
    for graph, steps in steps_by_graph.items():
        for step, shared in zip(steps, shared_by(steps, graphs[graph]), strict=True):
            name = "loop" if graph in loop_bodies else f"t{step.time}"
            if has_several_chains:
                name = f"#{first_chain + step.chain} {name}"
            found.append(EquationCalls(name, "sum", shared, is_for_all_steps=True))
            for part, calls in step.parts.items():
                found.append(EquationCalls(name, part, calls))
        first_chain += chain_counts[graph]
    return found


def add_equations(sheet: Sheet) -> None:
    """Fill the pane of equations."""
    sheet.notes["equations"] = "one time step of an LSTM"
    for part, equation in EQUATIONS.items():
        sheet.add("equations", part, Line(equation, labels=(part_label(part),)))


def link_and_label(sheet: Sheet, equations: list[EquationCalls]) -> list[Chooser]:
    """Tie each equation to its lines of Core ATen, and label the lines that follow.

    Return the choosers of a gate and of a time step.
    """
    labels: dict[int, _Label] = {}
    lines_by_part: dict[str, list[int]] = defaultdict(list)
    lines_by_step: dict[str, list[int]] = defaultdict(list)
    for equation in equations:
        numbers = sheet.find("core", map(links.node, equation.calls))
        when = "all" if equation.is_for_all_steps else equation.step
        for number in numbers:
            labels[number] = _Label(equation.part, when)
        lines_by_part[equation.part] += numbers
        lines_by_step[equation.step] += numbers
    for part, members in lines_by_part.items():
        (number,) = sheet.find("equations", [part])
        sheet.amend(number, members=tuple(dict.fromkeys(members)))
    _add_labels(sheet, labels)
    gates = [Option(gate, gate_label(gate), lines_by_part[gate]) for gate in GATES]
    steps = [
        Option(str(index), step, members)
        for index, (step, members) in enumerate(lines_by_step.items())
    ]
    return [Chooser("gate", "Gate", gates), Chooser("step", "Time step", steps)]


def _add_labels(sheet: Sheet, core_labels: dict[int, _Label]) -> None:
    """Label these lines, and each later line whose parents all have the same label."""
    labels: dict[int, _Label | None] = dict(core_labels)
    for number, line in enumerate(sheet.lines):
        parents_labels = {labels.get(parent) for parent in line.parents}
        if number not in labels and len(parents_labels) == 1:
            labels[number] = parents_labels.pop()
        if label := labels.get(number):
            # A fused call of C computes every equation of its time step.
            text = label.when if line.members else part_label(label.part, label.when)
            sheet.amend(number, labels=(*line.labels, text))
