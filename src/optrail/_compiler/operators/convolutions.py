"""Convolutions: ordinary, depthwise and transposed."""

from dataclasses import replace
from itertools import product as combinations
from math import gcd, prod

from optrail._base.quantities import ceiling
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.tensors import Tensor, TensorType, collapsed
from optrail._compiler.literals import literal
from optrail._compiler.operators import rows
from optrail._compiler.operators.products import product, product_into
from optrail._compiler.operators.registry import operator, require_float
from optrail._compiler.operators.rows import Row
from optrail._compiler.operators.windows import (
    Axis,
    Sizes,
    Window,
    as_planes,
    by_position,
    for_each_axis,
    window_of,
)

#: A transposed convolution becomes an ordinary one for each phase of its stride. With
#: more phases than this, their code would take more flash than they save time.
_MOST_PHASES = 8
#: The sliding depthwise kernel pays from this many outputs in a line.
_SHORTEST_SLIDE = 6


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
    if prod(out.shape[2:]) == 1 and groups == 1 and x.rank <= 4 and not transposed:
        return _one_position(builder, x, w, bias, padding, dilation)
    sizes = x.shape[2:], out.shape[2:], w.shape[2:]
    window = window_of(*sizes, stride, padding, dilation)
    channels, filters = x.shape[1] // groups, out.shape[1] // groups
    bias = bias.reshaped(groups, filters) if bias else None
    x, y = as_planes(x), as_planes(builder.empty(out.shape))
    # As [groups, down, across, channels, filters].
    kernel = window.down.kernel, window.across.kernel
    if transposed:
        w = w.reshaped(groups, channels, filters, *kernel).permuted([0, 3, 4, 1, 2])
        _convolve_transposed(builder, y, x, w, bias, window)
    else:
        w = w.reshaped(groups, filters, channels, *kernel).permuted([0, 3, 4, 2, 1])
        _convolve(builder, y, x, w, bias, window)
    return y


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
    padding, dilation = (for_each_axis(each, len(axes)) for each in (padding, dilation))
    for axis, before, step in zip(axes, padding, dilation, strict=True):
        skipped = ceiling(before, step)
        x = x.sliced(axis, skipped * step - before, None, step)
        w = w.sliced(axis, skipped, skipped + x.shape[axis])
        x = x.sliced(axis, 0, w.shape[axis])
    batch, filters, depth = x.shape[0], w.shape[0], prod(w.shape[1:])
    x = builder.dense(x).reshaped(1, batch, depth)
    w = builder.dense(w.permuted([*range(1, w.rank), 0])).reshaped(1, depth, filters)
    return product(builder, x, w, bias)


def _convolve(
    builder: Builder,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: Window,
) -> None:
    """Add the quickest operator that does this convolution."""
    groups, _, _, channels, filters = w.shape
    x, window = _only_lines_read(builder, x, window)
    # A row for each tap of each channel, and a column for each filter.
    w = builder.dense(w).reshaped(groups, window.taps * channels, filters)
    if channels == filters == 1 and not window.is_transposed:
        builder.op("depthwise", _select_depthwise, y, x, w, bias, window)
    elif matrices := _as_matrices(y, x, groups, window):
        start = bias.reshaped(groups, 1, filters) if bias else None
        product_into(builder, *matrices, w, start)
    else:
        builder.op("convolution", _select_convolution, y, x, w, bias, window)


def _only_lines_read(
    builder: Builder, x: Tensor, window: Window
) -> tuple[Tensor, Window]:
    """For one dilated output along an axis, copy out the inputs under its taps.

    In a stream, the history then need not be joined to the new input as a whole.
    """
    axes = []
    for dim, axis in enumerate((window.down, window.across), start=2):
        if (
            axis.out == 1
            and axis.dilation > 1
            and not (axis.pads or window.is_transposed)
        ):
            taps = x.sliced(dim, -axis.padding, None, axis.dilation)
            x = builder.dense(taps.sliced(dim, 0, axis.kernel))
            axis = Axis(size=axis.kernel, kernel=axis.kernel)
        axes.append(axis)
    return x, window._replace(down=axes[0], across=axes[1])


def _as_matrices(
    y: Tensor, x: Tensor, groups: int, window: Window
) -> tuple[Tensor, Tensor] | None:
    """``y`` and ``x`` as [groups, positions, n], if no patch need be put together.

    That is so with one tap, or with one channel and one line of taps.
    """
    down, across, _ = window
    channels = x.shape[1] // groups
    if x.shape[0] != 1 or window.is_transposed or down.pads or across.pads:
        return None
    if down.kernel != 1 or (across.kernel != 1 and channels != 1):
        return None
    for axis, each in ((2, down), (3, across)):
        x = x.sliced(axis, -each.padding, None, each.stride).sliced(axis, 0, each.out)
    x_runs, y_runs = runs_of_positions(x), runs_of_positions(y)
    if x_runs.shape[2] != 1 or y_runs.shape[2] != 1:
        return None
    x, y = (_by_group(each[0].selected(1, 0), groups) for each in (x_runs, y_runs))
    if across.kernel != 1:  # The input is dense, so taps are `dilation` apart.
        shape = (*x.shape[:2], across.kernel)
        strides = (*x.strides[:2], across.dilation)
        x = replace(x, shape=shape, strides=strides)
    return y, x


def _by_group(tensor: Tensor, groups: int) -> Tensor:
    """[channels, positions] as [groups, positions, the channels of a group]."""
    (channels, positions), (channel_step, step) = tensor.shape, tensor.strides
    size = channels // groups
    shape = (groups, positions, size)
    strides = (size * channel_step, step, channel_step)
    return replace(tensor, shape=shape, strides=strides)


