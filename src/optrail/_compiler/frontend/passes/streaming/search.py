"""Finding time's axis and the hop, by trying the rewrite on copies of the graph."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from optrail._base.quantities import ceiling
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, shape_of
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.streaming import refusals
from optrail._compiler.frontend.passes.streaming.contract import Stream
from optrail._compiler.frontend.passes.streaming.crops import Crop, check_crops
from optrail._compiler.frontend.passes.streaming.handover import check_handover
from optrail._compiler.frontend.passes.streaming.rewrite import Rewrite
from optrail._compiler.frontend.passes.streaming.signals import LongerHop
from optrail._compiler.frontend.schedule import copied

#: Given time's axis in some inputs and a number of samples, the model's graph for a
#: window of that length. None if the model takes no such window.
Retrace = Callable[[Mapping[int, int], int], Graph | None]
#: An axis that one of these mixes, before any layer runs along it, is one of features.
_ON_FEATURES = (
    aten.addmm.default,
    aten.mm.default,
    aten.convolution.default,
    aten.native_layer_norm.default,
    aten._native_batch_norm_legit_no_training.default,
)


class _Attempt(NamedTuple):
    rewrite: Rewrite
    result: Stream | Refused

    @property
    def has_past(self) -> bool:
        it = self.rewrite
        return bool(it.loops or it.b.keepers or it.has_window)

    @property
    def is_idle(self) -> bool:
        """Whether the axis looks like one of the batch, or of features."""
        on_features = dag.operator_of(self.rewrite.b.at) in _ON_FEATURES
        return not self.has_past and (isinstance(self.result, Stream) or on_features)

    def likelihood(self) -> Any:
        """Of being the axis that the user means. A stream is right along any."""
        it, works = self.rewrite, isinstance(self.result, Stream)
        is_causal = isinstance(self.result, Stream) and not self.result.delay
        return (
            works and bool(it.loops),
            is_causal and bool(it.b.keepers),
            self.has_past,
            not self.is_idle,
            it.length,
            works,
            it.progress,
        )


def _attempts(graph: Graph, axes: dict[int, int], hop: int = 1) -> Iterator[_Attempt]:
    rewrite = Rewrite(copied(graph), axes, hop)
    try:
        yield _Attempt(rewrite, rewrite.run())
    except LongerHop as longer:
        hop *= longer.args[0]
        if hop <= rewrite.length:
            yield from _attempts(graph, axes, hop)
    except Refused as refusal:
        yield _Attempt(rewrite, refusal)
        for number in rewrite.suspects:
            for axis, size in enumerate(shape_of(rewrite.inputs[number])):
                if size == rewrite.length:
                    yield from _attempts(graph, {**axes, number: axis}, hop)


def _takes_one_sample(graph: Graph) -> bool:
    """Whether the model is a cell that keeps its own state."""
    first = dag.inputs_of(graph)[0]
    return (
        bool(dag.kept_state(graph))
        and sum(size > 1 for size in shape_of(first)) <= 1
        and not dag.marked(graph, aten.convolution.default, dag.sample)
    )


def _check_kept_state(graph: Graph, rewrite: Rewrite, state: list[Node]) -> None:
    """A model that keeps state is fed window after window, and so is its stream."""
    check_handover(graph, state)
    partial = [loop.origin for loop, is_whole in rewrite.loops.items() if not is_whole]
    if (kept := dag.kept_state(graph)) and (layers := rewrite.b.keepers + partial):
        name = kept[0].meta["name"]
        refusals.refuse(
            layers[0],
            f"starts each window afresh, though the model keeps `{name}` between them",
            f"To stream, take `{name}` out of the model: the firmware keeps all state.",
            without="",
        )


def _crops_when_longer(found: Rewrite, retrace: Retrace | None) -> list[Crop] | None:
    """The crops of the same stream on a window about twice as long, if it has one."""
    length = found.length + ceiling(found.length, found.hop) * found.hop
    graph = retrace(found.axes, length) if retrace else None
    if graph is None:
        return None
    longer = Rewrite(graph, found.axes, found.hop)
    try:
        longer.run()
    except (Refused, LongerHop):
        return None
    return longer.b.crops


def stream(graph: Graph, retrace: Retrace | None = None) -> Stream | None:
    """Rewrite the graph, or refuse. None if each call takes one sample already."""
    inputs = dag.inputs_of(graph)
    if not inputs:
        raise Refused("The model has no tensor input to stream.")
    if _takes_one_sample(graph):
        return None
    axes = [axis for axis, size in enumerate(shape_of(inputs[0])) if size > 1]
    attempts = [it for axis in axes for it in _attempts(graph, {0: axis})]
    best = max(attempts, key=_Attempt.likelihood, default=None)
    has_time = best and not best.is_idle
    if best and isinstance(best.result, Refused) and (has_time or dag.loops_of(graph)):
        raise best.result
    if not (best and has_time):
        refusals.refuse_without_time(inputs[0])
    found = best.rewrite
    if found.b.crops:
        check_crops(found.b.crops, _crops_when_longer(found, retrace))
    state = [n for loop in found.loops for n in dag.marks(graph, loop, dag.carry)]
    _check_kept_state(graph, found, state)

    def only_starts(node: Node) -> bool:
        affected = dag.reachable([node], lambda n: () if n in state else dag.readers(n))
        return bool(node.users) and graph.output_node() not in affected

    starters = [node.meta["name"] for node in inputs if only_starts(node)]
    calls = found.length // found.hop if dag.kept_state(graph) else None
    made = Rewrite(graph, found.axes, found.hop).run()
    simplify(graph)
    return made._replace(starters=starters, count_of_calls=calls or made.count_of_calls)


def would_stream(graph: Graph, retrace: Retrace | None = None) -> bool:
    try:
        return stream(copied(graph), retrace) is not None
    except Refused:
        return False
