"""The order in which a graph's nodes run, with each loop's body kept together."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag


class LoopBody(NamedTuple):
    loop: dag.StepLoop
    #: In running order, with the markers.
    nodes: list[Node]

    def marked(self, marker: Any) -> list[Node]:
        """The body's calls of one marker."""
        return [node for node in self.nodes if node.target is marker]


def _in_order(items: Sequence[Any], needs: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """Each item after those it needs, and else in the given order.

    That is the model's own order, which usually suits its memory.
    """
    position = {item: index for index, item in enumerate(items)}
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for item in items:
        sorter.add(item, *(position.keys() & set(needs(item)) - {item}))
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for item in sorter.get_ready():
            heapq.heappush(ready, position[item])
        earliest = items[heapq.heappop(ready)]
        ordered.append(earliest)
        sorter.done(earliest)
    return ordered


def nodes_in_order(nodes: Iterable[Node]) -> list[Node]:
    """Each node after its arguments. A rewrite need not leave the graph so."""
    return _in_order(list(nodes), lambda node: node.all_input_nodes)


def copied(graph: Graph) -> Graph:
    """A graph that can be rewritten without changing this one."""
    copy = Graph()
    copies: dict[Node, Node] = {}
    for node in nodes_in_order(graph.nodes):
        copies[node] = copy.node_copy(node, copies.__getitem__)
    return copy


def enclosing_loops(graph: Graph) -> dict[Node, dag.StepLoop]:
    """The loop of each node that is in one, or that leaves one."""
    loops: dict[Node, dag.StepLoop] = {}
    for loop in dag.loops_of(graph):
        entries = dag.markers_of(graph, loop, *dag.ENTRIES)
        for node in dag.downstream(entries, stop_at=dag.EXITS):
            loops[node] = loop
    for node in dag.marked(graph, *dag.EXITS):
        loops[node] = dag.loop_of(node)
    return loops


def schedule(graph: Graph) -> list[Any]:
    """Each ``Node`` outside a loop, and a ``LoopBody`` for each loop, in order."""
    loops = enclosing_loops(graph)

    def unit_of(node: Node) -> Any:
        return loops.get(node, node)

    nodes_of = defaultdict(list)
    for node in graph.nodes:
        nodes_of[unit_of(node)].append(node)

    def needs(unit: Any) -> Iterator[Any]:
        for node in nodes_of[unit]:
            yield from map(unit_of, node.all_input_nodes)

    units = []
    for unit in _in_order(list(nodes_of), needs):
        if isinstance(unit, dag.StepLoop):
            units.append(LoopBody(unit, nodes_in_order(nodes_of[unit])))
        else:
            units.append(unit)
    return units


def constant_value(node: Node) -> Any:
    """Compute a node that does not vary. Its example may date from when it did."""
    for needed in nodes_in_order(dag.upstream([node])):
        needed.meta["val"] = dag.computed(needed)
    return dag.example(node)
