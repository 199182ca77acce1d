"""Computing ahead of time what is the same on every call.

A call that would make the flash grow is left to the firmware, if that can run it.
"""

from collections.abc import Iterable

from torch import Tensor
from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.c_kernels import has_c_kernel
from optrail._compiler.frontend.schedule import nodes_in_order

#: Bytes by which a constant may grow: less than the code of a kernel that makes it.
_ALLOWANCE = 2048


def fold(graph: Graph) -> int:
    """Replace calls on constants by their results, and return how many went."""
    varying = dag.varying(graph)
    fixed = nodes_in_order(node for node in graph.nodes if node not in varying)
    for node in fixed:
        node.meta["val"] = dag.computed(node)
    for group in _connected_groups(fixed):
        weights = [node for node in group if node.target is dag.constant]
        results = [node for node in group if varying.intersection(node.users)]
        if _bytes(results) <= _bytes(weights) + _ALLOWANCE:
            for node in reversed(results):
                _store(node)
        else:
            _fold_small_calls(group)
    dag.drop_unused(graph)
    calls = {node for node in fixed if node.target is not dag.constant}
    return len(calls.difference(graph.nodes))


def _connected_groups(fixed: list[Node]) -> list[list[Node]]:
    """The sets of constant nodes that feed one another, each in running order."""
    ungrouped = set(fixed)

    def neighbours(node: Node) -> set[Node]:
        return ungrouped & {*node.all_input_nodes, *node.users}

    groups = []
    for node in fixed:
        if node in ungrouped:
            group = dag.reachable([node], neighbours)
            groups.append(nodes_in_order(sorted(group)))
            ungrouped.difference_update(group)
    return groups


def _fold_small_calls(group: list[Node]) -> None:
    """Fold each call whose result is little larger than the constants that it frees.

    That leaves a large ``full`` or ``expand``, and the transpose of a tied weight.
    A call that plain C has no kernel for is folded whatever its size.
    """
    for node in reversed(group):
        if node.users and not has_c_kernel(node):
            _store(node)
    for node in group:
        if not node.users:
            continue
        sources = node.all_input_nodes
        if any(source.target is not dag.constant for source in sources):
            continue
        freed = [source for source in sources if len(source.users) == 1]
        if _bytes([node]) <= _bytes(freed) + _ALLOWANCE:
            _store(node)


def _store(node: Node) -> None:
    """Replace a call by a constant that is named after the weights behind it."""
    value = dag.example(node)
    if node.target is not dag.constant and isinstance(value, Tensor):
        dag.replace(node, dag.constant_beside(node, value, dag.weight_names(node)))


def _bytes(nodes: Iterable[Node]) -> int:
    return sum(getattr(dag.example(node), "nbytes", 0) for node in nodes)