def runs_of_positions(planes: Tensor) -> Tensor:
    """[batch, channels, down, across], with each plane as one line if strides allow."""
    trips, (strides,) = collapsed(planes.shape[2:], [planes.strides[2:]])
    if len(trips) > 1:
        return planes
    shape = (*planes.shape[:2], 1, prod(trips))
    step = strides[0] if strides else 1
    return replace(planes, shape=shape, strides=(*planes.strides[:2], 0, step))


def _convolve_transposed(
    builder: Builder,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: Window,
) -> None:
    """Every ``stride``-th output meets the same taps, and never the others."""
    down, across = _phases(window.down), _phases(window.across)
    if not down or not across or len(down) * len(across) > _MOST_PHASES:
        _convolve(builder, y, x, w, bias, window._replace(is_transposed=True))
        return
    for (row, down_taps, down_axis), (column, taps, axis) in combinations(down, across):
        part = y.sliced(2, row, None, window.down.stride)
        part = part.sliced(3, column, None, window.across.stride)
        used = w.sliced(1, down_taps.start, None, down_taps.step)
        used = used.sliced(2, taps.start, None, taps.step)
        _convolve(builder, part, x, used, bias, Window(down_axis, axis))


def _phases(axis: Axis) -> list[tuple[int, range, Axis]]:
    """For each phase: its first output, its taps, and the ordinary axis that it is.

    There are none if some phase has no tap.
    """
    phases, common = [], gcd(axis.stride, axis.dilation)
    for first in range(min(axis.stride, axis.out)):
        reach = first + axis.padding
        taps = range(axis.kernel)
        met = [t for t in taps if (reach - t * axis.dilation) % axis.stride == 0]
        if not met:
            return []
        # The last tap reads the earliest input, so the taps go backwards.
        backwards = range(met[-1], -1, -axis.stride // common)
        ordinary = Axis(
            size=axis.size,
            out=len(range(first, axis.out, axis.stride)),
            kernel=len(met),
            padding=(met[-1] * axis.dilation - reach) // axis.stride,
            dilation=axis.dilation // common,
        )
        phases.append((first, backwards, ordinary))
    return phases


def _select_convolution(
    builder: Builder,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: Window,
    slope: float | None = None,
    tiled: bool = False,
) -> None:
    """Each output position is its patch of the input times the weights."""
    groups, scales, runs = w.shape[0], w.buffer.scales, runs_of_positions(y)
    channels, (batch, _, lines, length) = x.shape[1] // groups, runs.shape
    geometry = window.defined_for(builder, x)
    if window.is_transposed:
        kernel, layout = "op_transposed_patch", [channels, x.strides[1]]
    elif channels > 1:
        kernel, layout = "op_patch", [channels, x.strides[1]]
    else:
        kernel, layout = "op_plane_patch", []
    with (
        builder.loop("item", batch) as item,
        builder.loop("group", groups) as group,
        builder.loop("line", lines) as line,
    ):
        first_channel = Row().plus(group, channels)

        def read_patches(row: Row, count: int) -> Tensor:
            patches = builder.empty([count, window.taps * channels])
            planes = first_channel.of(x[item], channels)
            position = row.plus(line, length)
            builder.call(
                kernel, patches, planes, *layout, position.in_c(), count, geometry
            )
            return patches

        results = _by_group(runs[item].selected(1, line), groups)[group]
        start = bias[group].expanded(results.shape) if bias else None
        operands = (
            results,
            read_patches,
            w[group],
            start,
            scales[group] if scales else None,
        )
        if tiled:
            rows.multiply_in_tiles(builder, *operands, slope)
        else:
            rows.multiply_singly(builder, *operands, "position")
    if not tiled:
        rows.activate(builder, y, slope)


def _select_depthwise(
    builder: Builder,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: Window,
    slope: float | None = None,
) -> None:
    """Each channel has its own filter, so there is no patch to share."""
    down, across, _ = window
    taps = w.reshaped(w.shape[0], down.kernel, across.kernel)
    slides_across, slides_down = _slides(across, down), _slides(down, across)
    if slides_down and (down.out > across.out or not slides_across):
        y, x, taps = y.swapped(2, 3), x.swapped(2, 3), taps.swapped(1, 2)
        window = Window(across, down)
    elif not slides_across:
        by_tap = builder.dense(taps.permuted([1, 2, 0]))
        by_position(builder, "op_depthwise", y, x, window, by_tap, bias)
        rows.activate(builder, y, slope)
        return
    taps, geometry = builder.dense(taps), window.defined_for(builder, x)
    with builder.loop("item", x.shape[0]) as item:
        builder.call(
            f"op_sliding_depthwise_{rows.activation_of(slope)}",
            y[item],
            *y.strides[1:],
            x[item],
            x.shape[1],
            x.strides[1],
            geometry,
            taps,
            bias,
            literal(slope or 0),
        )


def _slides(along: Axis, other: Axis) -> bool:
    """Whether the kernel that keeps a filter in registers can slide along this axis."""
    padding_after = along.out + 2 - along.size - along.padding
    return (
        (along.kernel, along.stride, along.dilation) == (3, 1, 1)
        and 0 <= along.padding <= 2
        and padding_after <= 2
        and along.out >= _SHORTEST_SLIDE
        and other.kernel <= 3
        and all(other.reads_input(line) for line in range(other.out))
    )
