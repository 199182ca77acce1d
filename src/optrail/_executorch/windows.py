"""The loops of the kernels that slide a window: convolution and pooling."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from optrail._base.quantities import ceiling
from optrail._pte.calls import KernelCall
from optrail._pte.program import Value


class _Axis(NamedTuple):
    """How a window slides along one axis."""

    #: How many places the window takes.
    places: int
    #: The length of the tensor under the window.
    size: int
    #: The window's own length.
    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def reads(self) -> int:
        """How many pairs of a place and a tap fall on the tensor, not its padding."""
        count = 0
        for tap in range(self.taps):
            # At a place, this tap reads the element at `place * stride + offset`.
            offset = self.dilation * tap - self.padding
            first = max(ceiling(-offset, self.stride), 0)
            end = min(ceiling(self.size - offset, self.stride), self.places)
            count += max(end - first, 0)
        return count


def _pair(values: Sequence[int], default: int) -> list[int]:
    """A setting for two axes, from two numbers, from one for both, or from none."""
    if len(values) == 0:
        return [default, default]
    if len(values) == 1:
        return [values[0], values[0]]
    return list(values[:2])


def _height_and_width(tensor: Value) -> tuple[int, ...]:
    """The sizes after batch and channels. A sequence is an image of height 1."""
    return (1, *tensor.shape[2:])[-2:]


def convolution(call: KernelCall) -> dict[str, int]:
    """The loops of a convolution, plain or transposed."""
    arguments, out = call.first_arguments(7), call.out
    source, weight, _bias, stride, padding, dilation, transposed = arguments
    strides = _pair(stride, default=1)
    paddings = _pair(padding, default=0)
    dilations = _pair(dilation, default=1)
    if source.length == 3:  # The kernel treats one dimension as two.
        strides = [1, strides[0]]
        paddings = [0, paddings[0]]
        dilations = [1, dilations[0]]
    # A transposed convolution puts a window on the output for each input element.
    walked, under_window = (source, out) if transposed else (out, source)
    settings = zip(
        _height_and_width(walked),
        _height_and_width(under_window),
        _height_and_width(weight),
        strides,
        paddings,
        dilations,
        strict=True,
    )
    rows, columns = (_Axis(*numbers) for numbers in settings)
    batch = out.shape[0]
    channel_pairs = batch * prod(weight.shape[:2])
    windows = channel_pairs * rows.places * columns.places
    work = {
        "channels": prod(out.shape[:2]),
        "outputs": out.numel,
        "windows": windows,
        "window_rows": windows * rows.taps,
        "taps": channel_pairs * rows.reads * columns.places * columns.taps,
        "products": channel_pairs * rows.reads * columns.reads,
    }
    if transposed:
        return {f"transposed_{loop}": count for loop, count in work.items()}
    return work


def pooling(call: KernelCall) -> dict[str, int]:
    """The loops of max pooling and average pooling."""
    source, kernel_size, stride, padding, dilation = call.first_arguments(5)
    if not isinstance(dilation, list):  # Average pooling has `ceil_mode` there.
        dilation = []
    out, window = call.out, _pair(kernel_size, default=1)
    settings = zip(
        out.shape[-2:],
        source.shape[-2:],
        window,
        _pair(stride or window, default=1),
        _pair(padding, default=0),
        _pair(dilation, default=1),
        strict=True,
    )
    rows, columns = (_Axis(*numbers) for numbers in settings)
    channels = prod(out.shape[:-2])
    reads = channels * rows.reads * columns.reads
    return {
        "channels": channels,
        "outputs": out.numel,
        "taps": out.numel * prod(window),
        "reads": reads,
        "axes": reads * out.length,
    }


def adaptive_pooling(call: KernelCall) -> dict[str, int]:
    outputs = call.out.numel
    return {"outputs": outputs, "reads": max(call.source.numel, outputs)}
