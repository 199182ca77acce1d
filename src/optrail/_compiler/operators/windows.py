"""Convolution and pooling."""

from collections.abc import Sequence
from functools import partial
from math import prod

from optrail._base.quantities import ceiling
from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.slow_inputs import ORDERS, SPREADS, SlowInputs
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.operators.packed import multiply
from optrail._compiler.operators.products import product
from optrail._compiler.operators.registry import operator, require_float

Sizes = Sequence[int]
#: The fields of the kernels' ``struct axis``, as an axis that is not there has them.
_NO_AXIS = {"size": 1, "out": 1, "kernel": 1, "stride": 1, "padding": 0, "dilation": 1}


def _for_each_axis(sizes: Sizes, rank: int) -> Sizes:
    """ATen lets one number stand for every axis."""
    return list(sizes) * rank if len(sizes) == 1 else sizes


def _window(builder: Builder, *fields: Sizes) -> str:
    """Define a ``struct window``, and return its address.

    ``fields`` are in the order of `_NO_AXIS`, each with a number for every axis.
    """
    rank = len(fields[0])
    if rank > 2:
        raise UnsupportedCall(f"over {rank} axes")
    axes = list(zip(*(_for_each_axis(each, rank) for each in fields), strict=True))
    if rank == 1:
        axes.insert(0, tuple(_NO_AXIS.values()))
    down, across = (
        ", ".join(f".{field} = {n:d}" for field, n in zip(_NO_AXIS, axis, strict=True))
        for axis in axes
    )
    name = f"window{builder.location.instruction}"
    builder.program.definitions[name] = (
        f"static const struct window {name} = {{\n    {{{down}}},\n    {{{across}}}}};"
    )
    return f"&{name}"


