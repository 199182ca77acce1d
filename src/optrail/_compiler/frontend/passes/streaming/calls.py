"""Streaming a graph's calls one at a time, and the record of what each has become.

Each value is one of three kinds. A *signal* runs along time. A *final* value is read
from the window's end, as ``out[:, -1]`` is. Any other has nothing to do with time. Only
signals get new nodes.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch.fx import Graph, Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example, shape_of
from optrail._compiler.frontend.passes.streaming.along_time import along_time
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.crops import joined
from optrail._compiler.frontend.passes.streaming.gathers import stream_gather
from optrail._compiler.frontend.passes.streaming.refusals import (
    blame,
    described,
    refuse,
    refuse_given_cache,
)
from optrail._compiler.frontend.passes.streaming.signals import (
    Signal,
    divided_width,
    least_known,
)
from optrail._compiler.frontend.passes.streaming.untimed import (
    UntimedColumns,
    call_on_chunks,
)
from optrail._compiler.frontend.passes.time_axis import strides_in
from optrail._compiler.frontend.time_layout import stride_along


class FinalValue(NamedTuple):
    """When a value that is read from the window's end is right."""

    #: The first call in which it means anything.
    first_call: int
    #: The call in which it is the result for the example's window.
    due_call: int


class CallStreamer:
    """Streams calls in running order, for a window of ``length`` and a ``hop``."""

    def __init__(
        self, graph: Graph, length: int, hop: int, is_tail: Callable[[Node], bool]
    ) -> None:
        """``is_tail`` says whether a slice along time is a tail that is returned."""
        self.length, self.hop, self._is_tail = length, hop, is_tail
        self.builder = StreamBuilder(graph.output_node())
        self.untimed = UntimedColumns(graph, self.builder)
        self.signals: dict[Node, Signal] = {}
        self.finals: dict[Node, FinalValue] = {}
        self.varying = self.untimed.varying
        #: Whether a layer has slid along time, or padded it.
        self.has_worked_along_time = False

    def stream(self, node: Node) -> None:
        """Add the node's streamed form, or refuse."""
        self.builder.node = node
        sources = node.all_input_nodes
        timed = [source for source in sources if source in self.signals]
        if not timed:
            self.pass_on_finals(sources, [node])
            return
        self.refuse_finals(
            sources, "applies a result from the window's end to earlier time steps"
        )
        signal = self.signals[timed[0]]
        span = dag.span_of(node)
        if span and signal.shape(1)[span.axis] != 1:
            span = None  # It runs along an axis that holds more than time.
        if node.target is aten.view.default:
            self.signals[node] = self._reshaped(node, signal)
        elif strides := strides_in(node, timed[0], signal.stride, signal.length):
            self.signals[node] = self._column_by_column(node, timed, strides)
        elif _is_stack(node, signal):
            strides = dict.fromkeys([node, *sources], signal.stride)
            self.signals[node] = self._column_by_column(node, timed, strides)
        elif span and (span.size == 1 or self._is_tail(node)):
            self.make_final(node, signal, span.stop - 1, span.size)
        else:
            self.signals[node] = self._along_time(node, timed)

    def _along_time(self, node: Node, timed: Sequence[Node]) -> Signal:
        """Stream a call that may read several columns for one of its own."""
        if len(timed) > 1:
            blame(node)
        if self._has_other_varying_argument(node, timed):
            if node.target is aten.cat.default:
                refuse_given_cache(dag.origin(node))
            blame(node)
        (source,) = timed
        arguments = self.builder, node, source, self.signals[source]
        result = along_time(*arguments)
        if result is None:
            return stream_gather(*arguments) or blame(node)
        if node.target not in (aten.slice.Tensor, aten.cat.default):
            self.has_worked_along_time = True
        return result

    def _has_other_varying_argument(self, node: Node, timed: Sequence[Node]) -> bool:
        return any(
            it in self.varying and it not in timed for it in node.all_input_nodes
        )

    def _reshaped(self, node: Node, signal: Signal) -> Signal:
        """Stream a view, which may join columns into frames or split them."""
        shape = shape_of(node)
        # Time's new axis is the last from which the view spans the whole window.
        window_size = signal.stride * signal.length
        axis = max(
            axis
            for axis in range(len(shape))
            if math.prod(shape[axis:]) % window_size == 0
        )
        stride = stride_along(shape, axis)
        if window_size % stride or window_size == stride:
            blame(node)
        if stride != signal.stride:
            # A call must bring whole frames, and start at the start of one.
            frame = stride // math.gcd(stride, signal.stride)
            divided_width(signal.width, frame)
            signal = self.builder.delayed(signal)
            signal = self.builder.delayed(signal, ceiling(signal.lag, frame) * frame)

        def in_new_columns(count: int) -> int:
            return count * signal.stride // stride

        result = replace(
            signal,
            whole=example(node),
            axis=axis,
            length=in_new_columns(signal.length),
            width=in_new_columns(signal.width),
            lag=in_new_columns(signal.lag),
            known=in_new_columns(signal.known),
        )
        chunk = self.builder.view(signal.chunk, result.shape(result.width))
        return replace(result, chunk=chunk)

    def _column_by_column(
        self, node: Node, timed: Sequence[Node], strides: Mapping[Node, int]
    ) -> Signal:
        """Stream a call that treats each column by itself, such as a linear layer."""
        signals = [self.signals[source] for source in timed]
        rates = {(signal.length, signal.width) for signal in signals}
        do_axes_match = all(strides.get(it) == self.signals[it].stride for it in timed)
        if len(rates) > 1 or not do_axes_match:
            blame(node)
        if self._has_other_varying_argument(node, timed):
            # What comes before the first call must be a constant.
            signals = self.builder.aligned(signals, least_lag=0)
        elif len(signals) > 1:
            signals = self.builder.aligned(signals)
        crops = joined([signal.crops for signal in signals])
        timing = replace(least_known(signals), crops=crops)

        chunks = {it: signal.chunk for it, signal in zip(timed, signals, strict=True)}
        for source in node.all_input_nodes:
            if source in strides and source not in timed:
                chunks[source] = self.untimed.of(source, strides[source], timing)
        chunk = call_on_chunks(node, chunks, strides[node], timing)
        return timing.timing_for(node, strides[node], chunk)

    def columns_of(self, node: Node, stride: int, timing: Signal) -> Node:
        """One call's columns of any node that has a time axis."""
        if node in self.signals:
            return self.signals[node].chunk
        return self.untimed.of(node, stride, timing)

    def make_final(
        self, node: Node, signal: Signal, column: int, count: int = 1
    ) -> None:
        """Replace a node that is ``count`` columns of a signal, up to ``column``.

        That column must be at the signal's end.
        """
        signal = self.builder.delayed(signal)
        due_call, place = divmod(column + signal.lag, signal.width)
        if column >= signal.known and signal.padder:
            refuse(
                signal.padder,
                f"pads the window's end, and {described(dag.origin(node))} reads its "
                "result there, but a stream has no end",
                "To stream, train it with no padding or with padding on the left only, "
                "or return the whole sequence.",
            )
        if due_call * self.hop >= self.length:
            refuse(
                dag.origin(node),
                "reads the window's end, which a stream would give only after further "
                "time steps, and so too late",
                "To stream, pad with zeros, or return the whole sequence.",
            )
        last_full_call = self.length // self.hop - 1
        if due_call < last_full_call:
            blame(node)
        final = dag.reshaped_as(node, self._columns_up_to(signal, place, count))
        node.replace_all_uses_with(final)
        first_call = ceiling(signal.lag - place, signal.width)
        self.finals[final] = FinalValue(first_call, due_call)

    def _columns_up_to(self, signal: Signal, place: int, count: int) -> Node:
        """So many columns, of which the last is at ``place`` in the call."""
        builder, columns = self.builder, signal.chunk
        earlier_count = max(count - place - 1, 0)
        if count > 1:  # Columns from before the signal's start are zeros.
            columns = builder.filled(signal, signal.whole.new_zeros(()))
            columns = builder.with_history(
                replace(signal, chunk=columns), earlier_count
            )
        stop = earlier_count + place + 1
        return builder.slice(columns, signal.axis, stop - count, stop)

    def pass_on_finals(self, sources: Iterable[Node], results: Iterable[Node]) -> None:
        """Mark ``results`` as final if any of their ``sources`` is."""
        finals = [self.finals[source] for source in sources if source in self.finals]
        if not finals:
            return
        if len({final.due_call for final in finals}) > 1:
            self.builder.refuse("joins results for different parts of the window")
        latest = max(finals, key=lambda final: final.first_call)
        self.finals.update(dict.fromkeys(results, latest))

    def refuse_finals(self, sources: Iterable[Node], reason: str) -> None:
        """Refuse if any of a signal's ``sources`` is final."""
        if any(source in self.finals for source in sources):
            self.builder.refuse(reason)


def _is_stack(node: Node, signal: Signal) -> bool:
    """Whether a ``cat`` along time's axis only stands for a ``stack`` before that axis.

    Export writes such a stack as a ``cat``, and a view that splits the parts again.
    """
    if node.target is not aten.cat.default or dag.cat_axis(node) != signal.axis:
        return False
    part_shape = list(signal.whole.shape)
    if any(shape_of(part) != part_shape for part in dag.cat_parts(node)):
        return False
    part_size = math.prod(part_shape[signal.axis :])

    def splits_the_parts(reader: Node) -> bool:
        shape = shape_of(reader)
        sizes = (math.prod(shape[axis:]) for axis in range(len(shape)))
        return reader.target is aten.view.default and part_size in sizes

    return all(map(splits_the_parts, node.users))
