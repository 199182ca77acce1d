"""The whole view, from a file or from whatever stages a model reached."""

from collections.abc import Collection, Sequence
from typing import Any

from optrail._base.errors import InputError
from optrail._display.blocks import Panes, View
from optrail._display.panes import Chooser
from optrail._graph import emission, links
from optrail._graph.stages import Origin, Stage
from optrail._kernels import kernel_lists
from optrail._pte.program import Pte
from optrail._pte.reader import load_pte
from optrail._teach.side_by_side import equations, files, graphs
from optrail._teach.side_by_side.files import Kernels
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
    final, roots = capture.stage(program), set(map(links.node, aten.calls))
    for stage in (core, edge, final):
        calls = links.undelegated(stage)
        if calls and not any(links.ancestor(call, roots) for call in calls):
            raise InputError(
                f"the {stage.name} graph does not come from the first snapshot; "
                "export once, and make every stage from that program"
            )
    kernels = Kernels([kernel_lists.kernel_list("portable")])
    return of_model(aten, core, edge, (final, program.buffer), kernels)


def of_file(pte: Pte, kernels: Kernels) -> Panes:
    sheet = Sheet()
    files.add_file(sheet, pte, kernels, {})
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
    """``written`` is the file, after the graph that it was written from.

    ``blamed`` is where the model is blocked, and ``why_not`` fills the empty panes.
    """
    sheet = Sheet()
    sheet.notes |= dict.fromkeys(("aten", "core", "edge", "pte", "yaml", "c"), why_not)
    origins = [call.origin for call in aten.calls] if aten else []
    graphs.add_source(sheet, [*origins, *blamed])
    if steps := equations.steps_in(core) if core else []:
        equations.add_equations(sheet)
    if aten:
        graphs.add_graphs(sheet, aten, core, edge)
    if aten and edge and written:
        final, pte = written[0], load_pte(written[1])
        lines = graphs.edge_lines(sheet, aten, edge, final)
        parents = {
            (method.name, index): lines.get(links.node(call), ())
            for method in pte.methods
            for index, call in emission.owners(final, method).items()
        }
        files.add_file(sheet, pte, kernels, parents)
    return _finished(sheet, equations.mark(sheet, steps) if steps else [], blamed)


def _finished(
    sheet: Sheet, choosers: Sequence[Chooser] = (), blamed: Collection[Origin] = ()
) -> Panes:
    """It opens on what is wrong, if anything; else on a gate, or its first line."""
    wrong = [i for i, line in enumerate(sheet.lines) if files.MISSING in line.labels]
    wrong += sheet.find("source", map(graphs.place, blamed))
    if choosers and not wrong:
        opening = f"gate=forget&step={min(1, len(choosers[1].options) - 1)}"
    else:
        opening = sheet.address([*wrong, 0][0]) if sheet.lines else ""
    return Panes(sheet.panes(), choosers, opening)
