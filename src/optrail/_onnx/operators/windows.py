"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optrail._onnx.calls import NodeCall, UnsupportedNode
from optrail._onnx.operators.registry import converts
from optrail._onnx.operators.shapes import constant_padded

#: By the number of axes that the window moves along.
_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}
_MAX_POOLS = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_AVERAGE_POOLS = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


class _Window(NamedTuple):
    """Each field has a number for every axis that the window moves along."""

    sizes: list[int]
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @property
    def rank(self) -> int:
        return len(self.kernel)

    def reach(self, axis: int) -> int:
        """How many places lie from the first tap to the last."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def padded_by(self, totals: Sequence[int], more_after: bool) -> "_Window":
        """With each total split in two. An odd one's extra place goes to one side."""
        smaller = [total // 2 for total in totals]
        larger = [total - total // 2 for total in totals]
        if more_after:
            return self._replace(before=smaller, after=larger)
        return self._replace(before=larger, after=smaller)


def _as_written(call: NodeCall, kernel: Sequence[int]) -> _Window:
    rank = len(kernel)
    if rank not in _CONVOLUTIONS:
        raise UnsupportedNode(f"it works along {rank} axes")
    pads = call.attribute("pads") or [0] * 2 * rank
    return _Window(
        [int(size) for size in call.value(0).shape[2:]],
        [int(size) for size in kernel],
        call.attribute("strides") or [1] * rank,
        call.attribute("dilations") or [1] * rank,
        pads[:rank],
        pads[rank:],
    )


def _window(call: NodeCall, kernel: Sequence[int]) -> _Window:
    """With the padding that ``auto_pad`` asks for."""
    window, rule = _as_written(call, kernel), call.attribute("auto_pad")
    if not rule.startswith("SAME"):
        return window
    totals = []
    for axis, (size, stride) in enumerate(
        zip(window.sizes, window.strides, strict=True)
    ):
        last_start = (math.ceil(size / stride) - 1) * stride
        totals.append(max(last_start + window.reach(axis) - size, 0))
    return window.padded_by(totals, more_after=rule == "SAME_UPPER")


@converts("Conv")
def convolution(call: NodeCall) -> Tensor:
    call.ignore("kernel_shape")  # The weights have it too.
    x, weight, bias = call.tensor(0), call.tensor(1), call.tensor(2)
    window = _window(call, weight.shape[2:])
    padding = window.before
    if window.before != window.after:
        x, padding = constant_padded(x, window.before, window.after), [0] * window.rank
    settings = window.strides, padding, window.dilations, call.attribute("group")
    return _CONVOLUTIONS[window.rank](x, weight, bias, *settings)


@converts("ConvTranspose")
def transposed_convolution(call: NodeCall) -> Tensor:
    call.ignore("kernel_shape")
    x, weight, bias = call.tensor(0), call.tensor(1), call.tensor(2)
    window, rule = _as_written(call, weight.shape[2:]), call.attribute("auto_pad")
    axes, groups = range(window.rank), call.attribute("group")
    extra = call.attribute("output_padding") or [0] * window.rank
    wanted = call.attribute("output_shape")
    if not wanted and rule.startswith("SAME"):
        wanted = [window.sizes[axis] * window.strides[axis] for axis in axes]
    if wanted:
        totals = []
        for axis, length in zip(axes, wanted[-window.rank :], strict=True):
            last_start = (window.sizes[axis] - 1) * window.strides[axis]
            totals.append(last_start + window.reach(axis) + extra[axis] - length)
        # An output that is longer than the taps reach grows at its end.
        extra = [extra[axis] + max(-totals[axis], 0) for axis in axes]
        totals = [max(total, 0) for total in totals]
        window = window.padded_by(totals, more_after=rule == "SAME_UPPER")
    # Here padding cuts the output, and PyTorch cuts both ends alike.
    both = list(map(min, window.before, window.after))
    settings = window.strides, both, extra, groups, window.dilations
    y = _TRANSPOSED[window.rank](x, weight, bias, *settings)
    for axis in axes:
        start, end = window.before[axis] - both[axis], window.after[axis] - both[axis]
        if start or end:
            y = y.narrow(2 + axis, start, y.shape[2 + axis] - start - end)
    return y


def _pytorch_can_pad(window: _Window) -> bool:
    pairs = zip(window.before, window.kernel, strict=True)
    return window.before == window.after and all(2 * pad <= size for pad, size in pairs)


def _overhang(window: _Window, rounds_up: bool) -> list[int]:
    """For each axis, how far past the padding the last window of ``ceil_mode`` ends."""
    amounts = []
    for axis, stride in enumerate(window.strides):
        data_end = window.before[axis] + window.sizes[axis]
        room = data_end + window.after[axis] - window.reach(axis)
        last_start = math.ceil(room / stride) * stride
        is_taken = rounds_up and last_start < data_end
        amounts.append(last_start - room if is_taken else 0)
    return amounts


@converts("MaxPool")
def max_pool(call: NodeCall) -> Tensor:
    call.ignore("storage_order")  # Of the indices, which are refused.
    x, window = call.tensor(0), _window(call, call.attribute("kernel_shape"))
    pool, rounds_up = _MAX_POOLS[window.rank], bool(call.attribute("ceil_mode"))
    if not x.is_floating_point():
        raise UnsupportedNode("it pools integers")
    kernel, strides, dilations = window.kernel, window.strides, window.dilations
    if _pytorch_can_pad(window):
        return pool(x, kernel, strides, window.before, dilations, rounds_up)
    after = np.add(window.after, _overhang(window, rounds_up)).tolist()
    x = constant_padded(x, window.before, after, -math.inf)
    return pool(x, kernel, strides, 0, dilations)


@converts("AveragePool")
def average_pool(call: NodeCall) -> Tensor:
    x, window = call.tensor(0), _window(call, call.attribute("kernel_shape"))
    pool, rounds_up = _AVERAGE_POOLS[window.rank], bool(call.attribute("ceil_mode"))
    counts_padding = bool(call.attribute("count_include_pad"))
    if max(window.dilations) > 1:
        raise UnsupportedNode(f"it has dilations={window.dilations}")
    if _pytorch_can_pad(window):
        return pool(
            x, window.kernel, window.strides, window.before, rounds_up, counts_padding
        )
    overhang = _overhang(window, rounds_up)
    after = np.add(window.after, overhang).tolist()
    y = pool(constant_padded(x, window.before, after), window.kernel, window.strides)
    # That mean was over the whole kernel. Find the share of it that counts.
    shares = np.ones((), np.float32)
    for axis, size in enumerate(window.sizes):
        pads = window.before[axis], window.after[axis]
        counted = np.pad(
            np.ones(size, np.float32), pads, constant_values=counts_padding
        )
        counted = np.pad(counted, (0, overhang[axis]))
        taps = np.lib.stride_tricks.sliding_window_view(counted, window.kernel[axis])
        shares = np.multiply.outer(shares, taps[:: window.strides[axis]].mean(1))
    return y if (shares == 1).all() else y / call.table(shares)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: NodeCall) -> Tensor:
    function = torch.mean if call.node.operator == "GlobalAveragePool" else torch.amax
    x = call.tensor(0)
    return function(x, list(range(2, x.dim())), keepdim=True)
