"""Operators that pick or place elements by number."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Op, Pointer
from optrail._compiler.ir.positions import even_strides
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import typed
from optrail._compiler.operators.broadcast import Operand, apply, cast
from optrail._compiler.operators.registry import operator, require_float

#: One for each leading axis. None takes an axis whole.
Indices = Sequence[Tensor | None]


def _row_numbers(
    builder: Builder, indices: Sequence[Tensor], sizes: Sequence[int], wrap: bool
) -> Tensor:
    """Indices into neighbouring axes, checked and made into one int32 row number.

    With ``wrap``, a negative index counts from the end of its axis.
    """
    for index in indices:
        if index.dtype not in ("int64", "int32"):
            raise UnsupportedCall(f"with a {index.dtype} index")
    lowest = [-size if wrap else 0 for size in sizes]
    axes = list(zip(indices, lowest, sizes, strict=True))
    if all(index.is_constant for index in indices):
        table = np.zeros((), np.int64)
        for index, low, size in axes:
            numbers = index.numbers()
            if ((numbers < low) | (numbers >= size)).any():
                raise UnsupportedCall("with a constant index that is out of range")
            table = table * size + numbers % size
        return builder.constant(np.asarray(table, np.int32), indices[0].symbol)
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    rows: Operand = 0
    for index, low, size in axes:
        kernel = typed("out_of_range", index.dtype)
        builder.check(kernel, index, index.size, low, size, passing=0)
        rows = apply(builder, "row", shape, "int32", rows, index, size)
    assert isinstance(rows, Tensor)
    return rows


def _mark_lookup(builder: Builder, table: Tensor, rows: Tensor, width: int) -> None:
    """Note a table in flash whose rows the data chooses: the cache may not help."""
    if table.is_constant and not rows.is_constant and width:
        builder.program.lookup_tables[table.buffer] = width * table.buffer.item_bytes


class _Indexed(NamedTuple):
    """A tensor seen as [outer, size, width], with row numbers for the middle axis."""

    #: The order of axes in which the indexed ones stand together.
    order: list[int]
    rows: Tensor
    outer: int
    size: int
    width: int
    #: The shape of the elements picked.
    shape: tuple[int, ...]


def _indexed(builder: Builder, x: Tensor, indices: Indices, wrap: bool) -> _Indexed:
    given = {axis: index for axis, index in enumerate(indices) if index}
    axes = list(given)
    are_neighbours = axes[-1] - axes[0] == len(axes) - 1
    if are_neighbours:
        order, first = list(range(x.rank)), axes[0]
    else:  # As in NumPy, they then go first.
        order, first = axes + [axis for axis in range(x.rank) if axis not in given], 0
    shape, end = x.permuted(order).shape, first + len(axes)
    before, sizes, after = shape[:first], shape[first:end], shape[end:]
    rows = _row_numbers(builder, list(given.values()), sizes, wrap)
    picked = (*before, *rows.shape, *after)
    return _Indexed(order, rows, prod(before), prod(sizes), prod(after), picked)


def take(builder: Builder, x: Tensor, indices: Indices, wrap: bool = False) -> Tensor:
    """``x[indices]``."""
    order, rows, outer, size, width, shape = _indexed(builder, x, indices, wrap)
    x = builder.dense(x.permuted(order))
    steps = even_strides(rows.numbers()) if rows.is_constant and all(shape) else None
    if steps is not None:  # Evenly spaced rows, as unfolding has, are a view.
        strides = size * width, *(step * width for step in steps), 1
        offset = x.offset + int(rows.numbers().flat[0]) * width
        view = replace(
            x, shape=(outer, *rows.shape, width), strides=strides, offset=offset
        )
        return builder.dense(view).reshaped(*shape)
    y = builder.empty(shape, x.dtype)
    _mark_lookup(builder, x, rows, width)
    target, source = Pointer(y, (rows.size * width,)), Pointer(x, (size * width,))
    kernel = typed("op_take", x.dtype)
    builder.call(kernel, target, source, rows, rows.size, width, loops=(outer,))
    return y


def _only_along(axis: int, index: Tensor) -> Indices:
    """Indices that take every earlier axis whole."""
    return [None] * axis + [index]


@operator("index.Tensor_out")
def index(builder: Builder, out: TensorType, x: Tensor, indices: Indices) -> Tensor:
    return take(builder, x, indices, wrap=True)


@operator("index_select.out")
def index_select(
    builder: Builder, out: TensorType, x: Tensor, dim: int, at: Tensor
) -> Tensor:
    return take(builder, x.with_an_axis(), _only_along(x.axis(dim), at))


@operator("embedding.out")
def embedding(
    builder: Builder, out: TensorType, table: Tensor, at: Tensor, *_: object
) -> Tensor:
    rows = _row_numbers(builder, [at], table.shape[:1], wrap=False)
    y = builder.empty((*at.shape, table.shape[1]), table.dtype)
    return builder.op("embedding", _select_embedding, y, rows, table)


def table_of(embedding: Op) -> Tensor:
    _, table = embedding.operands
    return table


def _select_embedding(builder: Builder, y: Tensor, rows: Tensor, table: Tensor) -> None:
    width, scales = table.shape[1], table.buffer.scales
    _mark_lookup(builder, table, rows, width)
    if scales:
        _mark_lookup(builder, scales, rows, 1)
        kernel = typed("op_take_scaled", table.dtype)
        builder.call(kernel, y, table, scales, rows, rows.size, width)
    else:
        builder.call(typed("op_take", y.dtype), y, table, rows, rows.size, width)


@operator("index_put_")
def index_put_(
    builder: Builder,
    out: TensorType,
    y: Tensor,
    indices: Indices,
    values: Tensor,
    adding: bool,
) -> None:
    order, rows, outer, size, width, shape = _indexed(builder, y, indices, wrap=True)
    if adding:
        require_float(y)
    spare_axes = max(values.rank - len(shape), 0)  # ATen allows leading axes of 1.
    values = values.reshaped(*values.shape[spare_axes:])
    values = builder.dense(cast(builder, values, y.dtype).expanded(shape))
    if values.buffer is y.buffer:
        values = builder.clone(values)
    dense = builder.dense(y.permuted(order))
    target = Pointer(dense, (size * width,))
    source = Pointer(values, (rows.size * width,))
    kernel = "op_put_adding" if adding else typed("op_put", y.dtype)
    builder.call(kernel, target, source, rows, rows.size, width, loops=(outer,))
    if dense.buffer is not y.buffer:
        builder.copy(y.permuted(order), dense)


@operator("index_put.out")
def index_put(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    indices: Indices,
    values: Tensor,
    adding: bool,
) -> Tensor:
    y, mask = builder.clone(x), indices[0]
    if len(indices) == 1 and mask and mask.dtype == "bool" and values.size == 1:
        # x[mask] = number, where the mask covers the leading axes.
        mask = mask.reshaped(*mask.shape, *[1] * (x.rank - mask.rank))
        number = cast(builder, values, x.dtype).reshaped()
        new = apply(builder, "add", x.shape, x.dtype, x, number) if adding else number
        return apply(builder, "where", x.shape, x.dtype, mask, new, x)
    index_put_(builder, out, y, indices, values, adding)
    return y


def gather_rows(builder: Builder, x: Tensor, axis: int, rows: Tensor) -> Tensor:
    """``torch.gather``, with row numbers that need no check."""
    y = builder.empty(rows.shape, x.dtype)
    outer, count = prod(rows.shape[:axis]), rows.shape[axis]
    width = prod(rows.shape[axis + 1 :])
    _mark_lookup(builder, x, rows, 1)
    pointers = [Pointer(each, (each.shape[axis] * width,)) for each in (y, x, rows)]
    builder.call(typed("op_gather", x.dtype), *pointers, count, width, loops=(outer,))
    return y


@operator("gather.out")
def gather(
    builder: Builder, out: TensorType, x: Tensor, dim: int, at: Tensor, _: bool
) -> Tensor:
    x, at = x.with_an_axis(), at.with_an_axis()
    axis = x.axis(dim)
    for other, size in enumerate(at.shape):
        if other != axis:
            x = x.sliced(other, 0, size)
    x = builder.dense(x)
    rows = _row_numbers(builder, [at], [x.shape[axis]], wrap=False)
    return gather_rows(builder, x, axis, rows)


def _picked_along(builder: Builder, x: Tensor, dim: int, sources: np.ndarray) -> Tensor:
    """For each place along ``dim``, ``sources`` has the place that it is read from."""
    if np.array_equal(sources, np.arange(x.shape[dim])):
        return x
    index = builder.constant(sources.astype(np.int32))
    return take(builder, x, _only_along(x.axis(dim), index))


def _pad(
    builder: Builder, out: TensorType, x: Tensor, pads: list[int], *, mirror: bool
) -> Tensor:
    """``pads`` has two amounts for each axis, from the last axis backwards."""
    for number, before in enumerate(pads[::2]):
        dim = -1 - number
        places, last = np.arange(out.shape[dim]) - before, x.shape[dim] - 1
        sources = last - abs(last - abs(places)) if mirror else places.clip(0, last)
        x = _picked_along(builder, x, dim, sources)
    return x


for rank in (1, 2, 3):
    operator(f"reflection_pad{rank}d.out")(partial(_pad, mirror=True))
    operator(f"replication_pad{rank}d.out")(partial(_pad, mirror=False))


@operator("upsample_nearest2d.vec_out")
def upsample_nearest(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    sizes: object,
    factors: Sequence[float] | None,
) -> Tensor:
    for dim in (-2, -1):
        old, new = x.shape[dim], out.shape[dim]
        step = np.float32(1 / factors[dim] if factors else old / new)
        sources = np.floor(np.arange(new, dtype=np.float32) * step)
        x = _picked_along(builder, x, dim, sources.clip(0, old - 1))
    return x
