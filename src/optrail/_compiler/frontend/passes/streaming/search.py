"""Finding time's axis and the hop, by trying the rewrite on copies of the graph."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torch.fx import Graph, Node

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, shape_of
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.still_unrolled import still_unrolled
from optrail._compiler.frontend.passes.streaming import refusals
from optrail._compiler.frontend.passes.streaming.contract import Stream
from optrail._compiler.frontend.passes.streaming.counts import check_counts
from optrail._compiler.frontend.passes.streaming.crops import check_crops
from optrail._compiler.frontend.passes.streaming.handover import check_handover
from optrail._compiler.frontend.passes.streaming.longer_window import (
    LongerWindows,
    Retrace,
)
from optrail._compiler.frontend.passes.streaming.rewrite import StreamRewrite
from optrail._compiler.frontend.passes.streaming.signals import HopTooShort
from optrail._compiler.frontend.passes.streaming.tails import ReturnedEnd, returned_ends
from optrail._compiler.frontend.passes.unrolled_loops import FEWEST_STEPS
from optrail._compiler.frontend.schedule import copied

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
    longer = LongerWindows(retrace)
    trial = _best_trial(graph, longer)
    _check_on_a_longer_window(graph, trial, longer)
    loop_state = [
        state
        for loop in trial.loops.over_time
        for state in dag.markers_of(graph, loop, dag.carry)
    ]
    check_handover(graph, loop_state)
    _check_windows_follow_on(graph, trial)
    starters = [dag.name_of(x) for x in inputs if _only_starts(x, loop_state)]
    keeps_state = bool(dag.kept_state(graph))

    contract = _rewrite_of(graph, longer, trial.time_axes, trial.hop).run()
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


def _best_trial(graph: Graph, longer: LongerWindows) -> StreamRewrite:
    """The rewrite of a copy along the likeliest axis, or that attempt's refusal."""
    first_input = dag.inputs_of(graph)[0]
    attempts: list[_Attempt] = []
    for axis, size in enumerate(shape_of(first_input)):
        if size > 1:
            attempts += _attempts(graph, longer, {0: axis})
    if not attempts:
        refusals.refuse_without_time(first_input)
    best = max(attempts, key=_Attempt.likelihood)
    # Time is likelier the axis of a Python loop than one along which nothing runs.
    _refuse_unrolled_loop(graph, [best] if best.reads_the_past else attempts)
    if isinstance(best.result, Refused) and (best.may_be_time or dag.loops_of(graph)):
        raise best.result
    if not best.may_be_time:
        refusals.refuse_without_time(first_input)
    return best.rewrite


def _refuse_unrolled_loop(graph: Graph, attempts: Sequence[_Attempt]) -> None:
    """Refuse if an attempt stopped where a Python loop takes its time steps."""
    stops = [
        it.rewrite.builder.node for it in attempts if isinstance(it.result, Refused)
    ]
    slices = {dag.origin(node) for node in stops if dag.span_of(node)}
    if not slices:
        return
    for loop in still_unrolled(graph, FEWEST_STEPS):
        if loop.origin in slices:
            refusals.refuse_unrolled(loop)


def _rewrite_of(
    graph: Graph, longer: LongerWindows, time_axes: Mapping[int, int], hop: int
) -> StreamRewrite:
    """A rewrite that looks at a longer window if it has to."""
    length = shape_of(dag.inputs_of(graph)[0])[time_axes[0]]

    @functools.cache
    def ends_when_longer() -> set[ReturnedEnd] | None:
        longer_graph = longer.graph(time_axes, length, hop)
        return returned_ends(longer_graph) if longer_graph else None

    return StreamRewrite(graph, time_axes, hop, ends_when_longer)


def _attempts(
    graph: Graph, longer: LongerWindows, time_axes: dict[int, int], hop: int = 1
) -> Iterator[_Attempt]:
    """Try these axes, with a longer hop or more inputs along time where needed."""
    rewrite = _rewrite_of(copied(graph), longer, time_axes, hop)
    try:
        yield _Attempt(rewrite, rewrite.run())
    except HopTooShort as too_short:
        longer_hop = hop * too_short.factor
        if longer_hop <= rewrite.length:
            yield from _attempts(graph, longer, time_axes, longer_hop)
    except Refused as refusal:
        yield _Attempt(rewrite, refusal)
        for suspect in rewrite.calls.untimed.suspected_inputs:
            number = rewrite.inputs.index(suspect)
            if number in time_axes:
                continue
            for axis, size in enumerate(shape_of(suspect)):
                if size == rewrite.length:
                    yield from _attempts(
                        graph, longer, {**time_axes, number: axis}, hop
                    )


def _takes_one_sample(graph: Graph) -> bool:
    """Whether the model is a cell that keeps its own state."""
    long_axes = [size for size in shape_of(dag.inputs_of(graph)[0]) if size > 1]
    return (
        bool(dag.kept_state(graph))
        and len(long_axes) <= 1
        and not dag.marked(graph, aten.convolution.default, dag.sample)
    )


def _check_on_a_longer_window(
    graph: Graph, trial: StreamRewrite, longer: LongerWindows
) -> None:
    """Refuse a crop or a count that would be another in a longer window."""
    crops, counts = trial.builder.crops, trial.calls.untimed.counts
    if crops or counts:
        other = _streamed_when_longer(graph, trial, longer)
        check_crops(crops, other.builder.crops if other else None)
        check_counts(counts, other.calls.untimed.counts if other else None)


def _streamed_when_longer(
    graph: Graph, trial: StreamRewrite, longer: LongerWindows
) -> StreamRewrite | None:
    """The same rewrite on a window about twice as long, if there is one."""
    longer_graph = longer.graph(trial.time_axes, trial.length, trial.hop)
    if longer_graph is None:
        return None
    other = StreamRewrite(
        longer_graph, trial.time_axes, trial.hop, lambda: returned_ends(graph)
    )
    try:
        other.run()
    except (Refused, HopTooShort):
        return None
    return other


def _check_windows_follow_on(graph: Graph, trial: StreamRewrite) -> None:
    """Refuse a model that keeps some state, but has a layer that starts afresh.

    Such a model is fed window after window, and so is its stream.
    """
    kept = dag.kept_state(graph)
    layers = [
        *trial.builder.layers_with_history,
        *(count.origin for count in trial.calls.untimed.counts),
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
