"""Operators that make, view or move elements without computing any."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.tensors import LoopCounter, Shape, Tensor, TensorType
from optrail._compiler.literals import literal, typed
from optrail._compiler.operators.broadcast import cast
from optrail._compiler.operators.registry import operator


@operator("sym_size.int")
def sym_size(builder: Builder, out: TensorType, x: Tensor, dim: int) -> int:
    return x.shape[dim]


@operator("full.out", "full_like.out", "fill.Scalar_out")
def full(
    builder: Builder, out: TensorType, like: object, number: float, *_: object
) -> Tensor:
    return builder.fill(builder.empty(out.shape, out.dtype), number)


@operator("scalar_tensor.out")
def scalar_tensor(builder: Builder, out: TensorType, number: float) -> Tensor:
    return cast(builder, builder.constant(np.array(number)), out.dtype)


@operator("empty.out", "dim_order_ops::_empty_dim_order.out")
def empty(builder: Builder, out: TensorType, *_: object) -> Tensor:
    return full(builder, out, None, 0)


@operator("arange.start_out")
def arange(
    builder: Builder, out: TensorType, start: float, end: float, step: float
) -> Tensor:
    y = builder.empty(out.shape, out.dtype)
    numbers = literal(start, y.dtype), literal(step, y.dtype)
    builder.call(typed("op_arange", y.dtype), y, *numbers, y.size)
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
    "executorch_prim::et_view.default",
)
def same_elements(builder: Builder, out: TensorType, x: Tensor, *_: object) -> Tensor:
    return cast(builder, x, out.dtype).reshaped(*out.shape)


@operator("copy.out")
def copy(
    builder: Builder, out: TensorType, like: Tensor, x: Tensor, non_blocking: bool
) -> Tensor:
    return cast(builder, x, out.dtype).expanded(out.shape)


@operator("copy_")
def copy_(
    builder: Builder, out: TensorType, y: Tensor, x: Tensor, non_blocking: bool
) -> None:
    # A scan's carry may be planned with another shape than its body gives it.
    if x.size == y.size:
        x = x.reshaped(*y.shape)
    builder.copy(y, cast(builder, x, y.dtype))


@operator("executorch_prim::et_copy_index.tensor")
def copy_index(
    builder: Builder, out: TensorType, y: Tensor, x: Tensor, step: LoopCounter
) -> None:
    """Store one iteration's output in its row of a loop's result."""
    if y.shape[0] != step.trips:
        raise ValueError(f"{step.trips} iterations fill {y.shape[0]} rows")
    builder.copy(y[step], x)


@operator("expand_copy.out")
def expand(builder: Builder, out: TensorType, x: Tensor, *_: object) -> Tensor:
    return x.expanded(out.shape)


@operator("permute_copy.out")
def permute(builder: Builder, out: TensorType, x: Tensor, dims: list[int]) -> Tensor:
    return x.permuted(dims)


@operator("transpose_copy.int_out", "t_copy.out")
def transpose(
    builder: Builder, out: TensorType, x: Tensor, a: int = 0, b: int = -1
) -> Tensor:
    return x.swapped(a, b)


@operator("slice_copy.Tensor_out")
def slice_(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dim: int,
    start: int,
    end: int,
    step: int,
) -> Tensor:
    return x.sliced(dim, start, end, step)


@operator("select_copy.int_out")
def select(
    builder: Builder, out: TensorType, x: Tensor, dim: int, at: int | LoopCounter
) -> Tensor:
    return x.selected(dim, at)


@operator("split_with_sizes_copy.out")
def split(
    builder: Builder, out: TensorType, x: Tensor, sizes: list[int], dim: int
) -> list[Tensor]:
    return [x.sliced(dim, *ends) for ends in pairwise(accumulate(sizes, initial=0))]


@operator("flip.out")
def flip(builder: Builder, out: TensorType, x: Tensor, dims: list[int]) -> Tensor:
    if not x.rank:
        return x
    for dim in dims:
        x = x.sliced(dim, None, None, -1)
    return x


@operator("repeat.out")
def repeat(builder: Builder, out: TensorType, x: Tensor, repeats: list[int]) -> Tensor:
    """Put an axis of 1 before each axis, and broadcast it to the number of repeats."""
    shape = (1,) * (len(repeats) - x.rank) + x.shape
    once, repeated = [], []
    for count, size in zip(repeats, shape, strict=True):
        once += [1, size]
        repeated += [count, size]
    return x.reshaped(*once).expanded(repeated)


@operator("as_strided_copy.out")
def as_strided(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    shape: Shape,
    strides: Shape,
    offset: int | None,
) -> Tensor:
    start = x.offset + (offset or 0)
    return replace(x, shape=tuple(shape), strides=tuple(strides), offset=start)


@operator("unfold_copy.out")
def unfold(
    builder: Builder, out: TensorType, x: Tensor, dim: int, size: int, step: int
) -> Tensor:
    strides = [*x.strides, x.strides[dim]]
    strides[x.axis(dim)] *= step
    return replace(x, shape=out.shape, strides=tuple(strides))


@operator("diagonal_copy.out")
def diagonal(
    builder: Builder, out: TensorType, x: Tensor, offset: int, a: int, b: int
) -> Tensor:
    x = x.sliced(b, offset, None) if offset > 0 else x.sliced(a, -offset, None)
    others = [s for n, s in enumerate(x.strides) if n not in (x.axis(a), x.axis(b))]
    return replace(x, shape=out.shape, strides=(*others, x.strides[a] + x.strides[b]))


@operator("pixel_shuffle.out")
def pixel_shuffle(builder: Builder, out: TensorType, x: Tensor, factor: int) -> Tensor:
    planes = x.size // (factor * factor * x.shape[-2] * x.shape[-1])
    return x.reshaped(planes, factor, factor, *x.shape[-2:]).permuted([0, 3, 1, 4, 2])


@operator("cat.out")
def cat(builder: Builder, out: TensorType, parts: list[Tensor], dim: int) -> Tensor:
    parts = [cast(builder, part, out.dtype) for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    y, start = builder.empty(out.shape, out.dtype), 0
    for part in parts:
        builder.copy(y.sliced(dim, start, start + part.shape[dim]), part)
        start += part.shape[dim]
    return y


def _scatter(
    view: Callable[..., Tensor],
    builder: Builder,
    out: TensorType,
    x: Tensor,
    part: Tensor,
    *place: int,
) -> Tensor:
    """A copy of ``x``, with ``part`` written over one view of it."""
    y = builder.clone(x)
    builder.copy(view(y, *place), cast(builder, part, y.dtype))
    return y


operator("slice_scatter.out")(partial(_scatter, Tensor.sliced))
operator("select_scatter.out")(partial(_scatter, Tensor.selected))


@operator("constant_pad_nd.out")
def pad(
    builder: Builder, out: TensorType, x: Tensor, pads: list[int], number: float
) -> Tensor:
    y = inside = full(builder, out, None, number)
    # The pairs of amounts go from the last axis backwards.
    for pair, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        dim = -1 - pair
        # A negative amount cuts the input instead.
        x = x.sliced(dim, max(-before, 0), max(x.shape[dim] + min(after, 0), 0))
        inside = inside.sliced(dim, max(before, 0), max(before, 0) + x.shape[dim])
    builder.copy(inside, x)
    return y
