"""Rolling a Python loop over samples, which export unrolled, back into one loop.

A node belongs to the iteration of the latest sample that it needs. The second
iteration's nodes are the body. Every later one is then looked up call by call, so the
loop computes exactly what it replaces, whether ``nn.LSTMCell`` or a cell by hand.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.fx import Graph, Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, beside, call_key, shape_of
from optrail._compiler.frontend.passes.simplification import cat_axis, simplify
from optrail._compiler.frontend.schedule import members, nodes_in_order

#: With fewer iterations, the second cannot be told from what follows the loop.
_FEWEST_ITERATIONS = 3


class _Family(NamedTuple):
    """``window[t]`` for every ``t`` along one axis."""

    window: Node
    axis: int
    samples: list[Node]


class _Unlike(Exception):
    """The iterations do not all do the same."""


def span_of(node: Node) -> tuple[int, int, int] | None:
    """The axis, start and stop, if the node takes a fixed stretch of its argument."""
    is_cut = node.target in (aten.select.int, aten.slice.Tensor)
    if not is_cut or node.all_input_nodes[1:]:
        return None
    given, (axis,) = dag.settings(node), dag.dims_of(node)
    size = shape_of(node.args[0])[axis]
    start = slice(given.get("index", given.get("start")), None).indices(size)[0]
    count = 1 if node.target is aten.select.int else shape_of(node)[axis]
    return (axis, start, start + count) if count == 1 or given["step"] == 1 else None


def _families(graph: Graph) -> list[_Family]:
    found: dict[Any, dict[int, Node]] = defaultdict(dict)
    in_a_loop = members(graph)
    for node in graph.nodes:
        if node not in in_a_loop and (span := span_of(node)) and span[2] == span[1] + 1:
            found[node.args[0], span[0], node.target][span[1]] = node
    families = [
        _Family(window, axis, [nodes[index] for index in sorted(nodes)])
        for (window, axis, _), nodes in found.items()
        if len(nodes) == shape_of(window)[axis] >= _FEWEST_ITERATIONS
    ]
    return sorted(families, key=lambda family: -len(family.samples))


class _Match:
    def __init__(
        self, graph: Graph, families: Sequence[_Family], backwards: bool
    ) -> None:
        self.families, self.backwards = families, backwards
        self.length = len(families[0].samples)
        samples = [f.samples[::-1] if backwards else f.samples for f in families]
        #: For each iteration, its node for each node of the second iteration.
        self.iterations = [{s[1]: s[t] for s in samples} for t in range(self.length)]
        self.sources = list(self.iterations[1])
        iteration_of = {node: t for s in samples for t, node in enumerate(s)}
        calls: dict[int, list[Node]] = defaultdict(list)
        for node in nodes_in_order(graph.nodes):
            needed = iteration_of.keys() & node.all_input_nodes
            if needed and node not in iteration_of:
                iteration_of[node] = max(iteration_of[a] for a in needed)
                calls[iteration_of[node]].append(node)
        self.body = calls[1]
        in_a_loop = members(graph)
        unfit = (
            n in in_a_loop or n.target in dag.MARKERS or dag.is_random(n)
            for n in self.body
        )
        if len(calls[0]) != len(self.body) or any(unfit):
            raise _Unlike
        self.iterations[0].update(zip(self.body, calls[0], strict=True))
        self.iterations[1].update(zip(self.body, self.body, strict=True))
        #: For each state, by its node in the first iteration: the node that renews it.
        self.renewed_by: dict[Node, Node] = {}
        self.initial: dict[Node, Node] = {}
        self._find_state(iteration_of)
        for iteration in range(2, self.length):
            self._find_iteration(iteration, calls[iteration])

    def _find_state(self, iteration_of: dict[Node, int]) -> None:
        successor = {first: second for second, first in self.iterations[0].items()}
        for node in self.body:
            first = self.iterations[0][node]
            if call_key(first, shape_of) != call_key(node, shape_of):
                raise _Unlike
            for now, then in zip(*map(dag.arguments, (node, first)), strict=True):
                if now in successor and then not in iteration_of:
                    self.renewed_by[now] = successor[now]
                    expected = self.initial.setdefault(now, then)
                    if dag.example(now).dtype != dag.example(then).dtype:
                        raise _Unlike
                else:
                    expected = self.iterations[0].get(now, now)
                if then is not expected or (now is then and now in iteration_of):
                    raise _Unlike
        if not self.initial:
            raise _Unlike

    def _find_iteration(self, iteration: int, calls: Sequence[Node]) -> None:
        known = {call_key(node): node for node in calls}
        found, before = self.iterations[iteration], self.iterations[iteration - 1]

        def counterpart(node: Node) -> object:
            if node in self.renewed_by:
                return before[self.renewed_by[node]]
            return found.get(node, object()) if node in self.iterations[1] else node

        for node in self.body:
            if twin := known.get(call_key(node, counterpart)):
                found[node] = twin
            elif iteration < self.length - 1:  # The last may drop what nothing reads.
                raise _Unlike

    def replace(self) -> None:
        layers = [dag.origin(n) for n in self.body if dag.origin(n).module]
        loop = dag.Loop(self.length, (layers or [dag.origin(self.body[0])])[0])
        entries = dict(self._entries(loop))
        made = entries | {
            state: self._recomputed(state, first, entries) or entries[state]
            for state, first in self.initial.items()
        }
        for node in self.body:
            args, kwargs = map_arg((node.args, node.kwargs), lambda a: made.get(a, a))
            made[node] = beside(node, node.target, *args, **kwargs)
        for state, renewer in self.renewed_by.items():
            beside(renewer, dag.update, entries[state], made[renewer])
        for node in self.body:
            self._replace_uses(node, made[node], loop)

    def _recomputed(
        self, node: Node, first: Node, entries: dict[Node, Node]
    ) -> Node | None:
        """What the iteration before gave for ``node``, from as little state as can be.

        A GRU's ``W @ h`` needs no new sample, but belongs with the rest of its cell.
        """
        later = next((k for k, it in self.iterations[0].items() if it is node), None)
        if later and call_key(node, shape_of) == call_key(first, shape_of):
            # An argument is either state, or the same in every iteration.
            parts = [
                now if now is then is again else self._recomputed(now, then, entries)
                for now, then, again in zip(
                    *map(dag.arguments, (node, first, later)), strict=True
                )
            ]
            if all(parts):
                args, kwargs = map_arg((node.args, node.kwargs), lambda _: parts.pop(0))
                return beside(node, node.target, *args, **kwargs)
        return entries[node] if self.initial.get(node) is first else None

    def _entries(self, loop: dag.Loop) -> Iterator[tuple[Node, Node]]:
        for (window, axis, _), node in zip(self.families, self.sources, strict=True):
            if self.backwards:
                window = beside(node, aten.flip.default, window, [axis])
            stride = math.prod(shape_of(window)[axis + 1 :])
            sample = beside(node, dag.sample, window, loop, stride)
            yield node, dag.reshaped_as(node, sample)
        for state, first in self.initial.items():
            yield state, beside(state, dag.carry, first, loop)

    def _replace_uses(self, node: Node, value: Node, loop: dag.Loop) -> None:
        twins = [iteration[node] for iteration in self.iterations if node in iteration]
        shape, size = shape_of(node), dag.example(node).numel()
        one = beside(node, aten.view.default, value, [1, *shape])
        window = beside(node, dag.stacked, one, loop, size, [self.length, *shape])
        if self.backwards:
            window = beside(node, aten.flip.default, window, [0])
        index_of = {
            twin: self.length - 1 - iteration if self.backwards else iteration
            for iteration, twin in enumerate(twins)
        }
        for user in list(twins[0].users):
            parts = user.args[0] if user.target is aten.cat.default else ()
            if list(map(index_of.get, parts)) == list(range(self.length)):
                order = list(range(1, len(shape) + 1))
                order.insert(cat_axis(user), 0)
                moved = beside(user, aten.permute.default, window, order)
                user.replace_all_uses_with(dag.reshaped_as(user, moved))
        for iteration, twin in enumerate(twins):
            twin.replace_all_uses_with(
                beside(twin, dag.last, value, loop)
                if iteration == self.length - 1
                else beside(twin, aten.select.int, window, 0, index_of[twin])
            )


def _first_match(graph: Graph) -> _Match | None:
    families = _families(graph)
    for family in families:
        alike = [f for f in families if len(f.samples) == len(family.samples)]
        later = dag.downstream(node for f in alike for node in f.samples)
        together = [f for f in alike if f.window not in later]
        for chosen in [together] * (family in together[:1] != together) + [[family]]:
            for backwards in (False, True):
                try:
                    return _Match(graph, chosen, backwards)
                except _Unlike:
                    continue
    return None


def reroll(graph: Graph) -> None:
    while match := _first_match(graph):
        match.replace()
        simplify(graph)
