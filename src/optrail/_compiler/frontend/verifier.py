"""What must hold of a graph between any two passes. A failure is our own fault."""

from collections.abc import Iterator, Mapping

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import example, type_of
from optrail._compiler.frontend.schedule import enclosing_loops


def verify(graph: Graph, after: str) -> None:
    """Raise ``AssertionError`` at the first fault, and blame the pass ``after``."""
    loops = enclosing_loops(graph)
    for node in graph.nodes:
        faults = [*_loop_faults(node, loops), *_type_faults(node)]
        if faults:
            raise AssertionError(
                f"after the pass {after}, {node.format_node()} {faults[0]}"
            )


def _loop_faults(node: Node, loops: Mapping[Node, dag.StepLoop]) -> Iterator[str]:
    for source in node.all_input_nodes:
        if source not in loops:
            continue
        is_in_that_loop = loops.get(node) is loops[source] and node.op != "output"
        is_loops_result = source.target in dag.EXITS
        if is_loops_result and is_in_that_loop:
            yield "reads a loop's result before it has ended"
        if not is_loops_result and not is_in_that_loop:
            yield "reads from inside a loop that it is not in"


def _type_faults(node: Node) -> Iterator[str]:
    if node.op != "call_function":
        return
    own_type = type_of(example(node))
    if type_of(dag.computed(node)) != own_type:
        yield "no longer has its shape or dtype"
    if node.target is dag.carry:
        updated_types = [type_of(example(update)) for update in dag.updates_of(node)]
        if updated_types != [own_type]:
            yield "needs one update, of its own shape and dtype"
