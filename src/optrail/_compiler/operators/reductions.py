"""Operators that work along axes: sums, extremes and softmax."""

from collections.abc import Sequence
from functools import partial
from math import prod

from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT, literal, typed
from optrail._compiler.operators.broadcast import cast
from optrail._compiler.operators.indexing import gather_rows
from optrail._compiler.operators.registry import operator, require_float
from optrail._pte.program import Value

Dims = Sequence[int] | int | None


def lines(p: Builder, x: Tensor, dims: Dims) -> Tensor:
    """As [outer, n, inner], where n is all of ``dims``. None or none means all."""
    dims = [dims] if isinstance(dims, int) else dims or range(x.rank)
    axes = sorted({x.axis(dim) for dim in dims}) if x.rank else []
    before = [a for a in range(x.rank) if a not in axes and a < axes[-1]]
    after = [a for a in range(x.rank) if a not in axes and a > axes[-1]]
    sizes = (prod(x.shape[a] for a in group) for group in (before, axes, after))
    return p.dense(x.permuted(before + axes + after)).reshaped(*sizes)


def _each_line(x: Tensor, item: bool = False) -> At:
    return At(x, (x.strides[0], 1), item)


def reduce(p: Builder, kernel: str, x: Tensor, dtype: str, *rest: Argument) -> Tensor:
    outer, count, inner = x.shape
    y = p.empty((outer, 1, inner), dtype)
    ends = _each_line(y, item=True), _each_line(x)
    p.call(kernel, *ends, count, inner, *rest, loops=(outer, inner))
    return y


def variance_of(p: Builder, x: Tensor, correction: float = 0) -> Tensor:
    require_float(x)
    return reduce(p, "op_var", x, FLOAT, literal(max(x.shape[1] - correction, 0)))


def _any_type(
    kernel: str, p: Builder, out: Value, x: Tensor, dims: Dims = None, *_: object
) -> Tensor:
    return reduce(p, typed(kernel, x.dtype), lines(p, x, dims), out.dtype)


def _floats(
    kernel: str, p: Builder, out: Value, x: Tensor, dims: Dims = None, *_: object
) -> Tensor:
    require_float(x := cast(p, x, out.dtype))
    return _any_type(kernel, p, out, x, dims)


def _with_place(
    name: str, p: Builder, out: Value, x: Tensor, dim: int, keepdim: bool
) -> list[Tensor]:
    x = lines(p, x, dim)
    return [
        reduce(p, typed(f"op_a{name}", x.dtype), x, x.dtype),
        reduce(p, typed(f"op_arg{name}", x.dtype), x, "int64"),
    ]


for name in ("max", "min"):
    operator(f"a{name}.out", f"{name}.unary_out")(partial(_any_type, f"op_a{name}"))
    operator(f"arg{name}.out")(partial(_any_type, f"op_arg{name}"))
    operator(f"{name}.dim_{name}")(partial(_with_place, name))
operator("any.out", "any.all_out")(partial(_any_type, "op_any"))
operator("mean.dtype_out")(lambda p, out, x, _: _floats("op_mean", p, out, x))
operator("prod.out")(lambda p, out, x, _: _floats("op_prod", p, out, x))
operator("mean.out")(partial(_floats, "op_mean"))
operator("prod.int_out")(partial(_floats, "op_prod"))


@operator("any.dims_out")
def any_dims(p: Builder, out: Value, x: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    if dims == []:  # Here, and only here, none does not mean all.
        return cast(p, cast(p, x, "bool"), out.dtype)
    return _any_type("op_any", p, out, x, dims)


@operator("sum.IntList_out")
def sum_(p: Builder, out: Value, x: Tensor, dims: Dims, *_: object) -> Tensor:
    if out.dtype == FLOAT:
        return _floats("op_sum", p, out, x, dims)
    x = cast(p, x, out.dtype) if x.dtype == FLOAT or out.dtype == "bool" else x
    return _any_type("op_sum_whole", p, out, x, dims)


@operator("var.correction_out")
def var(
    p: Builder, out: Value, x: Tensor, dims: Dims, correction: float | None, _: bool
) -> Tensor:
    return variance_of(p, lines(p, x, dims), 1 if correction is None else correction)


@operator("var.out")
def var_unbiased(
    p: Builder, out: Value, x: Tensor, dims: Dims, unbiased: bool, keepdim: bool
) -> Tensor:
    return var(p, out, x, dims, unbiased, keepdim)


@operator("var_mean.correction_out")
def var_mean(
    p: Builder, out: Value, x: Tensor, dims: Dims, correction: float | None, keep: bool
) -> list[Tensor]:
    variance = var(p, out, x, dims, correction, keep)
    return [variance, _floats("op_mean", p, out, x, dims)]


def _line_by_line(p: Builder, kernel: str, x: Tensor, dim: int) -> Tensor:
    x = lines(p, x, dim)
    y, (outer, count, inner) = p.empty(x.shape, x.dtype), x.shape
    ends = _each_line(y), _each_line(x)
    p.call(kernel, *ends, count, inner, loops=(outer, inner), reusable=[x])
    return y


def _softmax(
    kernel: str, p: Builder, out: Value, x: Tensor, dim: int, _: bool
) -> Tensor:
    require_float(x)
    return _line_by_line(p, kernel, x, dim)


operator("_softmax.out")(partial(_softmax, "op_softmax"))
operator("_log_softmax.out")(partial(_softmax, "op_log_softmax"))


@operator("cumsum.out")
def cumsum(p: Builder, out: Value, x: Tensor, dim: int, dtype: object) -> Tensor:
    kernel = "op_cumsum" if out.dtype == FLOAT else typed("op_cumsum_whole", out.dtype)
    return _line_by_line(p, kernel, cast(p, x, out.dtype), dim)


@operator("topk.values")
def topk(
    p: Builder, out: Value, x: Tensor, k: int, dim: int, largest: bool, _: bool
) -> list[Tensor]:
    x = lines(p, x, dim)
    outer, count, inner = x.shape
    rows = p.empty((outer, min(k, count), inner), "int32")
    ends, kernel = (_each_line(rows), _each_line(x)), typed("op_topk", x.dtype)
    p.call(kernel, *ends, count, inner, k, largest, loops=(outer, inner))
    return [gather_rows(p, x, 1, rows), cast(p, rows, "int64")]
