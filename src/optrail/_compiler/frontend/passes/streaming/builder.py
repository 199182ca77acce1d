"""Adding a stream's calls, and the state that lets a call see a signal's past."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.fx import Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example, shape_of
from optrail._compiler.frontend.passes.streaming.crops import Crop
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.passes.streaming.signals import Signal, divided_width
from optrail._compiler.frontend.time_layout import with_size
from optrail._graph.stages import Origin

#: A history this many times as long as what is read of it is a ring, never shifted.
_RING_RATIO = 4


class WindowPlan(NamedTuple):
    """What a window that slides along a signal needs, and gives."""

    #: The columns from before the call. If negative, the call's first are not read.
    history: int
    #: The lag of its result.
    lag: int


def plan_window(
    signal: Signal, span: int, step: int, least_lag: int | None = None
) -> WindowPlan:
    """Plan a window of ``span`` columns that moves by ``step``."""
    width = divided_width(signal.width, step)
    lag = ceiling(span - step + signal.lag, step)
    if signal.edge:
        lag = max(lag, _edge_call(signal) * width)
    if least_lag is not None:
        lag = max(lag, least_lag)
    return WindowPlan(history=lag * step - signal.lag, lag=lag)


def _edge_call(signal: Signal) -> int:
    """The call that brings the last column that the signal's edge is copied from."""
    return (max(signal.edge) + signal.lag) // signal.width


def _initial_history(signal: Signal, count: int) -> Tensor:
    """The columns before the first call, in three axes with time in the middle."""
    whole = signal.whole.reshape(-1, signal.length, signal.stride)
    padding_count = 0 if signal.edge else max(-signal.lag, 0)
    zeros = whole.new_zeros(len(whole), count, signal.stride)
    columns = torch.cat([zeros, whole[:, :padding_count]], 1)
    return columns[:, columns.shape[1] - count :]


