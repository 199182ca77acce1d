"""Values that run along time, and the state that lets a call see their past.

A position along time is a *column*. Call ``c`` has the columns from ``c * width - lag``
on. So a layer that looks ahead adds to the lag, and padding on the left takes from it.
Columns with a negative number mean nothing, and must never reach any state that lasts.
With a negative lag, the first columns are in no call: they come from padding alone,
so the window's example has them, and they are what a history starts with.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx import Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example, shape_of
from optrail._compiler.frontend.passes.streaming.crops import Crop
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._graph.stages import Origin

#: A history this many times as long as what is read of it is a ring, never shifted.
_SPARSE = 4


class LongerHop(Exception):
    """A call must take ``args[0]`` times as many samples."""


@dataclass(frozen=True)
class Signal:
    #: The columns of one call.
    chunk: Node
    #: An example of the whole window.
    whole: Tensor
    #: Time comes last in its axis, after anything that is merged with it.
    axis: int
    length: int
    width: int
    lag: int
    #: The columns that saw no padding after the window's end, and who padded it.
    known: int
    padder: Origin | None = None
    #: The first columns are still to be copied from these, as a reflection's are.
    edge: Sequence[int] = ()
    #: The calls that dropped columns before its first.
    crops: tuple[Crop, ...] = ()

    @property
    def stride(self) -> int:
        return math.prod(self.whole.shape[self.axis + 1 :])

    def shape(self, columns: int) -> list[int]:
        merged = self.whole.shape[self.axis] // self.length
        return dag.scaled(self.whole.shape, self.axis, merged * columns)


def divided(width: int, by: int) -> int:
    if width % by:
        raise LongerHop(by // math.gcd(width, by))
    return width // by


class Builder:
    """Adds the calls and the state of a stream beside the node ``at``."""

    def __init__(self, at: Node) -> None:
        self.at = at
        #: The layers that keep a history.
        self.keepers: list[Origin] = []
        #: In a loop along another axis, a call has no past of its own to keep.
        self.is_in_loop = False
        #: The crops whose start shows in the results, for `check_crops`.
        self.crops: list[Crop] = []

    def depends_on_start(self, signal: Signal) -> None:
        """Note that the results would change if the signal started elsewhere."""
        self.crops += signal.crops

    def refuse(self, reason: str) -> NoReturn:
        refuse(dag.origin(self.at), reason)

    def add(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        return dag.beside(self.at, target, *args, **kwargs)

    def constant(self, value: Tensor, name: str = "") -> Node:
        return dag.constant_beside(self.at, value, name)

    def view(self, node: Node, shape: Sequence[int]) -> Node:
        return self.add(aten.view.default, node, list(shape))

    def part(self, node: Node, axis: int, start: int, end: int | None = None) -> Node:
        end = shape_of(node)[axis] if end is None else end
        return self.add(aten.slice.Tensor, node, axis, start, end)

    def state(self, first: Node, name: str) -> Node:
        return dag.named(self.add(dag.carry, first, None), name)

    def history(self, first: Tensor) -> Node:
        if self.is_in_loop:
            self.refuse("reads along time inside a loop over another axis")
        self.keepers.append(dag.origin(self.at))
        node = self.state(self.constant(first), f"history of {dag.layer_of(self.at)}")
        node.meta["is_history"] = True
        return node

    @cached_property
    def started(self) -> Node:
        return dag.started(self.add, "whether the stream has started")

    @cached_property
    def clock(self) -> Node:
        """The number of this call. As a float it never wraps, but stops at 2 ** 24."""
        count = self.state(self.constant(torch.zeros(1)), "count of calls")
        self.add(dag.update, count, self.add(aten.add.Tensor, count, 1))
        return count

    def cat(self, axis: int, *parts: Node) -> Node:
        return self.add(aten.cat.default, list(parts), axis)

    def is_valid(self, signal: Signal) -> Node:
        """For each column of the call, whether it is past the warm-up."""
        calls = [ceiling(signal.lag - it, signal.width) for it in range(signal.width)]
        firsts = self.constant(torch.tensor(calls, dtype=torch.float32))
        return self.add(aten.ge.Tensor, self.clock, firsts)

    def filled(self, signal: Signal, fill: Tensor) -> Node:
        """The chunk, with ``fill`` in the columns before the first."""
        if signal.lag <= 0:
            return signal.chunk
        shape = [signal.width] + [1] * (signal.whole.dim() - signal.axis - 1)
        valid = self.view(self.is_valid(signal), shape)
        return self.add(aten.where.self, valid, signal.chunk, self.constant(fill))

    def window(
        self, signal: Signal, span: int, step: int, least: int | None = None
    ) -> tuple[int, int]:
        """The columns of history that a sliding window needs, and its result's lag."""
        width = divided(signal.width, step)
        lag = ceiling(span - step + signal.lag, step)
        if signal.edge:
            lag = max(lag, self._edge_call(signal) * width)
        lag = lag if least is None else max(lag, least)
        return lag * step - signal.lag, lag

    def _edge_call(self, signal: Signal) -> int:
        return (max(signal.edge) + signal.lag) // signal.width

    def _past(self, signal: Signal, count: int) -> Tensor:
        """The columns before the first call, in three axes with time in the middle."""
        whole = signal.whole.reshape(-1, signal.length, signal.stride)
        past = whole.new_zeros(len(whole), count, signal.stride)
        head = whole[:, : 0 if signal.edge else max(-signal.lag, 0)]
        both = torch.cat([past, head], 1)
        return both[:, both.shape[1] - count :]

    def recent(self, signal: Signal, count: int) -> Node:
        """The chunk, after the ``count`` columns that came before it."""
        width = signal.width
        columns = self.view(signal.chunk, [-1, width, signal.stride])
        if count > 0:
            past = self.history(self._past(signal, count))
            columns = self.cat(1, past, columns)
        if signal.edge:
            columns = self._with_edge(signal, columns, max(count, 0))
        if count > 0:
            self.add(dag.update, past, self.part(columns, 1, width))
        columns = self.part(columns, 1, max(-count, 0))
        return self.view(columns, signal.shape(count + width))

    def _with_edge(self, signal: Signal, columns: Node, count: int) -> Node:
        """Copy the edge, in the one call that brings the last of its sources."""
        call = self._edge_call(signal)
        zero = count + signal.lag - call * signal.width
        table = torch.arange(count + signal.width)
        for column, source in enumerate(signal.edge):
            if zero + column >= 0:
                table[zero + column] = zero + source
        copied = self.add(aten.index.Tensor, columns, [None, self.constant(table)])
        is_due = self.add(aten.eq.Scalar, self.clock, call)
        return self.add(aten.where.self, is_due, copied, columns)

    def taps(self, signal: Signal, count: int, places: Sequence[int]) -> Node | None:
        """These columns of ``recent``, from a ring. None if a shift is as cheap."""
        width, size = signal.width, count + signal.width
        if signal.edge or count < _SPARSE * len(places):
            return None
        ring = self.history(self._past(signal, size))
        # The chunk replaces the oldest columns, and then every place moves on.
        first = [*range(width), *((place + width) % size for place in places)]
        name = f"places in the {ring.meta['name']}"
        now = self.state(self.constant(torch.tensor(first, dtype=torch.int32)), name)
        now.meta["is_history"] = True
        chunk = self.view(signal.chunk, [-1, width, signal.stride])
        oldest = self.part(now, 0, 0, width)
        new = self.add(aten.index_put.default, ring, [None, oldest], chunk)
        self.add(dag.update, ring, new)
        columns = self.add(aten.index_select.default, new, 1, self.part(now, 0, width))
        moved = self.add(aten.add.Tensor, now, width)
        self.add(dag.update, now, self.add(aten.fmod.Scalar, moved, size))
        return self.view(columns, signal.shape(len(places)))

    def delayed(self, signal: Signal, least: int | None = None) -> Signal:
        """The same signal, with its edge in place and a lag of ``least`` or more."""
        count, lag = self.window(signal, 1, 1, least)
        if not count and not signal.edge:
            return signal
        chunk = self.taps(signal, count, range(signal.width))
        if chunk is None:
            columns = self.recent(signal, count)
            columns = self.view(columns, [-1, count + signal.width, signal.stride])
            first = self.part(columns, 1, 0, signal.width)
            chunk = self.view(first, signal.shape(signal.width))
        return replace(signal, chunk=chunk, lag=lag, edge=())

    def aligned(
        self, signals: Sequence[Signal], least: int | None = None
    ) -> list[Signal]:
        """Each delayed to the latest of them."""
        signals = [self.delayed(signal, least) for signal in signals]
        return [
            self.delayed(it, max(ceiling(s.lag * it.width, s.width) for s in signals))
            for it in signals
        ]

    def overlapped(self, columns: Node, axis: int, width: int) -> Node:
        """Overlap-add: the first ``width`` columns are done, and the rest are kept."""
        extra = shape_of(columns)[axis] - width
        if not extra:
            return columns
        shape = dag.scaled(shape_of(columns), axis, abs(extra))
        zeros = example(columns).new_zeros(shape)
        if extra < 0:
            return self.cat(axis, columns, self.constant(zeros))
        tail = self.history(zeros)
        sums = self.add(aten.add.Tensor, self.part(columns, axis, 0, extra), tail)
        columns = self.cat(axis, sums, self.part(columns, axis, extra))
        self.add(dag.update, tail, self.part(columns, axis, width))
        return self.part(columns, axis, 0, width)
