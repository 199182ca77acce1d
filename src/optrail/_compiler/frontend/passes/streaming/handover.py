"""Whether a model that keeps state starts each window where it ended the last.

Every element of a computed value gets a label of its own, and operators that only move
elements move the labels. Equal labels are then equal values, on any input.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example
from optrail._compiler.frontend.passes.streaming.refusals import refuse

_AS_IT_IS = "Without --stream it keeps its state too, and takes a window in each call."
_MOVES = (
    aten.cat.default,
    aten.expand.default,
    aten.flip.default,
    aten.permute.default,
    aten.select.int,
    aten.select_scatter.default,
    aten.slice.Tensor,
    aten.slice_scatter.default,
    aten.view.default,
    dag.last,
)


def _only_moves(node: Node) -> bool:
    # A `cat` may cast, and a `select` may take its index from the data.
    dtypes = {getattr(example(n), "dtype", None) for n in (node, *node.all_input_nodes)}
    return node.target in _MOVES and len(dtypes) == 1


class _Labels:
    """Those of one call. A value inside a loop stands for its last iteration."""

    def __init__(self, given: dict[Node, Tensor], start: int = 0) -> None:
        self._known, self.next = given, start

    def __call__(self, node: Node) -> Tensor:
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _find(self, node: Node) -> Tensor:
        if _only_moves(node):
            return dag.call(node.target, *map_arg((node.args, node.kwargs), self))
        start, self.next = self.next, self.next + example(node).numel()
        fresh = torch.arange(start, self.next).view(dag.shape_of(node))
        if node.target is not dag.stacked:
            return fresh
        value, loop, stride, shape = node.args
        samples = dag.split_time(fresh, stride, loop.length).clone()
        samples[-1] = self(value).reshape(samples.shape[1:])
        return dag.join_time(samples, stride, shape)


def _computed(node: Node) -> Iterator[Node]:
    """The calls between a value and the loops or kept state that it is made of."""
    if _only_moves(node) and node.target is not dag.last:
        for argument in node.all_input_nodes:
            yield from _computed(argument)
    elif node.all_input_nodes and node.target not in dag.MARKERS:
        yield node


def _other_reader(kept: Node, state: Sequence[Node]) -> Node | None:
    """A reader of kept state that affects an output other than by starting a loop."""
    ends = {*map(dag.update_of, state), *dag.marked(kept.graph, *dag.EXITS)}
    ends.add(kept.graph.output_node())
    for reader in kept.users:
        if ends & dag.reachable([reader], lambda n: () if n in state else n.users):
            return reader
    return None


def check_handover(graph: Graph, state: Sequence[Node]) -> None:
    """Refuse unless the model keeps only the ``state`` of its loops over time."""
    kept = dag.kept_state(graph)
    if not kept:
        return
    for node in kept:
        if reader := _other_reader(node, state):
            reason = f"reads `{node.meta['name']}`, which changes once a window"
            refuse(dag.origin(reader), reason, without=_AS_IT_IS)
    before = _Labels({})
    ends = [before(dag.next_value(node)) for node in state]
    now = _Labels({node: before(dag.next_value(node)) for node in kept}, before.next)
    for node, end in zip(state, ends, strict=True):
        if torch.equal(now(node.args[0]).flatten(), end.flatten()):
            continue
        sources = [it for it in kept if it in dag.upstream(node.args[:1])]
        ways = [node.args[0], *map(dag.next_value, sources)] if sources else []
        if change := next((it for way in ways for it in _computed(way)), None):
            refuse(
                dag.origin(change),
                f"changes `{sources[0].meta['name']}` between windows, and a stream "
                "has no windows",
                "Take that out of forward, and call the firmware's reset function "
                "where the state should start afresh.",
                without=_AS_IT_IS,
            )
        refuse(
            dag.origin(node),
            "does not start a call from the state in which it ended the last, "
            f"though the model keeps `{kept[0].meta['name']}`",
            without=_AS_IT_IS,
        )
