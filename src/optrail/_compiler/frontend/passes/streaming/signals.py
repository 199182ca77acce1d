"""Values that run along time.

A position along time is a *column*. Call ``c`` has the columns from ``c * width - lag``
on. So a layer that looks ahead adds to the lag, and padding on the left takes from it.
Columns with a negative number mean nothing, and must never reach any state that lasts.
With a negative lag, the first columns are in no call: they come from padding alone,
so the window's example has them, and they are what a history starts with.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.streaming.crops import Crop
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.time_layout import stride_along, time_axis_of, with_size
from optrail._graph.stages import Origin


class HopTooShort(Exception):
    """A call must take ``factor`` times as many samples."""

    def __init__(self, factor: int) -> None:
        super().__init__(factor)
        self.factor = factor


@dataclass(frozen=True)
class Signal:
    """The streamed form of one node of the window's graph."""

    #: The node that holds the columns of one call.
    chunk: Node
    #: An example of the whole window.
    whole: Tensor
    #: Time comes last in its axis, after anything that is merged with it.
    axis: int
    #: The columns in the whole window, and in one call.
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
        """The elements between two columns."""
        return stride_along(self.whole.shape, self.axis)

    @property
    def axis_from_end(self) -> int:
        """Time's axis, where -1 is the last."""
        return self.axis - self.whole.dim()

    def shape(self, columns: int) -> list[int]:
        """The shape of a tensor that holds so many columns."""
        merged = self.whole.shape[self.axis] // self.length
        return with_size(self.whole.shape, self.axis, merged * columns)

    def chunk_shape_of(self, node: Node, stride: int) -> list[int]:
        """The shape of one call's columns of a node that has this signal's timing."""
        return self.timing_for(node, stride, self.chunk).shape(self.width)

    def timing_for(self, node: Node, stride: int, chunk: Node) -> "Signal":
        """The signal of a node that has this one's timing, with time at ``stride``."""
        axis = time_axis_of(dag.shape_of(node), stride, self.length)
        return replace(self, chunk=chunk, whole=dag.example(node), axis=axis)

    def result_of(self, node: Node, **changes: Any) -> "Signal":
        """The signal of a call that works along this one, and so has another length."""
        length = dag.shape_of(node)[changes.get("axis", self.axis)]
        if length < 2:
            refuse(
                dag.origin(node),
                "spans the whole of the example's window",
                "If it should slide along time, give a longer example.",
            )
        result = replace(
            self, whole=dag.example(node), length=length, edge=(), **changes
        )
        return replace(result, known=min(result.known, length))


def least_known(signals: Iterable[Signal]) -> Signal:
    """The signal that the padding after the window's end reaches first."""
    return min(signals, key=lambda signal: signal.known)


def divided_width(width: int, step: int) -> int:
    """The columns of a call after keeping one in ``step``, which must come out even."""
    if width % step:
        raise HopTooShort(step // math.gcd(width, step))
    return width // step
