"""What must hold of a graph between any two passes. A failure is our own fault."""

from collections.abc import Iterator

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import example, type_of
from optrail._compiler.frontend.schedule import members


def _faults(graph: Graph) -> Iterator[tuple[Node, str]]:
    loop_of = members(graph)
    for node in graph.nodes:
        for source in node.all_input_nodes:
            loop, has_left = loop_of.get(source), source.target in dag.EXITS
            is_inside = loop_of.get(node) is loop and node.op != "output"
            if loop and has_left and is_inside:
                yield node, "reads a loop's result before it has ended"
            if loop and not has_left and not is_inside:
                yield node, "reads from inside a loop that it is not in"
        is_call = node.op == "call_function"
        if is_call and type_of(dag.computed(node)) != type_of(example(node)):
            yield node, "no longer has its shape or dtype"
        if node.target is dag.carry:
            updates = [u for u in dag.marked(graph, dag.update) if u.args[0] is node]
            if [type_of(example(u)) for u in updates] != [type_of(example(node))]:
                yield node, "needs one update, of its own shape and dtype"


def verify(graph: Graph, after: str) -> None:
    for node, fault in _faults(graph):
        raise AssertionError(f"after the pass {after}, {node.format_node()} {fault}")
