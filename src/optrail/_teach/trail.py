"""One operator followed across the stages and into the kernel lists."""

from optrail._base import opnames
from optrail._display.blocks import Block, Document, Paragraph, Table, View
from optrail._display.values import Link
from optrail._graph.stage_tables import calls_by_operator, origin_names
from optrail._graph.stages import Stage
from optrail._kernels import kernel_lists, recorded
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.program import Pte

#: The operators that Edge replaces with a form that states the memory layout.
_DIM_ORDER = {
    "aten::_to_copy.default": "dim_order_ops::_to_dim_order_copy.default",
    "aten::clone.default": "dim_order_ops::_clone_dim_order.default",
    "aten::empty.memory_format": "dim_order_ops::_empty_dim_order.default",
}
_HEADERS = (
    "Name at each stage",
    "Calls in .pte",
    "Came from",
    "ATen list",
    "Portable list",
)
_Row = tuple[object, ...]


def _core_names(core: Stage, edge: Stage) -> dict[str, str]:
    """Each Core ATen operator, by the name that it has in Edge."""
    in_edge = edge.counts
    names = {}
    for core_name in core.operators:
        renamed = _DIM_ORDER.get(core_name) or opnames.copying(core_name)
        edge_name = renamed if renamed in in_edge else core_name
        names[edge_name] = core_name
    return names


def _code(name: str) -> str:
    return f"`{opnames.short(name)}`"


def _trail(*names: str | None) -> str:
    """An operator's names from stage to stage. None is a stage that lacks it."""
    return " → ".join(_code(name) if name else "none" for name in names)


def edge_changes(core: Stage, edge: Stage) -> Table:
    """What ``to_edge`` renamed, removed and added, from a Core ATen snapshot."""
    core_names = _core_names(core, edge)
    renamed, removed, added = [], [], []
    for edge_name in sorted({*core_names, *edge.operators}):
        core_name = core_names.get(edge_name, edge_name)
        before, after = core.counts[core_name], edge.counts[edge_name]
        if core_name != edge_name:
            if core_name in _DIM_ORDER:
                why = "layout made explicit"
            else:
                why = "a view became a copy"
            trail = _trail(core_name, edge_name)
            renamed.append(("renamed", trail, min(before, after), why))
        if after < before:
            why = "it changed nothing"
            removed.append(("removed", _code(core_name), before - after, why))
        if after > before:
            is_cast = edge_name == _DIM_ORDER["aten::_to_copy.default"]
            why = "a cast made explicit" if is_cast else "an Edge pass needs it"
            added.append(("added", _code(edge_name), after - before, why))
    return Table(("Change", "Operator", "Calls", "Why"), renamed + removed + added)


def kernel_table(aten: Stage, core: Stage, edge: Stage, pte: Pte) -> View:
    """A table with one row for each operator.

    A row has the operator's name at each stage, and its entries in the ATen and the
    portable kernel lists.
    """
    lists = {kernels.name: kernels for kernels in kernel_lists.available()}
    rows = _operator_rows(aten, core, edge, pte, lists) + _plumbing_rows(edge)
    blocks: list[Block] = [Table(_HEADERS, rows)]
    if mismatch := kernel_lists.version_mismatch():
        blocks.append(Paragraph(f"{mismatch}.", "Take care:", "warning"))
    if "aten" not in lists:
        text = (
            "The executorch wheel does not ship the ATen list, so that column shows "
            f"facts recorded from release {recorded.RELEASE}, where it has "
            f"{recorded.ATEN_ENTRIES} entries. To read it live, "
            f"{kernel_lists.HOW_TO_GET}. The portable column is always live."
        )
        blocks.append(Paragraph(text, "* Recorded, not live.", "note"))
    return Document(blocks)


def _operator_rows(
    aten: Stage, core: Stage, edge: Stage, pte: Pte, lists: dict[str, KernelList]
) -> list[_Row]:
    """The decomposed operators, those of the file, and those that never reach it."""
    from optrail._torch.schemas import out_variant

    def row(trail: str, calls: int, came_from: str | None, kernel: str) -> _Row:
        in_aten_list = _list_cell(kernel, lists.get("aten"))
        in_portable_list = _list_cell(kernel, lists["portable"])
        return trail, calls, came_from, in_aten_list, in_portable_list

    decomposed = [
        row(f"{_code(name)} → decomposed", 0, "the model", out_variant(name) or name)
        for name in aten.operators
        if name not in core.counts
    ]
    core_names = _core_names(core, edge)
    unclaimed = {opnames.key(kernel): calls for kernel, calls in pte.counts.items()}
    in_file, not_in_file = [], []
    for name, calls in calls_by_operator(edge).items():
        kernel = out_variant(name) or name
        calls_in_file = unclaimed.pop(opnames.key(kernel), 0)
        if calls_in_file:
            trail = _trail(core_names.get(name), name, kernel)
            in_file.append(row(trail, calls_in_file, origin_names(calls), kernel))
        else:
            trail = _trail(core_names.get(name), name, None)
            not_in_file.append(row(trail, 0, origin_names(calls), kernel))
    # What is left was added by `to_executorch`.
    for kernel, calls_in_file in unclaimed.items():
        in_file.append(row(_trail(None, None, kernel), calls_in_file, None, kernel))
    return decomposed + in_file + not_in_file


def _plumbing_rows(edge: Stage) -> list[_Row]:
    """The calls such as `getitem`, which are no operators and so are in no list."""
    rows: list[_Row] = []
    for name in sorted(set(edge.counts) - set(edge.operators)):
        came_from = origin_names([call for call in edge.calls if call.operator == name])
        rows.append((_trail(name, name, None), 0, came_from, "no", "no"))
    return rows


def _list_cell(operator: str, kernels: KernelList | None) -> object:
    """Whether and where a list has an operator. None stands for an absent ATen list."""
    if opnames.is_primitive(operator):
        return "no, built in"
    if kernels is None:
        is_listed = recorded.in_aten_list(operator)
        if is_listed is None:
            return "not recorded*"
        return "yes*" if is_listed else "no*"
    entry = kernels.get(operator)
    if entry is None:
        return "no"
    text = f"yes, line\N{NO-BREAK SPACE}{entry.line}"
    if entry.function:
        without_namespace = entry.function.rpartition("::")[2]
        text += f" `{without_namespace}`"
    return Link(text, f"{kernels._url}#L{entry.line}") if kernels._url else text
