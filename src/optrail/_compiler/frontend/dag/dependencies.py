"""Which nodes depend on which, also from one step of a loop to the next."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from torch.fx import Graph, Node

from optrail._compiler.frontend.dag.editing import disconnect
from optrail._compiler.frontend.dag.markers import (
    MARKERS,
    carry,
    is_kept_state,
    update,
    update_of,
    updated_state,
)
from optrail._compiler.frontend.dag.nodes import inputs_of, is_random, name_of


def reachable(
    starts: Iterable[Node],
    neighbours: Callable[[Node], Iterable[Node]],
    barriers: Container[Node] = (),
) -> set[Node]:
    """The starts, their neighbours, and so on. The search ends at ``barriers``."""
    found: set[Node] = set()
    waiting = list(starts)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            if node not in barriers:
                waiting += neighbours(node)
    return found


def readers(node: Node) -> list[Node]:
    """What reads the value within this call, on a later step of a loop too."""
    if node.target is update and not is_kept_state(updated_state(node)):
        return [*node.users, updated_state(node)]
    return list(node.users)


def downstream(starts: Iterable[Node], stop_at: Sequence[Any] = ()) -> set[Node]:
    """The nodes and all that depends on them, as far as the markers ``stop_at``."""

    def followers(node: Node) -> list[Node]:
        return [] if node.target in stop_at else readers(node)

    return reachable(starts, followers)


def upstream(starts: Iterable[Node]) -> set[Node]:
    """The nodes and all that they need, on an earlier step or call too."""

    def needs(node: Node) -> list[Node]:
        if node.target is carry:
            return [*node.all_input_nodes, update_of(node)]
        return node.all_input_nodes

    return reachable(starts, needs)


def _brings_change(node: Node) -> bool:
    return node.op != "call_function" or node.target in MARKERS or is_random(node)


def varying(graph: Graph) -> set[Node]:
    """The nodes that are not the same on every call and every step."""
    return downstream(filter(_brings_change, graph.nodes))


def is_fixed(node: Node) -> bool:
    """Whether the node is the same on every call and every step."""
    return not any(map(_brings_change, upstream([node])))


def weight_names(node: Node) -> str:
    """The names of the weights that a constant is computed from, joined by "and"."""
    names = {name_of(source) for source in upstream([node])} - {""}
    return " and ".join(sorted(names))


def drop_unused(graph: Graph) -> None:
    """Erase every node but the inputs that no output needs."""
    needed = {*upstream([graph.output_node()]), *inputs_of(graph)}
    unused = [node for node in graph.nodes if node not in needed]
    for node in unused:
        disconnect(node)
    for node in unused:
        graph.erase_node(node)
