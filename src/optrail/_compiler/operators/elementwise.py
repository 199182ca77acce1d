"""Operators that compute each element by itself."""

from functools import partial

from optrail._compiler.errors import Refusal
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT, typed
from optrail._compiler.operators.broadcast import Operand, apply, cast
from optrail._compiler.operators.registry import operator
from optrail._pte.program import Value

#: Operators whose arguments are just those of the C function of the same name.
_PLAIN = {
    "out": """
        abs acos asin atan atan2 cos cosh elu erf exp expm1 leaky_relu log log10 log1p
        log2 logical_and logical_not logical_or logical_xor maximum minimum neg
        reciprocal relu rsqrt sigmoid sign sin sinh sqrt tan tanh""",
    "out Scalar_out": "div mul",
    "Tensor_out Scalar_out": "eq ge gt le lt ne bitwise_and bitwise_or bitwise_xor",
    "self_out": "where",
}
_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal", 1: "cast"}


def each(function: str, p: Builder, out: Value, *operands: Operand) -> Tensor:
    return apply(p, function, out.shape, out.dtype, *operands)


def _rounding(function: str, p: Builder, out: Value, x: Tensor) -> Tensor:
    return each(function, p, out, x) if x.dtype == FLOAT else x


def _float_test(function: str, p: Builder, out: Value, x: Tensor) -> Tensor:
    return each(function, p, out, cast(p, x, FLOAT))


def _dividing(function: str, p: Builder, out: Value, a: Tensor, b: Operand) -> Tensor:
    if out.dtype != FLOAT:
        if isinstance(b, Tensor):
            p.check(typed("has_zero", b.dtype), b, b.size)
        elif b == 0:
            raise Refusal("with a divisor of zero")
    return each(function, p, out, a, b)


for overloads, functions in _PLAIN.items():
    for name in functions.split():
        operator(*(f"{name}.{it}" for it in overloads.split()))(partial(each, name))
for name in ("ceil", "floor", "round", "trunc"):
    operator(f"{name}.out")(partial(_rounding, name))
for name in ("isinf", "isnan"):
    operator(f"{name}.out")(partial(_float_test, name))
for name in ("fmod", "remainder"):
    operator(f"{name}.Tensor_out", f"{name}.Scalar_out")(partial(_dividing, name))
operator("floor_divide.out")(partial(_dividing, "div_floor"))


@operator("add.out", "add.Scalar_out")
def add(p: Builder, out: Value, a: Operand, b: Operand, alpha: float) -> Tensor:
    if alpha == 1:
        return each("add", p, out, a, b)
    return each("add_scaled", p, out, a, b, alpha)


@operator("sub.out", "sub.Scalar_out")
def sub(p: Builder, out: Value, a: Operand, b: Operand, alpha: float) -> Tensor:
    return each("sub", p, out, a, b) if alpha == 1 else add(p, out, a, b, -alpha)


@operator("rsub.Scalar_out")
def rsub(p: Builder, out: Value, a: Tensor, b: float, alpha: float) -> Tensor:
    return sub(p, out, b, a, alpha)


@operator("div.out_mode", "div.Scalar_mode_out")
def div(p: Builder, out: Value, a: Tensor, b: Operand, mode: str | None) -> Tensor:
    functions = {None: "div", "floor": "div_floor", "trunc": "div_trunc"}
    return _dividing(functions[mode], p, out, a, b)


@operator("pow.Tensor_Scalar_out", "pow.Tensor_Tensor_out", "pow.Scalar_out")
def power(p: Builder, out: Value, x: Operand, exponent: Operand) -> Tensor:
    if not isinstance(exponent, Tensor) and exponent in _POWERS:
        return each(_POWERS[exponent], p, out, x)
    return each("pow", p, out, x, exponent)


@operator("clamp.out", "clamp.Tensor_out", "hardtanh.out")
def clamp(
    p: Builder, out: Value, x: Tensor, low: Operand | None, high: Operand | None
) -> Tensor:
    if low is None:
        return x if high is None else each("minimum", p, out, x, high)
    if high is None:
        return each("maximum", p, out, x, low)
    return each("clamp", p, out, x, low, high)


@operator("gelu.out")
def gelu(p: Builder, out: Value, x: Tensor, approximate: str) -> Tensor:
    return each({"none": "gelu", "tanh": "gelu_tanh"}[approximate], p, out, x)


@operator("masked_fill.Scalar_out")
def masked_fill(p: Builder, out: Value, x: Tensor, mask: Tensor, fill: float) -> Tensor:
    return each("where", p, out, mask, fill, x)


@operator("bitwise_not.out")
def bitwise_not(p: Builder, out: Value, x: Tensor) -> Tensor:
    return each("logical_not" if x.dtype == "bool" else "bitwise_not", p, out, x)
