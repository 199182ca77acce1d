"""The panes before the file: the model's own lines and its three graphs."""

from collections.abc import Iterable, Sequence

from optrail._display.panes import Line
from optrail._graph import links
from optrail._graph.links import node
from optrail._graph.stages import Call, NodeId, Origin, Stage
from optrail._teach.side_by_side.sheet import Sheet

_MAKERS = {
    "aten": "torch.export.export()",
    "core": "run_decompositions()",
    "edge": "to_edge()",
}
#: For each call, the numbers of the lines that it was made from.
_Parents = dict[NodeId, tuple[int, ...]]


def place(origin: Origin) -> tuple[str, str]:
    """A line of the user's, or else the layer, for one of PyTorch's own models."""
    return (origin.source, origin.code) if origin.source else ("", origin.module)


def add_source(sheet: Sheet, origins: Iterable[Origin]) -> None:
    def in_file_order(found: tuple[str, str]) -> tuple[str, int, str]:
        file, _, line = found[0].rpartition(":")
        return file, int(line) if line.isdigit() else 0, found[1]

    places = sorted(set(map(place, origins)) - {("", "")}, key=in_file_order)
    none = "No line of yours is on record."
    sheet.notes["source"] = "the lines that call operators" if places else none
    for source, code in places:
        sheet.add("source", (source, code), Line(code, (source,) if source else ()))


def add_graphs(
    sheet: Sheet, aten: Stage, core: Stage | None, edge: Stage | None
) -> None:
    parents = {node(c): sheet.find("source", [place(c.origin)]) for c in aten.calls}
    _add_graph(sheet, "aten", aten, parents)
    if core:
        _add_graph(sheet, "core", core, _parents(sheet, "aten", (), core.calls, aten))
    if edge:
        earlier = core.calls if core else ()
        parents = _parents(sheet, "core", earlier, links.undelegated(edge), aten)
        for delegate, taken in _delegated(edge).items():
            parents[delegate] = tuple(p for inner in taken for p in parents[inner])
        _add_graph(sheet, "edge", edge, parents)


def edge_lines(sheet: Sheet, aten: Stage, edge: Stage, final: Stage) -> _Parents:
    """For the calls of the last graph. A delegate's line brings all that it took."""
    calls = [call for call in final.calls if call.operator not in ("alloc", "free")]
    whole = (sheet.find("edge", [d, *taken]) for d, taken in _delegated(edge).items())
    by_first = {lines[0]: lines for lines in whole}
    return {
        call: tuple(each for line in lines for each in by_first.get(line, [line]))
        for call, lines in _parents(sheet, "edge", edge.calls, calls, aten).items()
    }


def _add_graph(sheet: Sheet, pane: str, stage: Stage, parents: _Parents) -> None:
    sheet.notes[pane] = _MAKERS[pane] if stage.calls else "The graph calls nothing."
    several = len({call._lineage.method for call in stage.calls}) > 1
    for call, depth in links.nested(stage):
        operator = call.operator.removeprefix("aten::")
        text = f"{call.name} = {operator}({', '.join(call.arguments)})"
        labels = (f"{call._lineage.method}:",) * several
        made_from = parents.get(node(call), ())
        sheet.add(pane, node(call), Line(text, labels, call.result, depth, made_from))


def _parents(
    sheet: Sheet, pane: str, earlier: Sequence[Call], later: Sequence[Call], aten: Stage
) -> _Parents:
    """Each later call's lines in a pane; or, if it has none there, its ATen line."""
    roots = set(map(node, aten.calls))
    made_from = links.made_from(earlier, later, roots)
    return {
        node(call): sheet.find(pane, map(node, made_from[node(call)]))
        or sheet.find("aten", [links.ancestor(call, roots)])
        for call in later
    }


def _delegated(edge: Stage) -> dict[NodeId, list[NodeId]]:
    """The calls inside each delegate's call, however deep."""
    graphs = links.graphs_of(edge)

    def inside(call: Call) -> list[Call]:
        own = [c for body in call._lineage.bodies for c in graphs.get(body, ())]
        return own + [deeper for c in own for deeper in inside(c)]

    delegates = (call for call in edge.calls if call.operator == links.DELEGATE)
    return {node(call): list(map(node, inside(call))) for call in delegates}
