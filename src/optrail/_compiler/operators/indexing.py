"""Operators that pick or place elements by number."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from optrail._compiler.errors import Refusal
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import typed
from optrail._compiler.operators.broadcast import Operand, apply, cast
from optrail._compiler.operators.registry import operator, require_float
from optrail._pte.program import Value

#: One for each leading axis. None takes an axis whole.
Indices = Sequence[Tensor | None]


def _rows(
    p: Builder, indices: Sequence[Tensor], sizes: Sequence[int], wrap: bool
) -> Tensor:
    """Indices into neighbouring axes, checked and made into one int32 row number."""
    for index in indices:
        if index.dtype not in ("int64", "int32"):
            raise Refusal(f"with a {index.dtype} index")
    pairs = list(zip(indices, sizes, strict=True))
    if all(index.is_constant for index in indices):
        table = np.zeros((), np.int64)
        for index, size in pairs:
            numbers = index.numbers()
            if ((numbers < -size * wrap) | (numbers >= size)).any():
                raise Refusal("with a constant index that is out of range")
            table = table * size + numbers % size
        return p.constant(np.asarray(table, np.int32), indices[0].buffer.index)
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    rows: Operand = 0
    for index, size in pairs:
        kernel = typed("out_of_range", index.dtype)
        p.check(kernel, index, index.size, -size * wrap, size)
        rows = apply(p, "row", shape, "int32", rows, index, size)
    assert isinstance(rows, Tensor)
    return rows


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


def _indexed(p: Builder, x: Tensor, indices: Indices, wrap: bool) -> _Indexed:
    given = {axis: index for axis, index in enumerate(indices) if index}
    axes, order = list(given), list(range(x.rank))
    first = axes[0]
    if axes[-1] - first >= len(axes):  # As in NumPy, axes that are apart go first.
        order, first = axes + [axis for axis in order if axis not in given], 0
    shape = x.permuted(order).shape
    before, sizes = shape[:first], shape[first : first + len(axes)]
    after = shape[first + len(axes) :]
    rows = _rows(p, list(given.values()), sizes, wrap)
    counts = prod(before), prod(sizes), prod(after)
    return _Indexed(order, rows, *counts, (*before, *rows.shape, *after))


def take(p: Builder, x: Tensor, indices: Indices, wrap: bool = False) -> Tensor:
    order, rows, outer, size, width, shape = _indexed(p, x, indices, wrap)
    x, y = p.dense(x.permuted(order)), p.empty(shape, x.dtype)
    ends = At(y, (rows.size * width,)), At(x, (size * width,))
    p.call(typed("op_take", x.dtype), *ends, rows, rows.size, width, loops=(outer,))
    return y


@operator("index.Tensor_out")
def index(p: Builder, out: Value, x: Tensor, indices: Indices) -> Tensor:
    return take(p, x, indices, wrap=True)


@operator("index_select.out")
def index_select(p: Builder, out: Value, x: Tensor, dim: int, at: Tensor) -> Tensor:
    return take(p, x.reshaped(*x.shape or (1,)), [*[None] * x.axis(dim), at])


@operator("embedding.out")
def embedding(p: Builder, out: Value, table: Tensor, at: Tensor, *_: object) -> Tensor:
    rows = _rows(p, [at], table.shape[:1], wrap=False)
    y = p.empty((*at.shape, table.shape[1]), table.dtype)
    return p.op("embedding", _embedding, y, rows, table)


def _embedding(p: Builder, y: Tensor, rows: Tensor, table: Tensor) -> None:
    if scales := table.buffer.scales:
        kernel = typed("op_take_scaled", table.dtype)
        p.call(kernel, y, table, scales, rows, rows.size, table.shape[1])
    else:
        p.call(typed("op_take", y.dtype), y, table, rows, rows.size, table.shape[1])


@operator("index_put_")
def index_put_(
    p: Builder, out: Value, y: Tensor, indices: Indices, values: Tensor, adding: bool
) -> None:
    order, rows, outer, size, width, shape = _indexed(p, y, indices, wrap=True)
    if adding:
        require_float(y)
    values = values.reshaped(*values.shape[max(values.rank - len(shape), 0) :])
    values = p.dense(cast(p, values, y.dtype).expanded(shape))
    if values.buffer is y.buffer:
        values = p.clone(values)
    target = p.dense(y.permuted(order))
    ends = At(target, (size * width,)), At(values, (rows.size * width,))
    kernel = "op_put_adding" if adding else typed("op_put", y.dtype)
    p.call(kernel, *ends, rows, rows.size, width, loops=(outer,))
    if target.buffer is not y.buffer:
        p.copy(y.permuted(order), target)


@operator("index_put.out")
def index_put(p: Builder, out: Value, x: Tensor, *arguments: Any) -> Tensor:
    y = p.clone(x)
    indices, values, adding = arguments
    if len(indices) == 1 and indices[0].dtype == "bool" and values.size == 1:
        mask = indices[0]  # x[mask] = number
        mask = mask.reshaped(*mask.shape, *[1] * (x.rank - mask.rank))
        number = cast(p, values, x.dtype).reshaped()
        new = apply(p, "add", x.shape, x.dtype, x, number) if adding else number
        return apply(p, "where", x.shape, x.dtype, mask, new, x)
    index_put_(p, out, y, *arguments)
    return y


def gather_rows(p: Builder, x: Tensor, axis: int, rows: Tensor) -> Tensor:
    y = p.empty(rows.shape, x.dtype)
    count, width = rows.shape[axis], prod(rows.shape[axis + 1 :])
    ends = (At(t, (t.shape[axis] * width,)) for t in (y, x, rows))
    outer = prod(rows.shape[:axis])
    p.call(typed("op_gather", x.dtype), *ends, count, width, loops=(outer,))
    return y


@operator("gather.out")
def gather(p: Builder, out: Value, x: Tensor, dim: int, at: Tensor, _: bool) -> Tensor:
    x, at = x.reshaped(*x.shape or (1,)), at.reshaped(*at.shape or (1,))
    axis = x.axis(dim)
    for other, size in enumerate(at.shape):
        x = x if other == axis else x.sliced(other, 0, size)
    return gather_rows(p, p.dense(x), axis, _rows(p, [at], [x.shape[axis]], False))


def _along(p: Builder, x: Tensor, dim: int, sources: np.ndarray) -> Tensor:
    if np.array_equal(sources, np.arange(x.shape[dim])):
        return x
    return take(p, x, [*[None] * x.axis(dim), p.constant(sources.astype(np.int32))])


def _pad(mirror: bool, p: Builder, out: Value, x: Tensor, pads: list[int]) -> Tensor:
    for n, before in enumerate(pads[::2]):
        sources, last = np.arange(out.shape[-1 - n]) - before, x.shape[-1 - n] - 1
        sources = last - abs(last - abs(sources)) if mirror else sources.clip(0, last)
        x = _along(p, x, -1 - n, sources)
    return x


for rank in (1, 2, 3):
    operator(f"reflection_pad{rank}d.out")(partial(_pad, True))
    operator(f"replication_pad{rank}d.out")(partial(_pad, False))


@operator("upsample_nearest2d.vec_out")
def upsample_nearest(
    p: Builder, out: Value, x: Tensor, sizes: object, factors: Sequence[float] | None
) -> Tensor:
    for dim in (-2, -1):
        old, new = x.shape[dim], out.shape[dim]
        step = np.float32(1 / factors[dim] if factors else old / new)
        sources = np.floor(np.arange(new, dtype=np.float32) * step)
        x = _along(p, x, dim, sources.clip(0, old - 1))
    return x
