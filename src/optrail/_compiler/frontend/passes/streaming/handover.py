"""Whether a model that keeps state starts each window where it ended the last.

Every element of a computed value gets a label of its own, and operators that only move
elements move the labels. Equal labels are then equal values, on any input.
"""

from collections.abc import Iterator, Sequence
from typing import NoReturn

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.time_layout import join_time, split_time

_AS_IT_IS = "Without --stream the firmware keeps that state, and takes a window a call."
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


def check_handover(graph: Graph, loop_state: Sequence[Node]) -> None:
    """Refuse unless all that the model keeps is the state of its loops over time."""
    kept = dag.kept_state(graph)
    if not kept:
        return
    for state in kept:
        if reader := _other_reader(state, loop_state):
            reason = f"reads `{dag.name_of(state)}`, which changes once a window"
            refuse(dag.origin(reader), reason, without=_AS_IT_IS)

    first_call = _Labels()
    ends = [first_call.of(dag.next_value(state)) for state in loop_state]
    handed_over = {state: first_call.of(dag.next_value(state)) for state in kept}
    second_call = _Labels(handed_over, first_call.next_label)
    for state, end in zip(loop_state, ends, strict=True):
        start = second_call.of(dag.initial_value(state))
        if not torch.equal(start.flatten(), end.flatten()):
            _refuse_handover(state, kept)


class _Labels:
    """The labels of one call. A value inside a loop stands for its last step."""

    def __init__(self, given: dict[Node, Tensor] | None = None, start: int = 0) -> None:
        self._known = given or {}
        self.next_label = start

    def of(self, node: Node) -> Tensor:
        """A tensor of the node's shape, with a label for each element."""
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _find(self, node: Node) -> Tensor:
        if _only_moves(node):
            args, kwargs = map_arg((node.args, node.kwargs), self.of)
            return dag.run_operator(node.target, args, kwargs)
        start = self.next_label
        self.next_label += dag.size_of(node)
        fresh = torch.arange(start, self.next_label).view(dag.shape_of(node))
        if node.target is not dag.stacked:
            return fresh
        stride = dag.stride_of(node)
        steps = split_time(fresh, stride, dag.loop_of(node).length).clone()
        steps[-1] = self.of(dag.step_value(node)).reshape(steps.shape[1:])
        return join_time(steps, stride, dag.shape_of(node))


def _only_moves(node: Node) -> bool:
    # A `cat` may cast, and a `select` may take its index from the data.
    dtypes = set(map(dag.dtype_of, (node, *node.all_input_nodes)))
    return node.target in _MOVES and len(dtypes) == 1


def _other_reader(kept: Node, loop_state: Sequence[Node]) -> Node | None:
    """A reader of kept state that affects an output other than by starting a loop."""
    graph = kept.graph
    effects = {
        *map(dag.update_of, loop_state),
        *dag.marked(graph, *dag.EXITS),
        graph.output_node(),
    }
    for reader in kept.users:
        if effects & dag.reachable([reader], lambda node: node.users, loop_state):
            return reader
    return None


def _refuse_handover(state: Node, kept: Sequence[Node]) -> NoReturn:
    """Refuse a loop's state, and name the call that changes it if there is one."""
    initial = dag.initial_value(state)
    needed = dag.upstream([initial])
    sources = [node for node in kept if node in needed]
    if sources:
        # It may be changed as it is read, or as it is stored.
        for value in [initial, *map(dag.next_value, sources)]:
            for change in _changes_behind(value):
                refuse(
                    dag.origin(change),
                    f"changes `{dag.name_of(sources[0])}` between windows, and a "
                    "stream has no windows",
                    "Take that out of forward, and call the firmware's reset function "
                    "where the state should start afresh.",
                    without=_AS_IT_IS,
                )
    refuse(
        dag.origin(state),
        "does not start a call from the state in which it ended the last, "
        f"though the model keeps `{dag.name_of(kept[0])}`",
        without=_AS_IT_IS,
    )


def _changes_behind(node: Node) -> Iterator[Node]:
    """The calls that compute, not just move, between a value and its loops or state."""
    if _only_moves(node) and node.target is not dag.last:
        for argument in node.all_input_nodes:
            yield from _changes_behind(argument)
    elif node.all_input_nodes and node.target not in dag.MARKERS:
        yield node
