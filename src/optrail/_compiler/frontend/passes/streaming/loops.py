"""Streaming a loop: one that runs over time, or one along another axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import StepLoop, aten, example, shape_of
from optrail._compiler.frontend.passes.streaming.calls import CallStreamer
from optrail._compiler.frontend.passes.streaming.refusals import blame
from optrail._compiler.frontend.passes.streaming.signals import Signal, least_known
from optrail._compiler.frontend.passes.streaming.untimed import NarrowedState
from optrail._compiler.frontend.schedule import LoopBody
from optrail._compiler.frontend.time_layout import stride_along, time_axis_of


class LoopStreamer:
    """Streams loops, among the calls that ``calls`` streams."""

    def __init__(self, calls: CallStreamer) -> None:
        self._calls, self._builder, self._signals = calls, calls.builder, calls.signals
        #: The loops over time.
        self.over_time: list[StepLoop] = []
        #: Those of them that skip or pad some columns of each window.
        self.incomplete: list[StepLoop] = []

    def stream(self, body: LoopBody) -> None:
        """Add the loop's streamed form, or refuse."""
        self._builder.node = body.nodes[0]
        inside = set(body.nodes)
        read = dict.fromkeys(it for node in body.nodes for it in node.all_input_nodes)
        outer = [node for node in read if node not in inside]
        timed = {node: self._signals[node] for node in outer if node in self._signals}
        if not timed:
            self._calls.pass_on_finals(outer, body.nodes)
            return
        self._calls.refuse_finals(
            outer, "reads a result that another layer has only at the window's end"
        )

        # Only this loop reads the signals with their delays.
        aligned = self._builder.aligned(list(timed.values()), least_lag=0)
        self._signals.update(zip(timed, aligned, strict=True))
        if any(map(self._steps_along_time, body.nodes)):
            self._stream_over_time(body, aligned)
        else:
            self._stream_along_other_axis(body)
        self._signals.update(timed)

    def _steps_along_time(self, node: Node) -> bool:
        """Whether the node is a ``sample`` that takes a signal's columns in turn."""
        if node.target is not dag.sample:
            return False
        signal = self._signals.get(dag.window_of(node))
        return signal is not None and _loop_axis(node) == signal.axis

    def _stream_over_time(self, body: LoopBody, signals: Sequence[Signal]) -> None:
        timing = least_known(signals)
        for node in body.nodes:
            for source in node.all_input_nodes:
                if signal := self._signals.get(source):
                    has_rate = (
                        signal.length == body.loop.length
                        and signal.width == timing.width
                    )
                    if not has_rate or not self._steps_along_time(node):
                        blame(node)
        for signal in signals:
            self._builder.depends_on_start(signal)
        self.over_time.append(body.loop)
        if not self._takes_every_column(timing):
            self.incomplete.append(body.loop)
        _LoopOverTime(self._calls, body, timing).stream()

    def _takes_every_column(self, timing: Signal) -> bool:
        """Whether the columns of one window follow those of the last with no gap."""
        length, hop = self._calls.length, self._calls.hop
        has_all = timing.length * hop == length * timing.width
        return has_all and timing.lag == 0 and length % hop == 0

    def _stream_along_other_axis(self, body: LoopBody) -> None:
        """Stream a loop for which time is part of the batch."""
        calls, builder = self._calls, self._builder
        builder.is_in_loop = True
        for node in body.nodes:
            builder.node = node
            if node.target not in dag.MARKERS:
                calls.stream(node)
            elif node.target in dag.BOUNDS and dag.source_of(node) in self._signals:
                self._stream_marker(node)
        # Finishing one state may narrow another.
        while calls.untimed.unfinished_state:
            self._finish_state(calls.untimed.unfinished_state.pop())
        builder.is_in_loop = False

    def _stream_marker(self, marker: Node) -> None:
        """Add the marker again, on one call's columns."""
        source = self._signals[dag.source_of(marker)]
        signal = replace(source, whole=example(marker))
        shape = signal.shape(signal.width)
        arguments: list[Any] = [source.chunk, dag.loop_of(marker)]
        if marker.target in (dag.sample, dag.stacked):
            arguments.append(stride_along(shape, _loop_axis(marker)))
        if marker.target is dag.stacked:
            arguments.append(shape)
        chunk = self._builder.add(marker.target, *arguments)
        self._signals[marker] = replace(signal, chunk=chunk)
        if marker.target is dag.carry:
            self._calls.untimed.unfinished_state.append(
                NarrowedState(marker, chunk, source.stride, source)
            )

    def _finish_state(self, state: NarrowedState) -> None:
        """Add the ``update`` of narrowed state, whose timing a step must not change."""
        self._builder.node = state.old
        value, timing = dag.next_value(state.old), state.timing
        if signal := self._signals.get(value):
            layout = signal.stride, signal.width, signal.lag
            if layout != (state.stride, timing.width, timing.lag):
                blame(state.old)
        columns = self._calls.columns_of(value, state.stride, timing)
        self._builder.add(dag.update, state.new, columns)


