"""Streaming a graph's calls one at a time, and the record of what each has become.

Each value is one of three kinds. A *signal* runs along time. A *final* value is read
from the window's end, as ``out[:, -1]`` is. Any other has nothing to do with time. Only
signals get new nodes.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

from torch.fx import Graph, Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example, shape_of
from optrail._compiler.frontend.passes.streaming.along_time import along_time
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.crops import joined
from optrail._compiler.frontend.passes.streaming.refusals import (
    blame,
    described,
    refuse,
)
from optrail._compiler.frontend.passes.streaming.signals import (
    Signal,
    divided_width,
    least_known,
)
from optrail._compiler.frontend.passes.time_axis import on_fewer_samples, strides_in
from optrail._compiler.frontend.schedule import constant_value
from optrail._compiler.frontend.time_layout import join_time, split_time, stride_along


class FinalValue(NamedTuple):
    """When a value that is read from the window's end is right."""

    #: The first call in which it means anything.
    first_call: int
    #: The call in which it is the result for the example's window.
    due_call: int


class NarrowedState(NamedTuple):
    """State of a loop along another axis, cut down to one call's columns."""

    old: Node
    new: Node
    #: Time's stride in it, and a signal that has its timing.
    stride: int
    timing: Signal


class CallStreamer:
    """Streams calls in running order, for a window of ``length`` and a ``hop``."""

    def __init__(self, graph: Graph, length: int, hop: int) -> None:
        self.length, self.hop = length, hop
        self.builder = StreamBuilder(graph.output_node())
        self.signals: dict[Node, Signal] = {}
        self.finals: dict[Node, FinalValue] = {}
        self.varying = dag.varying(graph)
        #: Whether a layer has slid along time, or padded it.
        self.has_worked_along_time = False
        #: After a refusal, the inputs that might have to run along time too.
        self.suspected_inputs: list[Node] = []
        #: The narrowed state whose ``update`` is still to be added.
        self.unfinished_state: list[NarrowedState] = []
        self._inputs = dag.inputs_of(graph)
        #: By node, time's stride and width, the results of `_repeated_columns`.
        self._repeated: dict[tuple[Node, int, int], Node] = {}

    def stream(self, node: Node) -> None:
        """Add the node's streamed form, or refuse."""
        self.builder.node = node
        sources = node.all_input_nodes
        timed = [source for source in sources if source in self.signals]
        if not timed:
            self.pass_on_finals(sources, [node])
            return
        self.refuse_finals(sources, "feeds the window's end back to its start")
        signal = self.signals[timed[0]]
        span = dag.span_of(node)
        if node.target is aten.view.default:
            self.signals[node] = self._reshaped(node, signal)
        elif strides := strides_in(node, timed[0], signal.stride, signal.length):
            self.signals[node] = self._column_by_column(node, timed, strides)
        elif span and span.size == 1 and signal.shape(1)[span.axis] == 1:
            self.make_final(node, signal, span.start)
        else:
            self.signals[node] = self._along_time(node, timed)

    def _along_time(self, node: Node, timed: Sequence[Node]) -> Signal:
        """Stream a call that reads several columns for one of its own."""
        if len(timed) > 1 or self._has_other_varying_argument(node, timed):
            blame(node)
        (source,) = timed
        result = along_time(self.builder, node, source, self.signals[source])
        if result is None:
            blame(node)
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
                chunks[source] = self._repeated_columns(source, strides[source], timing)
        chunk = _call_on_chunks(node, chunks, strides[node], timing)
        return timing.timing_for(node, strides[node], chunk)

    def columns_of(self, node: Node, stride: int, timing: Signal) -> Node:
        """One call's columns of any node that has a time axis."""
        if node in self.signals:
            return self.signals[node].chunk
        return self._repeated_columns(node, stride, timing)

    def _repeated_columns(self, node: Node, stride: int, timing: Signal) -> Node:
        """One call's columns of a value that has a time axis, but is no signal.

        Its columns must all be alike, as those of ``gain.repeat(1, length)`` are.
        """
        key = node, stride, timing.width
        if key in self._repeated:
            return self._repeated[key]
        if node not in self.varying:
            columns = self._constant_columns(node, stride, timing)
        elif node.target is dag.carry and self.builder.is_in_loop:
            initial = self._repeated_columns(dag.initial_value(node), stride, timing)
            columns = dag.add_beside(node, dag.carry, initial, dag.loop_of(node))
            self.unfinished_state.append(NarrowedState(node, columns, stride, timing))
        else:
            columns = self._computed_columns(node, stride, timing)
        self._repeated[key] = columns
        return columns

    def _constant_columns(self, node: Node, stride: int, timing: Signal) -> Node:
        columns = split_time(constant_value(node), stride, timing.length)
        names = dag.weight_names(node)
        if not (columns == columns[0]).all():
            subject = f"`{names}`" if names else "a constant"
            self.builder.refuse(f"reads {subject} by the position in the window")
        shape = timing.chunk_shape_of(node, stride)
        return self.builder.constant(
            join_time(columns[: timing.width], stride, shape), names
        )

    def _computed_columns(self, node: Node, stride: int, timing: Signal) -> Node:
        strides = strides_in(node, node, stride, timing.length)
        if strides is None:
            self._refuse_by_position(node)
        chunks = {
            source: self._repeated_columns(source, strides[source], timing)
            for source in node.all_input_nodes
            if source in strides
        }
        return _call_on_chunks(node, chunks, stride, timing)

    def _refuse_by_position(self, node: Node) -> NoReturn:
        """Refuse a value whose columns differ, and suspect the inputs behind it."""
        needed = dag.upstream([node])
        self.suspected_inputs = [
            x for x in self._inputs if x in needed and x not in self.signals
        ]
        name = (
            dag.name_of(self.suspected_inputs[0])
            if self.suspected_inputs
            else "a value"
        )
        self.builder.refuse(f"reads `{name}` by the position in the window")

    def make_final(self, node: Node, signal: Signal, column: int) -> None:
        """Replace a node that is one column of a signal, which must be at its end."""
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
                "reads the window's end, which would come out calls too late",
                "To stream, pad with zeros, or return the whole sequence.",
            )
        last_full_call = self.length // self.hop - 1
        if due_call < last_full_call:
            blame(node)
        part = self.builder.slice(signal.chunk, signal.axis, place, place + 1)
        final = dag.reshaped_as(node, part)
        node.replace_all_uses_with(final)
        first_call = ceiling(signal.lag - place, signal.width)
        self.finals[final] = FinalValue(first_call, due_call)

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


def _call_on_chunks(
    node: Node, chunks: Mapping[Node, Node], stride: int, timing: Signal
) -> Node:
    """Add the node's call again, with ``chunks`` for its arguments along time."""
    shape = timing.chunk_shape_of(node, stride)
    return on_fewer_samples(node, lambda source: chunks.get(source, source), shape)
