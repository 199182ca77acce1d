"""A first call that differs from the later ones, as with `if self.baseline is None`.

Both are traced. The calls that both make are paired, in order, and a pair becomes one
call whose arguments are chosen by a flag. That is right for any pairing.
"""

import difflib
import functools
import operator
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example
from optrail._compiler.frontend.passes.simplification import _RESHAPES
from optrail._graph.stages import Origin
from optrail._torch.capture import node_origin
from optrail._torch.job import flatten
from optrail._torch.snapshots import fingerprint


def _operand(node: Node) -> Any:
    if node.op == "get_attr":
        part = operator.attrgetter(node.target)(node.graph.owning_module)
        if isinstance(part, GraphModule):
            return [inner.code for inner in part.modules()]
    value = node.meta.get("val")
    # Only tensors can be chosen between.
    return (value.shape, value.dtype) if isinstance(value, Tensor) else id(node)


def _signature(node: Node) -> Hashable:
    """Equal for two calls that differ only in the tensors that they are given."""
    picks = [u.args[1] for u in node.users if u.target is operator.getitem]
    picks = [] if node.target is torch.ops.higher_order.scan else sorted(picks)
    operands = map_arg((node.args, node.kwargs), _operand)
    return node.target, repr((operands, picks)), node_origin(node).module


def aligned(
    first: list[Node], later: list[Node]
) -> Iterator[tuple[Node | None, Node | None]]:
    """The calls of both in their order, with None beside one that has no partner."""
    if first == later:
        yield from ((None, node) for node in later)
        return
    # Subgraphs are numbered across the program, so they take no part in the order.
    yield from ((None, node) for node in (*first, *later) if node.op == "get_attr")
    first, later = ([n for n in c if n.op != "get_attr"] for c in (first, later))
    ours, theirs = (list(map(_signature, calls)) for calls in (first, later))
    matcher = difflib.SequenceMatcher(None, ours, theirs, autojunk=False)
    for tag, a, b, c, d in matcher.get_opcodes():
        if tag == "equal":
            yield from zip(first[a:b], later[c:d], strict=True)
        else:
            yield from ((None, node) for node in (*first[a:b], *later[c:d]))


class FirstCall:
    """Chooses between the values of the first call and those of a later one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._choices: dict[tuple[Node, Node], Node] = {}

    @functools.cached_property
    def _started(self) -> Node:
        add = functools.partial(dag.add, self.graph, Origin())
        return dag.started(add, "whether it has been called")

    def between(self, first: Any, later: Any) -> Any:
        """Two nests of nodes as one."""
        firsts, laters = _nodes(first), _nodes(later)
        ours, theirs = ([dag.type_of(example(n)) for n in c] for c in (firsts, laters))
        if ours != theirs:
            raise Refused(
                "The model's first call returns other shapes than its later calls, but "
                "the firmware's buffers have fixed sizes. Return the same on each call."
            )
        others = iter(firsts)
        return map_arg(later, lambda node: self._choose(next(others), node))

    def _choose(self, first: Node, later: Node) -> Node:
        if first is later or not isinstance(example(later), Tensor):
            return later
        if (first, later) not in self._choices:
            call = aten.where.self, self._started, later, first
            self._choices[first, later] = dag.add(self.graph, dag.origin(first), *call)
        return self._choices[first, later]

    def settle(self) -> None:
        """Drop each choice that the state's initial value can make, at no cost."""
        if not self._choices:
            return
        varying, kept = dag.varying(self.graph), dag.kept_state(self.graph)
        for choice in self._choices.values():
            _, later, first = choice.args
            state = _reshaped(later)
            if state in kept and first not in varying:
                value = example(first).reshape(dag.shape_of(state)).contiguous()
                state.args[0].args = (value,)
        known, choices = _fixed_on_the_first_call(self.graph), self._choices.values()
        for choice in choices:
            _, later, first = choice.args
            both = first in known and later in known
            if both and fingerprint(example(first)) == fingerprint(example(later)):
                choice.replace_all_uses_with(later)
        # What the first call sets to a constant, and no call changes, is a weight.
        for state in dag.kept_state(self.graph):
            if _reshaped(dag.next_value(state)) is state:
                self.graph.erase_node(dag.update_of(state))
                state.replace_all_uses_with(state.args[0])
        dag.drop_unused(self.graph)


def _fixed_on_the_first_call(graph: Graph) -> set[Node]:
    """The nodes that need only weights and initial state. Renews their examples."""
    known, kept = set[Node](), dag.kept_state(graph)
    for node in graph.nodes:
        is_plain = node.op == "call_function" and node.target not in dag.MARKERS
        is_fixed = node in kept or (is_plain and not dag.is_random(node))
        if is_fixed and known.issuperset(node.all_input_nodes):
            known.add(node)
            node.meta["val"] = dag.computed(node)
    return known


def _reshaped(node: Node) -> Node:
    """The node of which this one is only another shape or a copy."""
    while node.target in _RESHAPES:
        if example(node.args[0]).numel() != example(node).numel():
            break
        node = node.args[0]
    return node


def _nodes(tree: Any) -> list[Node]:
    return [leaf for leaf in flatten(tree) if isinstance(leaf, Node)]
