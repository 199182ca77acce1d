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
from optrail._compiler.frontend.inlining import items_used
from optrail._compiler.frontend.passes.simplification import RESHAPES
from optrail._graph.stages import Origin
from optrail._torch.capture import node_origin
from optrail._torch.job import flatten
from optrail._torch.snapshots import fingerprint


def paired_calls(first: list[Node], later: list[Node]) -> Iterator[tuple[Node, Node]]:
    """The calls of both programs in order. One with no partner is its own."""
    if first == later:
        yield from ((node, node) for node in later)
        return
    # Subgraphs are numbered across the program, so they take no part in the order.
    yield from ((node, node) for node in (*first, *later) if node.op == "get_attr")
    first = [node for node in first if node.op != "get_attr"]
    later = [node for node in later if node.op != "get_attr"]
    matcher = difflib.SequenceMatcher(
        a=list(map(_signature, first)), b=list(map(_signature, later)), autojunk=False
    )
    for tag, first_start, first_end, later_start, later_end in matcher.get_opcodes():
        in_first, in_later = first[first_start:first_end], later[later_start:later_end]
        if tag == "equal":
            yield from zip(in_first, in_later, strict=True)
        else:
            yield from ((node, node) for node in (*in_first, *in_later))


def _signature(call: Node) -> Hashable:
    """Equal for two calls that differ only in the tensors that they are given."""
    # A loop is copied with all its results, and any other call with those it needs.
    is_loop = call.target is torch.ops.higher_order.scan
    items = [] if is_loop else sorted(items_used(call))
    operands = map_arg((call.args, call.kwargs), _operand_signature)
    return call.target, repr((operands, items)), node_origin(call).module


def _operand_signature(node: Node) -> Any:
    """Equal for two arguments that are the same, or that a flag can choose between."""
    if node.op == "get_attr":
        attribute = operator.attrgetter(node.target)(node.graph.owning_module)
        if isinstance(attribute, GraphModule):
            return [inner.code for inner in attribute.modules()]
    value = node.meta.get("val")
    if isinstance(value, Tensor):
        return value.shape, value.dtype
    return id(node)


class FirstCallChooser:
    """Chooses between the values of the first call and those of a later one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: The ``where`` for each pair of a first and a later value.
        self._choices: dict[tuple[Node, Node], Node] = {}

    @functools.cached_property
    def _started(self) -> Node:
        add = functools.partial(dag.add, self.graph, Origin())
        return dag.add_started_flag(add, "whether it has been called")

    def between(self, first: Any, later: Any) -> Any:
        """Two nests of nodes as one, with a choice wherever they differ."""
        if _types_in(first) != _types_in(later):
            raise Refused(
                "The model's first call returns other shapes than its later calls, but "
                "the firmware's buffers have fixed sizes. Return the same on each call."
            )
        first_nodes = iter(_nodes_in(first))
        return map_arg(later, lambda node: self._choose(next(first_nodes), node))

    def _choose(self, first: Node, later: Node) -> Node:
        if first is later or not isinstance(example(later), Tensor):
            return later
        if (first, later) not in self._choices:
            self._choices[first, later] = dag.add(
                self.graph,
                dag.origin(first),
                aten.where.self,
                self._started,
                later,
                first,
            )
        return self._choices[first, later]

    def drop_needless_choices(self) -> None:
        """Drop each choice that the state's initial value can make, at no cost."""
        if not self._choices:
            return
        self._start_state_from_constants()
        known = _compute_first_call(self.graph)
        for choice in self._choices.values():
            _, later, first = choice.args
            if first in known and later in known and _are_equal(first, later):
                choice.replace_all_uses_with(later)
        _make_unchanged_state_constant(self.graph)
        dag.drop_unused(self.graph)

    def _start_state_from_constants(self) -> None:
        """Where the first call reads a constant in place of state, start it there."""
        varying = dag.varying(self.graph)
        for choice in self._choices.values():
            _, later, first = choice.args
            state = _before_reshapes(later)
            if dag.is_kept_state(state) and first not in varying:
                value = example(first).reshape(dag.shape_of(state)).contiguous()
                dag.initial_value(state).args = (value,)


def _compute_first_call(graph: Graph) -> set[Node]:
    """Renew the examples that need only weights and initial state, and return those."""
    known: set[Node] = set()
    for node in graph.nodes:
        is_plain = node.op == "call_function" and node.target not in dag.MARKERS
        is_determined = dag.is_kept_state(node) or (
            is_plain and not dag.is_random(node)
        )
        if is_determined and known.issuperset(node.all_input_nodes):
            known.add(node)
            node.meta["val"] = dag.computed(node)
    return known


def _make_unchanged_state_constant(graph: Graph) -> None:
    """Turn state that no call changes into a weight."""
    for state in dag.kept_state(graph):
        if _before_reshapes(dag.next_value(state)) is state:
            graph.erase_node(dag.update_of(state))
            state.replace_all_uses_with(dag.initial_value(state))


def _before_reshapes(node: Node) -> Node:
    """The node of which this one is only another shape or a copy."""
    while node.target in RESHAPES:
        source = dag.source_of(node)
        if dag.size_of(source) != dag.size_of(node):
            break
        node = source
    return node


def _are_equal(one: Node, other: Node) -> bool:
    return fingerprint(example(one)) == fingerprint(example(other))


def _nodes_in(nest: Any) -> list[Node]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, Node)]


def _types_in(nest: Any) -> list[Any]:
    return [dag.type_of(example(node)) for node in _nodes_in(nest)]
