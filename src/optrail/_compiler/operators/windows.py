"""The windows that convolution and pooling move over a plane."""

from collections.abc import Sequence
from typing import NamedTuple

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.operators.rows import Row

Sizes = Sequence[int]


class Axis(NamedTuple):
    """As the kernels' ``struct axis``. The defaults are those of a missing axis."""

    size: int = 1
    out: int = 1
    kernel: int = 1
    stride: int = 1
    #: Before the input. A negative amount skips its start.
    padding: int = 0
    dilation: int = 1

    @property
    def _last_tap(self) -> int:
        """Where the last tap of the last output falls."""
        start = (self.out - 1) * self.stride - self.padding
        return start + (self.kernel - 1) * self.dilation

    @property
    def pads(self) -> bool:
        """Whether any tap falls outside the input."""
        return self.padding > 0 or self._last_tap >= self.size

    @property
    def inputs_read(self) -> int:
        """How many inputs there are up to the last one that is read."""
        return min(self.size, self._last_tap + 1)

    def reads_input(self, output: int) -> bool:
        """Whether any tap of that output falls on the input."""
        first = output * self.stride - self.padding
        taps = range(first, first + self.kernel * self.dilation, self.dilation)
        return any(0 <= tap < self.size for tap in taps)


class Window(NamedTuple):
    down: Axis
    across: Axis
    is_transposed: bool = False

    @property
    def taps(self) -> int:
        return self.down.kernel * self.across.kernel

    def __str__(self) -> str:
        return f"window {self.down.kernel} by {self.across.kernel}"

    def defined_for(self, builder: Builder, x: Tensor) -> str:
        """Define a ``struct window`` over the planes of ``x``, and give its address."""
        axes = []
        for axis, step in zip((self.down, self.across), x.strides[-2:], strict=True):
            fields = {**axis._asdict(), "step": step}
            axes.append(", ".join(f".{name} = {n:d}" for name, n in fields.items()))
        initializer = "{{\n    {{{}}},\n    {{{}}}}}".format(*axes)
        name = builder.define(
            f"window{builder.location.instruction}",
            lambda name: f"static const struct window {name} = {initializer};",
        )
        return f"&{name}"


def for_each_axis(sizes: Sizes, rank: int) -> Sizes:
    """ATen lets one number stand for every axis."""
    return list(sizes) * rank if len(sizes) == 1 else sizes


def window_of(*fields: Sizes) -> Window:
    """``fields`` are those of `Axis`, each with a number for every axis."""
    rank = len(fields[0])
    if rank > 2:
        raise UnsupportedCall(f"over {rank} axes")
    by_axis = zip(*(for_each_axis(each, rank) for each in fields), strict=True)
    axes = [Axis(*numbers) for numbers in by_axis]
    return Window(axes[0] if rank == 2 else Axis(), axes[-1])


def as_planes(tensor: Tensor) -> Tensor:
    """[batch, channels, down, across], where a line is a plane of height 1."""
    batch, channels, *plane = tensor.shape
    return tensor.reshaped(batch, channels, *[1] * (2 - len(plane)), *plane)


def by_position(
    builder: Builder, kernel: str, y: Tensor, x: Tensor, window: Window, *rest: Argument
) -> None:
    """For each output position, call a kernel that does all its channels."""
    batch, channels, height, width = y.shape
    geometry = window.defined_for(builder, x)
    with (
        builder.loop("item", batch) as item,
        builder.loop("line", height) as line,
        builder.loop("column", width) as column,
    ):
        result = y[item].selected(1, line).selected(1, column)
        position = Row().plus(line, width).plus(column).in_c()
        inputs = x[item], channels, x.strides[1], position, geometry
        builder.call(kernel, result, y.strides[1], *inputs, *rest)
