"""How the calls of a streamed model make up one call of the original."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from optrail._compiler.frontend.time_layout import stride_along, with_size


class Columns(NamedTuple):
    """An output that runs along time, of which a call gives ``width`` columns."""

    #: The shape of what one call gives, and time's axis in it.
    shape: Sequence[int]
    axis: int
    width: int
    #: The columns of the example's window that saw no padding after its end.
    known: int

    def part(self, whole: Tensor, number: int, extra_hops: int) -> Tensor | None:
        """Part ``number`` of the original's output, or None if a stream's differs.

        ``whole`` is the output for a window ``extra_hops`` longer than the example.
        """
        stride = stride_along(self.shape, self.axis)
        rows = math.prod(self.shape) // (stride * self.width)
        columns = whole.reshape(rows, -1, stride)
        known = min(self.known + extra_hops * self.width, columns.shape[1])
        start = number * self.width
        if start < 0 or start + self.width > known:
            return None
        return columns[:, start : start + self.width].reshape(self.shape)


class Stream(NamedTuple):
    """What each call of a streamed model takes and gives."""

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
        """The inputs and outputs of each call, from the original's for any window.

        None is an output that the original does not give.
        """
        length = inputs[0].shape[self.input_axes[0] or 0]
        extra_hops, odd_samples = divmod(length - self.length, self.hop)

        def expected(whole: Tensor, port: Columns | int, call: int) -> Tensor | None:
            if isinstance(port, Columns):
                return port.part(whole, call - self.delay, extra_hops)
            is_due = call == port + extra_hops and not odd_samples
            return whole if is_due else None

        count = self.count_of_calls + extra_hops
        hops = [
            [x] * count if axis is None else self._hops_of(x, axis, count)
            for x, axis in zip(inputs, self.input_axes, strict=True)
        ]
        calls = []
        for call in range(count):
            xs = [each[call] for each in hops]
            ys = [
                expected(y, port, call)
                for y, port in zip(outputs, self.outputs, strict=True)
            ]
            calls.append((xs, ys))
        return calls

    def _hops_of(self, window: Tensor, axis: int, count: int) -> Sequence[Tensor]:
        """The samples of each of so many calls, with zeros past the window's end."""
        missing = max(count * self.hop - window.shape[axis], 0)
        zeros = window.new_zeros(with_size(window.shape, axis, missing))
        hops = torch.cat([window, zeros], axis).split(self.hop, axis)
        return [hop.contiguous() for hop in hops[:count]]