class StreamBuilder:
    """Adds new nodes beside ``node``, and notes what the stream comes to rely on."""

    def __init__(self, node: Node) -> None:
        #: The node that is being streamed. New nodes get its layer, and so do refusals.
        self.node = node
        #: In a loop along another axis, a call has no past of its own to keep.
        self.is_in_loop = False
        #: The layers that keep a history.
        self.layers_with_history: list[Origin] = []
        #: The crops whose start shows in the results, for `check_crops`.
        self.crops: list[Crop] = []

    def depends_on_start(self, signal: Signal) -> None:
        """Note that the results would change if the signal started elsewhere."""
        self.crops += signal.crops

    def refuse(self, reason: str) -> NoReturn:
        refuse(dag.origin(self.node), reason)

    def add(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        return dag.add_beside(self.node, target, *args, **kwargs)

    def constant(self, value: Tensor, name: str = "") -> Node:
        return dag.constant_beside(self.node, value, name)

    def view(self, source: Node, shape: Sequence[int]) -> Node:
        return self.add(aten.view.default, source, list(shape))

    def slice(
        self, source: Node, axis: int, start: int, end: int | None = None
    ) -> Node:
        end = shape_of(source)[axis] if end is None else end
        return self.add(aten.slice.Tensor, source, axis, start, end)

    def cat(self, axis: int, *parts: Node) -> Node:
        return self.add(aten.cat.default, list(parts), axis)

    def kept_state(self, initial: Node, name: str) -> Node:
        """Add state between calls. The caller adds its ``update``."""
        return dag.named(self.add(dag.carry, initial, None), name)

    def history(self, initial: Tensor, kind: str = "history") -> Node:
        """Add kept state for a signal's past. The caller adds its ``update``."""
        if self.is_in_loop:
            self.refuse("reads along time inside a loop over another axis")
        self.layers_with_history.append(dag.origin(self.node))
        name = f"{kind} of {dag.layer_of(self.node)}"
        history = self.kept_state(self.constant(initial), name)
        history.meta["is_history"] = True
        return history

    @cached_property
    def started(self) -> Node:
        """A flag that is false in the first call after a reset only."""
        return dag.add_started_flag(self.add, "whether the stream has started")

    @cached_property
    def _call_number(self) -> Node:
        """The number of this call. As a float it never wraps, but stops at 2 ** 24."""
        count = self.kept_state(self.constant(torch.zeros(1)), "count of calls")
        self.add(dag.update, count, self.add(aten.add.Tensor, count, 1))
        return count

    @cached_property
    def _exact_call_number(self) -> Node:
        """The same as an int64, which is slower, but never stops."""
        zero = self.constant(torch.zeros(1, dtype=torch.int64))
        count = self.kept_state(zero, "count of time steps")
        self.add(dag.update, count, self.add(aten.add.Tensor, count, 1))
        return count

    def call_number_up_to(self, last: int) -> Node:
        """The number of this call as an index, which stays at ``last``."""
        number = self.add(aten.clamp.default, self._call_number, None, last)
        return self.add(aten._to_copy.default, number, dtype=torch.int32)

    def column_numbers(self, signal: Signal) -> Node:
        """The number of each column of the call. During the warm-up that is 0."""
        passed = self.add(aten.mul.Tensor, self._exact_call_number, signal.width)
        in_first_call = self.constant(torch.arange(signal.width) - signal.lag)
        numbers = self.add(aten.add.Tensor, passed, in_first_call)
        return self.add(aten.clamp.default, numbers, 0) if signal.lag > 0 else numbers

    def is_valid(self, signal: Signal) -> Node:
        """For each column of the call, whether it is past the warm-up."""
        calls = [
            ceiling(signal.lag - column, signal.width) for column in range(signal.width)
        ]
        first_valid_calls = self.constant(torch.tensor(calls, dtype=torch.float32))
        return self.add(aten.ge.Tensor, self._call_number, first_valid_calls)

    def filled(self, signal: Signal, fill: Tensor) -> Node:
        """The chunk, with ``fill`` in the columns before the first."""
        if signal.lag <= 0:
            return signal.chunk
        is_valid = self.view(self.is_valid(signal), [signal.width, 1])
        columns = self.view(signal.chunk, [-1, signal.width, signal.stride])
        if fill.dim():
            fill = fill.reshape(-1, 1, signal.stride)
        columns = self.add(aten.where.self, is_valid, columns, self.constant(fill))
        return self.view(columns, shape_of(signal.chunk))

    def with_history(self, signal: Signal, count: int) -> Node:
        """The chunk, after the ``count`` columns that came before it.

        A negative count drops the chunk's first columns.
        """
        columns = self.view(signal.chunk, [-1, signal.width, signal.stride])
        history = self.history(_initial_history(signal, count)) if count > 0 else None
        if history:
            columns = self.cat(1, history, columns)
        if signal.edge:
            columns = self._with_edge(signal, columns, max(count, 0))
        if history:
            self._update_afterwards(history, self.slice(columns, 1, signal.width))
        columns = self.slice(columns, 1, max(-count, 0))
        return self.view(columns, signal.shape(count + signal.width))

    def _update_afterwards(self, history: Node, newer: Node) -> None:
        """Renew a history only after the layer, which can then read it in place."""
        update = self.add(dag.update, history, newer)
        if self.node.op != "output":
            self.node.append(newer)  # Moves it behind the node.
            newer.append(update)

    def _with_edge(self, signal: Signal, columns: Node, history_count: int) -> Node:
        """Copy the edge, in the one call that brings the last of its sources."""
        call = _edge_call(signal)
        # Where the signal's column 0 lies among `columns` in that call.
        start = history_count + signal.lag - call * signal.width
        table = torch.arange(history_count + signal.width)
        for column, source in enumerate(signal.edge):
            if start + column >= 0:
                table[start + column] = start + source
        copied = self.add(aten.index.Tensor, columns, [None, self.constant(table)])
        is_due = self.add(aten.eq.Scalar, self._call_number, call)
        return self.add(aten.where.self, is_due, copied, columns)

    def from_ring(
        self, signal: Signal, count: int, places: Sequence[int]
    ) -> Node | None:
        """These columns of ``with_history`` from a ring, or None if a shift will do."""
        if signal.edge or count < _RING_RATIO * len(places):
            return None
        width, size = signal.width, count + signal.width
        ring = self.history(_initial_history(signal, size))
        # First come the places of the oldest columns, which the chunk replaces, and
        # then those to read. After each call, every place moves on.
        first_places = [*range(width), *((place + width) % size for place in places)]
        ring_places = self.kept_state(
            self.constant(torch.tensor(first_places, dtype=torch.int32)),
            f"places in the {dag.name_of(ring)}",
        )
        ring_places.meta["is_history"] = True

        chunk = self.view(signal.chunk, [-1, width, signal.stride])
        to_write = self.slice(ring_places, 0, 0, width)
        new_ring = self.add(aten.index_put.default, ring, [None, to_write], chunk)
        self.add(dag.update, ring, new_ring)
        to_read = self.slice(ring_places, 0, width)
        columns = self.add(aten.index_select.default, new_ring, 1, to_read)
        moved = self.add(aten.add.Tensor, ring_places, width)
        self.add(dag.update, ring_places, self.add(aten.fmod.Scalar, moved, size))
        return self.view(columns, signal.shape(len(places)))

    def delayed(self, signal: Signal, least_lag: int | None = None) -> Signal:
        """The same signal, with its edge in place and at least this lag."""
        plan = plan_window(signal, span=1, step=1, least_lag=least_lag)
        if not plan.history and not signal.edge:
            return signal
        chunk = self.from_ring(signal, plan.history, range(signal.width))
        if chunk is None:
            columns = self.with_history(signal, plan.history)
            columns = self.view(
                columns, [-1, plan.history + signal.width, signal.stride]
            )
            oldest = self.slice(columns, 1, 0, signal.width)
            chunk = self.view(oldest, signal.shape(signal.width))
        return replace(signal, chunk=chunk, lag=plan.lag, edge=())

    def aligned(
        self, signals: Sequence[Signal], least_lag: int | None = None
    ) -> list[Signal]:
        """The signals, each delayed by as many calls as the latest of them."""
        signals = [self.delayed(signal, least_lag) for signal in signals]

        def latest_lag(width: int) -> int:
            return max(ceiling(other.lag * width, other.width) for other in signals)

        return [self.delayed(signal, latest_lag(signal.width)) for signal in signals]

    def overlapped(
        self, columns: Node, axis: int, width: int, earlier: Tensor | None
    ) -> Node:
        """Overlap-add: give the first ``width`` columns, and keep the rest to add.

        The end of ``earlier`` is what there is to add in the first call.
        """
        extra = shape_of(columns)[axis] - width
        if not extra:
            return columns
        zeros = example(columns).new_zeros(
            with_size(shape_of(columns), axis, abs(extra))
        )
        if extra < 0:  # The frames leave gaps.
            return self.cat(axis, columns, self.constant(zeros))
        initial = zeros if earlier is None else earlier.narrow(axis, -extra, extra)
        unfinished = self.history(initial)
        sums = self.add(
            aten.add.Tensor, self.slice(columns, axis, 0, extra), unfinished
        )
        columns = self.cat(axis, sums, self.slice(columns, axis, extra))
        self.add(dag.update, unfinished, self.slice(columns, axis, width))
        return self.slice(columns, axis, 0, width)
