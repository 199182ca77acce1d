"""Finding time's axis and the hop, by trying the rewrite on copies of the graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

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
from optrail._compiler.frontend.passes.streaming.rewrite import StreamRewrite
from optrail._compiler.frontend.passes.streaming.signals import HopTooShort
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


def stream(graph: Graph, retrace: Retrace | None = None) -> Stream | None:
    """Rewrite the graph, or refuse. None if each call takes one sample already."""
    inputs = dag.inputs_of(graph)
    if not inputs:
        raise Refused("The model has no tensor input to stream.")
    if _takes_one_sample(graph):
        return None
    trial = _best_trial(graph)
    if trial.builder.crops:
        check_crops(trial.builder.crops, _crops_when_longer(trial, retrace))
    loop_state = [
        state
        for loop in trial.loops.over_time
        for state in dag.markers_of(graph, loop, dag.carry)
    ]
    check_handover(graph, loop_state)
    _check_windows_follow_on(graph, trial)
    starters = [dag.name_of(x) for x in inputs if _only_starts(x, loop_state)]
    keeps_state = bool(dag.kept_state(graph))

    contract = StreamRewrite(graph, trial.time_axes, trial.hop).run()
    simplify(graph)
    if keeps_state:  # Then windows follow one another, and every sample counts.
        contract = contract._replace(count_of_calls=trial.length // trial.hop)
    return contract._replace(starters=starters)


def would_stream(graph: Graph, retrace: Retrace | None = None) -> bool:
    """Whether ``stream`` would rewrite the graph, which stays as it is."""
    try:
        return stream(copied(graph), retrace) is not None
    except Refused:
        return False


class _Attempt(NamedTuple):
    """The rewrite of a copy along one choice of axes, and how that ended."""

    rewrite: StreamRewrite
    result: Stream | Refused

    @property
    def reads_the_past(self) -> bool:
        """Whether some layer reads earlier positions along the axis."""
        return bool(
            self.rewrite.loops.over_time
            or self.rewrite.builder.layers_with_history
            or self.rewrite.calls.has_worked_along_time
        )

    @property
    def may_be_time(self) -> bool:
        """False if the axis looks like one of the batch, or of features."""
        if self.reads_the_past:
            return True
        if isinstance(self.result, Stream):
            return False
        return dag.operator_of(self.rewrite.builder.node) not in _ON_FEATURES

    def likelihood(self) -> tuple[int, ...]:
        """Signs that this is the axis that the user means, the strongest first."""
        works = isinstance(self.result, Stream)
        is_causal = isinstance(self.result, Stream) and self.result.delay == 0
        return (
            works and bool(self.rewrite.loops.over_time),
            is_causal and bool(self.rewrite.builder.layers_with_history),
            self.reads_the_past,
            self.may_be_time,
            self.rewrite.length,
            works,
            self.rewrite.progress,
        )


def _best_trial(graph: Graph) -> StreamRewrite:
    """The rewrite of a copy along the likeliest axis, or that attempt's refusal."""
    first_input = dag.inputs_of(graph)[0]
    attempts: list[_Attempt] = []
    for axis, size in enumerate(shape_of(first_input)):
        if size > 1:
            attempts += _attempts(graph, {0: axis})
    if not attempts:
        refusals.refuse_without_time(first_input)
    best = max(attempts, key=_Attempt.likelihood)
    if isinstance(best.result, Refused) and (best.may_be_time or dag.loops_of(graph)):
        raise best.result
    if not best.may_be_time:
        refusals.refuse_without_time(first_input)
    return best.rewrite


def _attempts(
    graph: Graph, time_axes: dict[int, int], hop: int = 1
) -> Iterator[_Attempt]:
    """Try these axes, with a longer hop or more inputs along time where needed."""
    rewrite = StreamRewrite(copied(graph), time_axes, hop)
    try:
        yield _Attempt(rewrite, rewrite.run())
    except HopTooShort as too_short:
        longer_hop = hop * too_short.factor
        if longer_hop <= rewrite.length:
            yield from _attempts(graph, time_axes, longer_hop)
    except Refused as refusal:
        yield _Attempt(rewrite, refusal)
        for suspect in rewrite.calls.suspected_inputs:
            number = rewrite.inputs.index(suspect)
            for axis, size in enumerate(shape_of(suspect)):
                if size == rewrite.length:
                    yield from _attempts(graph, {**time_axes, number: axis}, hop)


def _takes_one_sample(graph: Graph) -> bool:
    """Whether the model is a cell that keeps its own state."""
    long_axes = [size for size in shape_of(dag.inputs_of(graph)[0]) if size > 1]
    return (
        bool(dag.kept_state(graph))
        and len(long_axes) <= 1
        and not dag.marked(graph, aten.convolution.default, dag.sample)
    )


def _crops_when_longer(
    trial: StreamRewrite, retrace: Retrace | None
) -> list[Crop] | None:
    """The crops of the same stream on a window about twice as long, if it has one."""
    length = trial.length + ceiling(trial.length, trial.hop) * trial.hop
    graph = retrace(trial.time_axes, length) if retrace else None
    if graph is None:
        return None
    longer = StreamRewrite(graph, trial.time_axes, trial.hop)
    try:
        longer.run()
    except (Refused, HopTooShort):
        return None
    return longer.builder.crops


def _check_windows_follow_on(graph: Graph, trial: StreamRewrite) -> None:
    """Refuse a model that keeps some state, but has a layer that starts afresh.

    Such a model is fed window after window, and so is its stream.
    """
    kept = dag.kept_state(graph)
    layers = [
        *trial.builder.layers_with_history,
        *(loop.origin for loop in trial.loops.incomplete),
    ]
    if kept and layers:
        name = dag.name_of(kept[0])
        refusals.refuse(
            layers[0],
            f"starts each window afresh, though the model keeps `{name}` between them",
            f"To stream, take `{name}` out of the model: the firmware keeps all state.",
            without="",
        )


def _only_starts(node: Node, loop_state: Sequence[Node]) -> bool:
    """Whether an input affects the outputs only as the first state of loops."""
    affected = dag.reachable([node], dag.readers, barriers=loop_state)
    return bool(node.users) and node.graph.output_node() not in affected
