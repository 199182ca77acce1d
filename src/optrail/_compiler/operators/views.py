"""Operators that make, view or move elements without computing any."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.tensors import Counter, Shape, Tensor
from optrail._compiler.literals import literal, typed
from optrail._compiler.operators.broadcast import cast
from optrail._compiler.operators.registry import operator
from optrail._pte.dataflow import COPY_INDEX, VIEW
from optrail._pte.program import Value


@operator("sym_size.int")
def sym_size(p: Builder, out: Value, x: Tensor, dim: int) -> int:
    return x.shape[dim]


@operator("full.out", "full_like.out", "fill.Scalar_out")
def full(p: Builder, out: Value, like: object, number: float, *_: object) -> Tensor:
    return p.fill(p.empty(out.shape, out.dtype), number)


@operator("scalar_tensor.out")
def scalar_tensor(p: Builder, out: Value, number: float) -> Tensor:
    return cast(p, p.constant(np.array(number)), out.dtype)


@operator("empty.out", "dim_order_ops::_empty_dim_order.out")
def empty(p: Builder, out: Value, *_: object) -> Tensor:
    return full(p, out, None, 0)


@operator("arange.start_out")
def arange(p: Builder, out: Value, start: float, end: float, step: float) -> Tensor:
    y = p.empty(out.shape, out.dtype)
    numbers = literal(start, y.dtype), literal(step, y.dtype)
    p.call(typed("op_arange", y.dtype), y, *numbers, y.size)
    return y


@operator(
    "_to_copy.out",
    "alias_copy.out",
    "clone.out",
    "detach_copy.out",
    "lift_fresh_copy.out",
    "squeeze_copy.dim_out",
    "squeeze_copy.dims_out",
    "unsqueeze_copy.out",
    "view_copy.out",
    "dim_order_ops::_clone_dim_order.out",
    "dim_order_ops::_to_dim_order_copy.out",
    VIEW,
)
def same_elements(p: Builder, out: Value, x: Tensor, *_: object) -> Tensor:
    return cast(p, x, out.dtype).reshaped(*out.shape)


@operator("copy.out")
def copy(p: Builder, out: Value, like: Tensor, x: Tensor, non_blocking: bool) -> Tensor:
    return cast(p, x, out.dtype).expanded(out.shape)


@operator("copy_")
def copy_(p: Builder, out: Value, y: Tensor, x: Tensor, non_blocking: bool) -> None:
    # A scan's carry may be planned with another shape than its body gives it.
    x = x.reshaped(*y.shape) if x.size == y.size else x
    p.copy(y, cast(p, x, y.dtype))


@operator(COPY_INDEX)
def copy_index(p: Builder, out: Value, y: Tensor, x: Tensor, step: Counter) -> None:
    if y.shape[0] != step.trips:
        raise ValueError(f"{step.trips} iterations fill {y.shape[0]} rows")
    p.copy(y[step], x)


@operator("expand_copy.out")
def expand(p: Builder, out: Value, x: Tensor, *_: object) -> Tensor:
    return x.expanded(out.shape)


@operator("permute_copy.out")
def permute(p: Builder, out: Value, x: Tensor, dims: list[int]) -> Tensor:
    return x.permuted(dims)


@operator("transpose_copy.int_out", "t_copy.out")
def transpose(p: Builder, out: Value, x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    return x.swapped(a, b)


@operator("slice_copy.Tensor_out")
def slice_(
    p: Builder, out: Value, x: Tensor, dim: int, start: int, end: int, step: int
) -> Tensor:
    return x.sliced(dim, start, end, step)


@operator("select_copy.int_out")
def select(p: Builder, out: Value, x: Tensor, dim: int, at: int | Counter) -> Tensor:
    return x.selected(dim, at)


@operator("split_with_sizes_copy.out")
def split(
    p: Builder, out: Value, x: Tensor, sizes: list[int], dim: int
) -> list[Tensor]:
    return [x.sliced(dim, *ends) for ends in pairwise(accumulate(sizes, initial=0))]


@operator("flip.out")
def flip(p: Builder, out: Value, x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims if x.rank else ():
        x = x.sliced(dim, None, None, -1)
    return x


@operator("repeat.out")
def repeat(p: Builder, out: Value, x: Tensor, repeats: list[int]) -> Tensor:
    shape = (1,) * (len(repeats) - x.rank) + x.shape
    spread = x.reshaped(*(n for size in shape for n in (1, size)))
    return spread.expanded(
        [n for pair in zip(repeats, shape, strict=True) for n in pair]
    )


@operator("as_strided_copy.out")
def as_strided(
    p: Builder, out: Value, x: Tensor, shape: Shape, strides: Shape, offset: int | None
) -> Tensor:
    start = x.offset + (offset or 0)
    return replace(x, shape=tuple(shape), strides=tuple(strides), offset=start)


@operator("unfold_copy.out")
def unfold(p: Builder, out: Value, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    strides = [*x.strides, x.strides[dim]]
    strides[x.axis(dim)] *= step
    return replace(x, shape=out.shape, strides=tuple(strides))


@operator("diagonal_copy.out")
def diagonal(p: Builder, out: Value, x: Tensor, offset: int, a: int, b: int) -> Tensor:
    x = x.sliced(b, offset, None) if offset > 0 else x.sliced(a, -offset, None)
    others = [s for n, s in enumerate(x.strides) if n not in (x.axis(a), x.axis(b))]
    return replace(x, shape=out.shape, strides=(*others, x.strides[a] + x.strides[b]))


@operator("pixel_shuffle.out")
def pixel_shuffle(p: Builder, out: Value, x: Tensor, factor: int) -> Tensor:
    planes = x.size // (factor * factor * x.shape[-2] * x.shape[-1])
    return x.reshaped(planes, factor, factor, *x.shape[-2:]).permuted([0, 3, 1, 4, 2])


@operator("cat.out")
def cat(p: Builder, out: Value, parts: list[Tensor], dim: int) -> Tensor:
    parts = [cast(p, part, out.dtype) for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    y, start = p.empty(out.shape, out.dtype), 0
    for part in parts:
        p.copy(y.sliced(dim, start, start + part.shape[dim]), part)
        start += part.shape[dim]
    return y


def _scatter(
    view: Callable[..., Tensor],
    p: Builder,
    out: Value,
    x: Tensor,
    part: Tensor,
    *place: int,
) -> Tensor:
    y = p.clone(x)
    p.copy(view(y, *place), cast(p, part, y.dtype))
    return y


operator("slice_scatter.out")(partial(_scatter, Tensor.sliced))
operator("select_scatter.out")(partial(_scatter, Tensor.selected))


@operator("constant_pad_nd.out")
def pad(p: Builder, out: Value, x: Tensor, pads: list[int], number: float) -> Tensor:
    y = inside = full(p, out, None, number)
    for n, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        dim = -1 - n  # A negative amount cuts the input instead.
        x = x.sliced(dim, max(-before, 0), max(x.shape[dim] + min(after, 0), 0))
        inside = inside.sliced(dim, max(before, 0), max(before, 0) + x.shape[dim])
    p.copy(inside, x)
    return y