class _LoopOverTime:
    """Moves a body to a loop over one call's columns, and keeps its state."""

    def __init__(self, calls: CallStreamer, body: LoopBody, timing: Signal) -> None:
        self._calls, self._builder = calls, calls.builder
        self._body, self._timing = body, timing
        self._loop = StepLoop(timing.width, body.loop.origin)

    def stream(self) -> None:
        for sample in self._body.marked(dag.sample):
            self._replace_sample(sample)
        self._keep_state()
        for window in self._body.marked(dag.stacked):
            self._stream_window(window)
        for last in self._body.marked(dag.last):
            self._replace_last(last)

    def _mark(self, marker: Any, value: Node, *args: Any) -> Node:
        """Add a marker of the new loop. A loop of one step is only its body."""
        if self._loop.length == 1:
            return value
        return self._builder.add(marker, value, self._loop, *args)

    def _replace_sample(self, sample: Node) -> None:
        self._builder.node = sample
        stride = dag.stride_of(sample)
        chunk = self._calls.columns_of(dag.window_of(sample), stride, self._timing)
        sample.replace_all_uses_with(self._mark(dag.sample, chunk, stride))

    def _keep_state(self) -> None:
        """Make each state start a call where it ended the last."""
        builder = self._builder
        is_valid = None
        if self._timing.lag:
            is_valid = self._mark(dag.sample, builder.is_valid(self._timing), 1)

        # One state's next value may be another state, so all are replaced first.
        replaced = []
        for old in self._body.marked(dag.carry):
            builder.node = old
            old_update = dag.update_of(old)
            kept, start = self._add_kept_state(old)
            state = self._mark(dag.carry, start)
            old.replace_all_uses_with(state)
            replaced.append((old, old_update, kept, state))

        for old, old_update, kept, state in replaced:
            builder.node = old
            _, value = old_update.args
            old.graph.erase_node(old_update)
            if is_valid:  # During the warm-up, the state stays as it is.
                value = dag.reshaped_as(
                    old, builder.add(aten.where.self, is_valid, value, state)
                )
            if self._loop.length > 1:
                builder.add(dag.update, state, value)
            builder.add(dag.update, kept, self._mark(dag.last, value))

    def _add_kept_state(self, state: Node) -> tuple[Node, Node]:
        """What holds a loop's state between calls, and what a call starts with."""
        builder, initial = self._builder, dag.initial_value(state)
        name = f"state of {dag.layer_of(state)}"
        if initial not in self._calls.varying:
            kept = builder.kept_state(initial, name)
            return kept, kept
        kept = builder.kept_state(
            builder.constant(torch.zeros_like(example(state))), name
        )
        start = builder.add(aten.where.self, builder.started, kept, initial)
        return kept, dag.reshaped_as(state, start)

    def _stream_window(self, window: Node) -> None:
        self._builder.node = window
        stride = dag.stride_of(window)
        shape = self._timing.chunk_shape_of(window, stride)
        chunk = self._mark(dag.stacked, dag.step_value(window), stride, shape)
        self._calls.signals[window] = self._timing.timing_for(window, stride, chunk)

    def _replace_last(self, last: Node) -> None:
        """Treat it as the last column of a signal of every step's value."""
        self._builder.node = last
        timing, shape = self._timing, shape_of(last)
        step = self._builder.view(dag.step_value(last), [1, *shape])
        chunk = self._mark(dag.stacked, step, dag.size_of(last), [timing.width, *shape])
        whole = example(last).expand(timing.length, *shape)
        signal = replace(timing, chunk=chunk, whole=whole, axis=0)
        self._calls.make_final(last, signal, timing.length - 1)


def _loop_axis(marker: Node) -> int:
    """The axis of its window along which a ``sample`` or a ``stacked`` steps."""
    shape = shape_of(dag.window_of(marker))
    return time_axis_of(shape, dag.stride_of(marker), dag.loop_of(marker).length)