@operator("convolution.out")
def convolution(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    require_float(x, w, bias)
    positions, taps = prod(out.shape[2:]), prod(w.shape[2:])
    if positions == 1 and groups == 1 and x.rank <= 4 and not transposed:
        return _one_position(builder, x, w, bias, padding, dilation).reshaped(
            *out.shape
        )
    sizes = x.shape[2:], out.shape[2:], w.shape[2:]
    window = _window(builder, *sizes, stride, padding, dilation)
    channels, filters = x.shape[1] // groups, out.shape[1] // groups
    bias = bias.reshaped(groups, filters) if bias else None
    y = builder.empty(out.shape)
    if channels == filters == 1 and not transposed:
        batch = x.shape[0]
        y_planes = y.reshaped(batch, groups, positions)
        x_planes = x.reshaped(batch, groups, prod(x.shape[2:]))
        w = builder.dense(w.reshaped(groups, taps).swapped(0, 1))
        select = partial(_select_by_channel, "op_depthwise", ())
        builder.op("depthwise", select, y_planes, x_planes, window, w, bias)
        return y
    # A row for each tap of each channel, and a column for each filter.
    if transposed:
        w = w.reshaped(groups, channels, filters, taps).permuted([0, 3, 1, 2])
    else:
        w = w.reshaped(groups, filters, channels, taps).permuted([0, 3, 2, 1])
    w = builder.dense(w).reshaped(groups, taps * channels, filters)
    read_patch = "op_transposed_patch" if transposed else "op_patch"
    select = partial(_select_convolution, read_patch, taps)
    return builder.op("convolution", select, y, x, w, bias, window)


def _one_position(
    builder: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    padding: Sizes,
    dilation: Sizes,
) -> Tensor:
    """A convolution with one output position, as a plain product.

    The taps that would only read padding are left out.
    """
    axes = range(2, x.rank)
    padding, dilation = (
        _for_each_axis(each, len(axes)) for each in (padding, dilation)
    )
    for axis, before, step in zip(axes, padding, dilation, strict=True):
        skipped = ceiling(before, step)
        x = x.sliced(axis, skipped * step - before, None, step)
        w = w.sliced(axis, skipped, skipped + x.shape[axis])
        x = x.sliced(axis, 0, w.shape[axis])
    batch, filters, depth = x.shape[0], w.shape[0], prod(w.shape[1:])
    x = builder.dense(x).reshaped(1, batch, depth)
    w = builder.dense(w.permuted([*range(1, w.rank), 0])).reshaped(1, depth, filters)
    return product(builder, x, w, bias)


def _select_by_channel(
    kernel: str,
    slow_inputs: SlowInputs,
    builder: Builder,
    y: Tensor,
    x: Tensor,
    *rest: Argument,
) -> None:
    """One call for each output position. The tensors are [batch, channels, plane]."""
    batch, channels, positions = y.shape
    with (
        builder.loop("sample", batch) as sample,
        builder.loop("position", positions) as position,
    ):
        result = y[sample].selected(1, position)
        arguments = positions, x[sample], channels, position, *rest
        builder.call(kernel, result, *arguments, slow_inputs=slow_inputs)


def _select_convolution(
    read_patch: str,
    taps: int,
    builder: Builder,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: str,
) -> None:
    """Each output position is its patch of the input times the weights."""
    batch, groups, scales = x.shape[0], w.shape[0], w.buffer.scales
    channels, filters = x.shape[1] // groups, y.shape[1] // groups
    x = x.reshaped(batch, groups, channels * prod(x.shape[2:]))
    y = y.reshaped(batch, groups, filters, prod(y.shape[2:]))
    with (
        builder.loop("sample", batch) as sample,
        builder.loop("group", groups) as group,
        builder.loop("position", y.shape[3]) as position,
    ):
        start = bias[group] if bias else None
        gains = scales[group] if scales else None
        patch, sums = builder.empty([taps * channels]), builder.empty([filters])
        builder.call(read_patch, patch, x[sample][group], channels, position, window)
        if w.buffer.packed:
            multiply(builder, sums, [patch], w[group], start, gains=gains)
        else:
            builder.call("op_addmm", sums, start, patch, w[group], *w.shape[1:])
        builder.copy(y[sample][group].selected(1, position), sums)


def _pool_planes(
    builder: Builder,
    kernel: str,
    y: Tensor,
    x: Tensor,
    *rest: Argument,
    slow_inputs: SlowInputs = SPREADS,
) -> Tensor:
    """Call a kernel that pools the last two axes, once for each such plane."""
    require_float(x)
    planes = prod(x.shape[:-2])
    pointers = [Pointer(each, (prod(each.shape[-2:]),)) for each in (y, x)]
    builder.call(kernel, *pointers, *rest, loops=(planes,), slow_inputs=slow_inputs)
    return y


@operator("max_pool2d_with_indices.out")
def max_pool(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> list[Tensor]:
    sizes = x.shape[-2:], out.shape[-2:], kernel
    window = _window(builder, *sizes, stride or kernel, padding or [0], dilation or [1])
    indices = builder.empty(out.shape, "int64")
    _pool_planes(builder, "op_max_pool_indices", indices, x, window, slow_inputs=ORDERS)
    y, planes = builder.empty(out.shape), prod(x.shape[:-2])
    y_planes = y.reshaped(1, planes, prod(y.shape[-2:]))
    x_planes = x.reshaped(1, planes, prod(x.shape[-2:]))
    select = partial(_select_by_channel, "op_max_pool", ORDERS)
    builder.op("max_pool", select, y_planes, x_planes, window)
    return [y, indices]


@operator("avg_pool2d.out")
def avg_pool(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    sizes = x.shape[-2:], out.shape[-2:], kernel
    window = _window(builder, *sizes, stride or kernel, padding or [0], [1])
    y = builder.empty(out.shape)
    return _pool_planes(
        builder, "op_avg_pool", y, x, count_padding, divisor or 0, window
    )


@operator("_adaptive_avg_pool2d.out")
def adaptive_avg_pool(
    builder: Builder, out: TensorType, x: Tensor, sizes: Sizes
) -> Tensor:
    y = builder.empty(out.shape)
    return _pool_planes(
        builder, "op_adaptive_avg_pool", y, x, *x.shape[-2:], *out.shape[-2:]
    )
