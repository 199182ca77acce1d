"""Operators that work along axes: sums, extremes and softmax."""

from collections.abc import Sequence
from functools import partial
from math import prod

from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.slow_inputs import ORDERS, SPREADS, each_of
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import FLOAT, literal, typed
from optrail._compiler.operators.broadcast import cast
from optrail._compiler.operators.indexing import gather_rows
from optrail._compiler.operators.registry import operator, require_float

Dims = Sequence[int] | int | None
#: For the kernels whose time depends on their data, what they may be slowest on.
_SLOW_INPUTS = {
    "op_any": each_of(0),
    **dict.fromkeys(("op_amax", "op_amin", "op_argmax", "op_argmin"), ORDERS),
    **dict.fromkeys(("op_sum", "op_mean", "op_var", "op_cumsum"), SPREADS),
    **dict.fromkeys(("op_softmax", "op_log_softmax", "op_logcumsumexp"), SPREADS),
}


def lines(builder: Builder, x: Tensor, dims: Dims) -> Tensor:
    """``x`` as [outer, n, inner], where a line of n elements runs over all ``dims``.

    As in ATen, None and an empty list both mean every axis.
    """
    if not x.rank:
        return x.reshaped(1, 1, 1)
    if isinstance(dims, int):
        dims = [dims]
    axes = sorted({x.axis(dim) for dim in dims or range(x.rank)})
    before = [axis for axis in range(axes[-1]) if axis not in axes]
    after = list(range(axes[-1] + 1, x.rank))
    sizes = [prod(x.shape[axis] for axis in group) for group in (before, axes, after)]
    return builder.dense(x.permuted(before + axes + after)).reshaped(*sizes)


def _each_line(x: Tensor, item: bool = False) -> Pointer:
    return Pointer(x, (x.strides[0], 1), item)


def reduce(
    builder: Builder, kernel: str, x: Tensor, dtype: str, *rest: Argument
) -> Tensor:
    """One number of type ``dtype`` from each of the `lines` of ``x``."""
    outer, count, inner = x.shape
    y = builder.empty((outer, 1, inner), dtype)
    builder.call(
        typed(kernel, x.dtype),
        _each_line(y, item=True),
        _each_line(x),
        count,
        inner,
        *rest,
        loops=(outer, inner),
        slow_inputs=_SLOW_INPUTS.get(kernel, ()),
    )
    return y


def variance_of(builder: Builder, x: Tensor, correction: float = 0) -> Tensor:
    require_float(x)
    return reduce(builder, "op_var", x, FLOAT, literal(max(x.shape[1] - correction, 0)))


def _reduce_dims(
    kernel: str,
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dims: Dims = None,
    *_: object,
) -> Tensor:
    return reduce(builder, kernel, lines(builder, x, dims), out.dtype)


def _reduce_floats(
    kernel: str,
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dims: Dims = None,
    *_: object,
) -> Tensor:
    x = cast(builder, x, out.dtype)
    require_float(x)
    return _reduce_dims(kernel, builder, out, x, dims)


def _reduce_all_floats(
    kernel: str, builder: Builder, out: TensorType, x: Tensor, dtype: object
) -> Tensor:
    return _reduce_floats(kernel, builder, out, x)


def _extreme_and_index(
    name: str, builder: Builder, out: TensorType, x: Tensor, dim: int, keepdim: bool
) -> list[Tensor]:
    x = lines(builder, x, dim)
    extreme = reduce(builder, f"op_a{name}", x, x.dtype)
    return [extreme, reduce(builder, f"op_arg{name}", x, "int64")]


for name in ("max", "min"):
    operator(f"a{name}.out", f"{name}.unary_out")(partial(_reduce_dims, f"op_a{name}"))
    operator(f"arg{name}.out")(partial(_reduce_dims, f"op_arg{name}"))
    operator(f"{name}.dim_{name}")(partial(_extreme_and_index, name))
