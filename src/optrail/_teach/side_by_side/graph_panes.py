"""The panes before the file: the model's own lines and its three graphs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from optrail._display.panes import Line
from optrail._graph import links
from optrail._graph.links import node
from optrail._graph.stages import Call, NodeId, Origin, Stage
from optrail._teach.side_by_side.sheet import Sheet

#: The call that makes each pane's graph.
_MADE_BY = {
    "aten": "torch.export.export()",
    "core": "run_decompositions()",
    "edge": "to_edge()",
}
#: For each call, the numbers of the lines that it was made from.
_Parents = dict[NodeId, tuple[int, ...]]


class SourceLine(NamedTuple):
    """A line of the first pane, and its key there."""

    #: Such as ``model.py:12``; empty if the text is a layer's name.
    location: str
    text: str


def source_line(origin: Origin) -> SourceLine:
    """The user's line behind a call or, in one of PyTorch's own models, the layer."""
    if origin.source:
        return SourceLine(origin.source, origin.code)
    return SourceLine("", origin.module)


def _file_order(line: SourceLine) -> tuple[str, int, str]:
    file, _, number = line.location.rpartition(":")
    return file, int(number) if number.isdigit() else 0, line.text


def add_source(sheet: Sheet, origins: Iterable[Origin]) -> None:
    """Fill the first pane with the lines behind these origins, in file order."""
    distinct = {source_line(origin) for origin in origins}
    lines = [line for line in distinct if line.location or line.text]
    if lines:
        sheet.notes["source"] = "the lines that call operators"
    else:
        sheet.notes["source"] = "No line of yours is on record."
    for line in sorted(lines, key=_file_order):
        labels = (line.location,) if line.location else ()
        sheet.add("source", line, Line(line.text, labels))


def add_graphs(
    sheet: Sheet, aten: Stage, core: Stage | None, edge: Stage | None
) -> None:
    """Fill the pane of each graph that there is, and link it to the pane before."""
    parents = {
        node(call): sheet.find("source", [source_line(call.origin)])
        for call in aten.calls
    }
    _add_graph(sheet, "aten", aten, parents)
    if core:
        # With no earlier calls to pair off with, each call is linked to its ancestor.
        parents = _parents_in(sheet, "aten", earlier=(), later=core.calls, aten=aten)
        _add_graph(sheet, "core", core, parents)
    if edge:
        core_calls = core.calls if core else ()
        parents = _parents_in(sheet, "core", core_calls, links.undelegated(edge), aten)
        for delegate, inner_calls in _calls_in_delegates(edge).items():
            parents[delegate] = tuple(
                number for inner in inner_calls for number in parents[inner]
            )
        _add_graph(sheet, "edge", edge, parents)


def edge_parents(sheet: Sheet, aten: Stage, edge: Stage, final: Stage) -> _Parents:
    """The Edge lines that each call of the last graph was made from.

    A delegate's call was made from its own line, and from every line that it took.
    """
    with_inner_lines = {}
    for delegate, inner_calls in _calls_in_delegates(edge).items():
        numbers = sheet.find("edge", [delegate, *inner_calls])
        delegates_line = numbers[0]
        with_inner_lines[delegates_line] = numbers
    calls = [call for call in final.calls if call.operator not in ("alloc", "free")]
    parents = {}
    for call, direct in _parents_in(sheet, "edge", edge.calls, calls, aten).items():
        lines: list[int] = []
        for number in direct:
            lines += with_inner_lines.get(number, [number])
        parents[call] = tuple(lines)
    return parents


def _add_graph(sheet: Sheet, pane: str, stage: Stage, parents: _Parents) -> None:
    """Fill one pane with a line for each call of a stage."""
    sheet.notes[pane] = _MADE_BY[pane] if stage.calls else "The graph calls nothing."
    has_several_methods = len({call._lineage.method for call in stage.calls}) > 1
    for call, depth in links.nested(stage):
        operator = call.operator.removeprefix("aten::")
        line = Line(
            f"{call.name} = {operator}({', '.join(call.arguments)})",
            labels=(f"{call._lineage.method}:",) if has_several_methods else (),
            aside=call.result,
            depth=depth,
            parents=parents.get(node(call), ()),
        )
        sheet.add(pane, node(call), line)


def _parents_in(
    sheet: Sheet, pane: str, earlier: Sequence[Call], later: Sequence[Call], aten: Stage
) -> _Parents:
    """Link each later call to the earlier calls' lines in a pane, or else to ATen's."""
    aten_nodes = {node(call) for call in aten.calls}
    made_from = links.made_from(earlier, later, aten_nodes)
    parents = {}
    for call in later:
        numbers = sheet.find(pane, map(node, made_from[node(call)]))
        if not numbers:
            numbers = sheet.find("aten", [links.ancestor(call, aten_nodes)])
        parents[node(call)] = numbers
    return parents


def _calls_in_delegates(edge: Stage) -> dict[NodeId, list[NodeId]]:
    """The calls inside each delegate's call, however deep."""
    graphs = links.graphs_of(edge)

    def nodes_inside(call: Call) -> list[NodeId]:
        children: list[Call] = []
        for body in call._lineage.bodies:
            children += graphs.get(body, ())
        nodes = [node(child) for child in children]
        for child in children:
            nodes += nodes_inside(child)
        return nodes

    delegates = [call for call in edge.calls if call.operator == links.DELEGATE]
    return {node(call): nodes_inside(call) for call in delegates}
