"""The whole view, from a file or from whatever stages a model reached."""

from collections.abc import Collection, Sequence
from typing import Any

from optrail._base.errors import InputError
from optrail._display.blocks import Panes, View
from optrail._display.panes import Chooser
from optrail._graph import instruction_owners, links
from optrail._graph.stages import Origin, Stage
from optrail._kernels import kernel_lists
from optrail._pte.program import Pte
from optrail._pte.reader import load_pte
from optrail._teach.side_by_side import equations, graph_panes, pte_panes
from optrail._teach.side_by_side.pte_panes import Kernels
from optrail._teach.side_by_side.sheet import Sheet


def side_by_side(aten: Stage, core: Stage, edge: Stage, program: Any) -> View:
    """Every stage in one view, where choosing a line lights its relatives.

    The three snapshots and ``program``, which ``to_executorch`` returned, must all
    come from one export. In a terminal it prints as plain dumps.
    """
    from optrail._torch import capture

    if not all(isinstance(stage, Stage) for stage in (aten, core, edge)):
        raise InputError("pass each graph as a snapshot, from optrail.stage()")
    if not hasattr(program, "executorch_program"):
        kind = type(program).__name__
        raise InputError(f"expected what to_executorch() returns, not a {kind}")
    final = capture.stage(program)
    aten_nodes = {links.node(call) for call in aten.calls}
    for stage in (core, edge, final):
        calls = links.undelegated(stage)
        if calls and not any(links.ancestor(call, aten_nodes) for call in calls):
            raise InputError(
                f"the {stage.name} graph does not come from the first snapshot; "
                "export once, and make every stage from that program"
            )
    kernels = Kernels([kernel_lists.kernel_list("portable")])
    return of_model(aten, core, edge, (final, program.buffer), kernels)


def of_file(pte: Pte, kernels: Kernels) -> Panes:
    """The view of a .pte alone: its instructions, their kernels' entries, and the C."""
    sheet = Sheet()
    pte_panes.add_pte(sheet, pte, kernels, parents={})
    return _finished(sheet)


def of_model(
    aten: Stage | None,
    core: Stage | None,
    edge: Stage | None,
    written: tuple[Stage, bytes] | None,
    kernels: Kernels,
    blamed: Collection[Origin] = (),
    why_not: str = "",
) -> Panes:
    """The view of the stages that a model reached. None is a stage that it did not.

    ``written`` is the last graph and the .pte that was written from it. ``blamed`` is
    where the model is blocked, and ``why_not`` is the note of each empty pane.
    """
    sheet = Sheet()
    for pane in ("aten", "core", "edge", "pte", "yaml", "c"):
        sheet.notes[pane] = why_not
    origins = [call.origin for call in aten.calls] if aten else []
    graph_panes.add_source(sheet, [*origins, *blamed])
    lstm_calls = equations.calls_of_equations(core) if core else []
    if lstm_calls:
        equations.add_equations(sheet)
    if aten:
        graph_panes.add_graphs(sheet, aten, core, edge)
    if aten and edge and written:
        final, pte_bytes = written
        pte = load_pte(pte_bytes)
        edge_lines = graph_panes.edge_parents(sheet, aten, edge, final)
        parents = {}
        for method in pte.methods:
            for index, call in instruction_owners.owners(final, method).items():
                parents[method.name, index] = edge_lines.get(links.node(call), ())
        pte_panes.add_pte(sheet, pte, kernels, parents)
    choosers = equations.link_and_label(sheet, lstm_calls) if lstm_calls else []
    return _finished(sheet, choosers, blamed)


def _finished(
    sheet: Sheet, choosers: Sequence[Chooser] = (), blamed: Collection[Origin] = ()
) -> Panes:
    return Panes(sheet.panes(), choosers, _first_choice(sheet, choosers, blamed))


def _first_choice(
    sheet: Sheet, choosers: Sequence[Chooser], blamed: Collection[Origin]
) -> str:
    """What is chosen when the view opens: a fault, else a gate, else the first line."""
    faults = [
        number
        for number, line in enumerate(sheet.lines)
        if pte_panes.MISSING in line.labels
    ]
    faults += sheet.find("source", map(graph_panes.source_line, blamed))
    if faults:
        return sheet.address(faults[0])
    if choosers:
        _gates, steps = choosers
        # The second step, if there is one, is the first that reads an earlier state.
        step = 1 if len(steps.options) > 1 else 0
        return f"gate=forget&step={step}"
    return sheet.address(0) if sheet.lines else ""