operator("any.out", "any.all_out")(partial(_reduce_dims, "op_any"))
operator("mean.dtype_out")(partial(_reduce_all_floats, "op_mean"))
operator("prod.out")(partial(_reduce_all_floats, "op_prod"))
operator("mean.out")(partial(_reduce_floats, "op_mean"))
operator("prod.int_out")(partial(_reduce_floats, "op_prod"))


@operator("any.dims_out")
def any_dims(
    builder: Builder, out: TensorType, x: Tensor, dims: Dims, keepdim: bool
) -> Tensor:
    if dims == []:  # Here, and only here, an empty list does not mean every axis.
        return cast(builder, cast(builder, x, "bool"), out.dtype)
    return _reduce_dims("op_any", builder, out, x, dims)


@operator("sum.IntList_out")
def sum_(
    builder: Builder, out: TensorType, x: Tensor, dims: Dims, *_: object
) -> Tensor:
    if out.dtype == FLOAT:
        return _reduce_floats("op_sum", builder, out, x, dims)
    if x.dtype == FLOAT or out.dtype == "bool":
        x = cast(builder, x, out.dtype)
    return _reduce_dims("op_sum_whole", builder, out, x, dims)


@operator("var.correction_out")
def var(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dims: Dims,
    correction: float | None,
    _: bool,
) -> Tensor:
    return variance_of(
        builder, lines(builder, x, dims), 1 if correction is None else correction
    )


@operator("var.out")
def var_unbiased(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dims: Dims,
    unbiased: bool,
    keepdim: bool,
) -> Tensor:
    return var(builder, out, x, dims, unbiased, keepdim)


@operator("var_mean.correction_out")
def var_mean(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dims: Dims,
    correction: float | None,
    keep: bool,
) -> list[Tensor]:
    variance = var(builder, out, x, dims, correction, keep)
    return [variance, _reduce_floats("op_mean", builder, out, x, dims)]


def _line_by_line(builder: Builder, kernel: str, x: Tensor, dim: int) -> Tensor:
    """Apply a kernel that makes a new line of each line along ``dim``."""
    x = lines(builder, x, dim)
    outer, count, inner = x.shape
    y = builder.empty(x.shape, x.dtype)
    builder.call(
        typed(kernel, x.dtype),
        _each_line(y),
        _each_line(x),
        count,
        inner,
        loops=(outer, inner),
        reusable=[x],
        slow_inputs=_SLOW_INPUTS.get(kernel, ()),
    )
    return y


def _softmax(
    kernel: str, builder: Builder, out: TensorType, x: Tensor, dim: int, _: bool
) -> Tensor:
    require_float(x)
    return _line_by_line(builder, kernel, x, dim)


operator("_softmax.out")(partial(_softmax, "op_softmax"))
operator("_log_softmax.out")(partial(_softmax, "op_log_softmax"))


@operator("cumsum.out")
def cumsum(
    builder: Builder, out: TensorType, x: Tensor, dim: int, dtype: object
) -> Tensor:
    kernel = "op_cumsum" if out.dtype == FLOAT else "op_cumsum_whole"
    return _line_by_line(builder, kernel, cast(builder, x, out.dtype), dim)


@operator("logcumsumexp.out")
def logcumsumexp(builder: Builder, out: TensorType, x: Tensor, dim: int) -> Tensor:
    require_float(x)
    return _line_by_line(builder, "op_logcumsumexp", x, dim)


@operator("topk.values")
def topk(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    k: int,
    dim: int,
    largest: bool,
    _: bool,
) -> list[Tensor]:
    x = lines(builder, x, dim)
    outer, count, inner = x.shape
    rows = builder.empty((outer, min(k, count), inner), "int32")
    builder.call(
        typed("op_topk", x.dtype),
        _each_line(rows),
        _each_line(x),
        count,
        inner,
        k,
        largest,
        loops=(outer, inner),
        slow_inputs=ORDERS,
    )
    return [gather_rows(builder, x, 1, rows), cast(builder, rows, "int64")]
