"""How the calls of a streamed model make up one call of the original."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optrail._compiler.frontend import dag


class Columns(NamedTuple):
    """An output that runs along time, of which a call gives ``width`` columns."""

    shape: Sequence[int]
    axis: int
    width: int
    #: The columns of the example's window that saw no padding after its end.
    known: int

    def part(self, whole: Tensor, number: int, more_hops: int) -> Tensor | None:
        stride = math.prod(self.shape[self.axis + 1 :])
        outer = math.prod(self.shape) // (stride * self.width)
        columns, start = whole.reshape(outer, -1, stride), number * self.width
        known = min(self.known + more_hops * self.width, columns.shape[1])
        if not 0 <= start <= known - self.width:
            return None
        return columns[:, start : start + self.width].reshape(self.shape)


class Stream(NamedTuple):
    #: The samples in the example's window.
    length: int
    #: The samples that one call takes.
    hop: int
    #: The call, counted from 0, that gives the original's first output.
    delay: int
    #: The calls that the example's window takes.
    count_of_calls: int
    #: Time's axis in each input, or None for one that every call takes whole.
    input_axes: Sequence[int | None]
    #: For an output that is the result for all samples so far, the call in which it
    #: is that for the example's window.
    outputs: Sequence[Columns | int]
    #: The inputs that only give the first state.
    starters: Sequence[str]

    def calls(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[tuple[list[Tensor], list[Any]]]:
        """A window of any length as streamed calls.

        None is an output that the original does not give.
        """
        length = inputs[0].shape[self.input_axes[0] or 0]
        more, odd = divmod(length - self.length, self.hop)

        def given(x: Tensor, axis: int | None, call: int) -> Tensor:
            if axis is None:
                return x
            part = x[(slice(None),) * axis + (slice(call * self.hop, None),)]
            part = part.narrow(axis, 0, min(self.hop, part.shape[axis]))
            lacking = dag.scaled(x.shape, axis, self.hop - part.shape[axis])
            return torch.cat([part, x.new_zeros(lacking)], axis)

        def wanted(y: Tensor, port: Columns | int, call: int) -> Tensor | None:
            if isinstance(port, Columns):
                return port.part(y, call - self.delay, more)
            return y if call == port + more and not odd else None

        def one(call: int) -> tuple[list[Tensor], list[Any]]:
            xs = map(given, inputs, self.input_axes, repeat(call))
            return list(xs), list(map(wanted, outputs, self.outputs, repeat(call)))

        return list(map(one, range(self.count_of_calls + more)))
