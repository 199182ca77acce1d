"""Convolution and pooling."""

from collections.abc import Sequence
from functools import partial
from math import prod

from optrail._base.quantities import ceiling
from optrail._compiler.errors import Refusal
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.operators.packed import multiply
from optrail._compiler.operators.products import product
from optrail._compiler.operators.registry import operator, require_float
from optrail._pte.program import Value

Sizes = Sequence[int]
_FIELDS = {"size": 1, "out": 1, "kernel": 1, "stride": 1, "padding": 0, "dilation": 1}


def _window(p: Builder, *lists: Sizes) -> str:
    """Defines a ``struct window`` from its `_FIELDS`, and returns its address."""
    rank = len(lists[0])
    if rank > 2:
        raise Refusal(f"over {rank} axes")
    pairs = [
        # One number stands for every axis.
        [default] * (2 - rank) + list(given) * (rank if len(given) == 1 else 1)
        for given, default in zip(lists, _FIELDS.values(), strict=True)
    ]
    down, across = (
        ", ".join(f".{field} = {n:d}" for field, n in zip(_FIELDS, axis, strict=True))
        for axis in zip(*pairs, strict=True)
    )
    name = f"window{p.instruction}"
    p.program.definitions[name] = (
        f"static const struct window {name} = {{\n    {{{down}}},\n    {{{across}}}}};"
    )
    return f"&{name}"


@operator("convolution.out")
def convolution(
    p: Builder,
    out: Value,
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
    sizes = x.shape[2:], out.shape[2:], w.shape[2:]
    if prod(sizes[1]) == groups == 1 and x.rank <= 4 and not transposed:
        return _one_position(p, x, w, bias, padding, dilation).reshaped(*out.shape)
    window = _window(p, *sizes, stride, padding, dilation)
    channels, filters = x.shape[1] // groups, out.shape[1] // groups
    taps, bias = prod(sizes[2]), bias and bias.reshaped(groups, filters)
    y = p.empty(out.shape)
    if channels == filters == 1 and not transposed:
        ends = (_planes(t, x.rank - 2, x.shape[0], groups) for t in (y, x))
        w = p.dense(w.reshaped(groups, taps).swapped(0, 1))
        p.op("depthwise", partial(_by_channel, "op_depthwise"), *ends, window, w, bias)
        return y
    # A row for each tap of each channel, and a column for each filter.
    if transposed:
        w = w.reshaped(groups, channels, filters, taps).permuted([0, 3, 1, 2])
    else:
        w = w.reshaped(groups, filters, channels, taps).permuted([0, 3, 2, 1])
    w = p.dense(w).reshaped(groups, taps * channels, filters)
    patch = "op_transposed_patch" if transposed else "op_patch"
    select = partial(_convolution, patch, taps)
    return p.op("convolution", select, y, x, w, bias, window)


def _one_position(
    p: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    padding: Sizes,
    dilation: Sizes,
) -> Tensor:
    """A plain product, without the taps that only ever read padding."""
    for axis in range(2, x.rank):
        # One number stands for every axis.
        before, step = (each[(axis - 2) % len(each)] for each in (padding, dilation))
        skipped = ceiling(before, step)
        x = x.sliced(axis, skipped * step - before, None, step)
        w = w.sliced(axis, skipped, skipped + x.shape[axis])
        x = x.sliced(axis, 0, w.shape[axis])
    (batch, *_), (filters, *taps) = x.shape, w.shape
    x = p.dense(x).reshaped(1, batch, prod(taps))
    w = p.dense(w.permuted([*range(1, w.rank), 0])).reshaped(1, prod(taps), filters)
    return product(p, x, w, bias)


def _by_channel(kernel: str, p: Builder, y: Tensor, x: Tensor, *rest: Argument) -> None:
    """One call for each output position. The tensors are [batch, channels, plane]."""
    batch, channels, positions = y.shape
    with p.loop("sample", batch) as sample, p.loop("position", positions) as position:
        result, source = y[sample].selected(1, position), x[sample]
        p.call(kernel, result, positions, source, channels, position, *rest)


def _planes(tensor: Tensor, axes: int, *leading: int) -> Tensor:
    return tensor.reshaped(*leading, prod(tensor.shape[-axes:]))


def _convolution(
    read_patch: str,
    taps: int,
    p: Builder,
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
        p.loop("sample", batch) as sample,
        p.loop("group", groups) as group,
        p.loop("position", y.shape[3]) as position,
    ):
        start, gains = bias and bias[group], scales and scales[group]
        patch, sums = p.empty([taps * channels]), p.empty([filters])
        p.call(read_patch, patch, x[sample][group], channels, position, window)
        if w.buffer.packed:
            multiply(p, sums, [patch], w[group], start, gains=gains)
        else:
            p.call("op_addmm", sums, start, patch, w[group], *w.shape[1:])
        p.copy(y[sample][group].selected(1, position), sums)


def _pool(p: Builder, kernel: str, y: Tensor, x: Tensor, *rest: Argument) -> Tensor:
    require_float(x)
    planes = prod(x.shape[:-2])
    ends = (At(t, (prod(t.shape[-2:]),)) for t in (y, x))
    p.call(kernel, *ends, *rest, loops=(planes,))
    return y


@operator("max_pool2d_with_indices.out")
def max_pool(
    p: Builder,
    out: Value,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> list[Tensor]:
    sizes = x.shape[-2:], out.shape[-2:], kernel
    window = _window(p, *sizes, stride or kernel, padding or [0], dilation or [1])
    indices = _pool(p, "op_max_pool_indices", p.empty(out.shape, "int64"), x, window)
    y = p.empty(out.shape)
    ends = (_planes(t, 2, 1, prod(x.shape[:-2])) for t in (y, x))
    p.op("max_pool", partial(_by_channel, "op_max_pool"), *ends, window)
    return [y, indices]


@operator("avg_pool2d.out")
def avg_pool(
    p: Builder,
    out: Value,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    sizes = x.shape[-2:], out.shape[-2:], kernel
    window = _window(p, *sizes, stride or kernel, padding or [0], [1])
    y = p.empty(out.shape)
    return _pool(p, "op_avg_pool", y, x, count_padding, divisor or 0, window)


@operator("_adaptive_avg_pool2d.out")
def adaptive_avg_pool(p: Builder, out: Value, x: Tensor, sizes: Sizes) -> Tensor:
    y = p.empty(out.shape)
    return _pool(p, "op_adaptive_avg_pool", y, x, *x.shape[-2:], *out.shape[-2:])
