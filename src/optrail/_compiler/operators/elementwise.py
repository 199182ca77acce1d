"""Operators that compute each element by itself."""

from functools import partial

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.slow_inputs import each_of
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import FLOAT, typed
from optrail._compiler.operators.broadcast import Operand, apply, cast
from optrail._compiler.operators.registry import operator

#: Operators whose arguments are just those of the C function of the same name. Each
#: key lists the overloads that its operators have.
_PLAIN = {
    "out": """
        abs acos asin atan atan2 cos cosh elu erf exp expm1 leaky_relu log log10 log1p
        log2 logical_and logical_not logical_or logical_xor maximum minimum neg
        reciprocal relu rsqrt sigmoid sign sin sinh sqrt tan tanh""",
    "out Scalar_out": "div mul",
    "Tensor_out Scalar_out": "eq ge gt le lt ne bitwise_and bitwise_or bitwise_xor",
}
#: The exponents for which another function is quicker.
_POWERS = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal", 1: "cast"}


def each(
    function: str, builder: Builder, out: TensorType, *operands: Operand
) -> Tensor:
    """Apply a C function to each element."""
    return apply(builder, function, out.shape, out.dtype, *operands)


def _rounding(function: str, builder: Builder, out: TensorType, x: Tensor) -> Tensor:
    """An integer is round already."""
    return each(function, builder, out, x) if x.dtype == FLOAT else x


def _float_test(function: str, builder: Builder, out: TensorType, x: Tensor) -> Tensor:
    return each(function, builder, out, cast(builder, x, FLOAT))


def _dividing(
    function: str, builder: Builder, out: TensorType, a: Tensor, b: Operand
) -> Tensor:
    """Integers need a check first, since C may not divide them by zero."""
    if out.dtype != FLOAT:
        if isinstance(b, Tensor):
            builder.check(typed("has_zero", b.dtype), b, b.size, passing=1)
        elif b == 0:
            raise UnsupportedCall("with a divisor of zero")
    return each(function, builder, out, a, b)


for overloads, functions in _PLAIN.items():
    for name in functions.split():
        for overload in overloads.split():
            operator(f"{name}.{overload}")(partial(each, name))
for name in ("ceil", "floor", "round", "trunc"):
    operator(f"{name}.out")(partial(_rounding, name))
for name in ("isinf", "isnan"):
    operator(f"{name}.out")(partial(_float_test, name))
for name in ("fmod", "remainder"):
    operator(f"{name}.Tensor_out", f"{name}.Scalar_out")(partial(_dividing, name))
operator("floor_divide.out")(partial(_dividing, "div_floor"))


@operator("add.out", "add.Scalar_out")
def add(
    builder: Builder, out: TensorType, a: Operand, b: Operand, alpha: float
) -> Tensor:
    if alpha == 1:
        return each("add", builder, out, a, b)
    return each("add_scaled", builder, out, a, b, alpha)


@operator("sub.out", "sub.Scalar_out")
def sub(
    builder: Builder, out: TensorType, a: Operand, b: Operand, alpha: float
) -> Tensor:
    return (
        each("sub", builder, out, a, b)
        if alpha == 1
        else add(builder, out, a, b, -alpha)
    )


@operator("rsub.Scalar_out")
def rsub(
    builder: Builder, out: TensorType, a: Tensor, b: float, alpha: float
) -> Tensor:
    return sub(builder, out, b, a, alpha)


@operator("div.out_mode", "div.Scalar_mode_out")
def div(
    builder: Builder, out: TensorType, a: Tensor, b: Operand, mode: str | None
) -> Tensor:
    functions = {None: "div", "floor": "div_floor", "trunc": "div_trunc"}
    return _dividing(functions[mode], builder, out, a, b)


@operator("pow.Tensor_Scalar_out", "pow.Tensor_Tensor_out", "pow.Scalar_out")
def power(builder: Builder, out: TensorType, x: Operand, exponent: Operand) -> Tensor:
    if not isinstance(exponent, Tensor) and exponent in _POWERS:
        return each(_POWERS[exponent], builder, out, x)
    return each("pow", builder, out, x, exponent)


@operator("clamp.out", "clamp.Tensor_out", "hardtanh.out")
def clamp(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    low: Operand | None,
    high: Operand | None,
) -> Tensor:
    if low is None:
        return x if high is None else each("minimum", builder, out, x, high)
    if high is None:
        return each("maximum", builder, out, x, low)
    return each("clamp", builder, out, x, low, high)


@operator("gelu.out")
def gelu(builder: Builder, out: TensorType, x: Tensor, approximate: str) -> Tensor:
    return each({"none": "gelu", "tanh": "gelu_tanh"}[approximate], builder, out, x)


@operator("where.self_out")
def where(
    builder: Builder, out: TensorType, condition: Tensor, a: Tensor, b: Tensor
) -> Tensor:
    are_whole_results = all((x.size, x.dtype) == (out.size, out.dtype) for x in (a, b))
    if condition.size != 1 or out.size == 1 or not are_whole_results:
        return each("where", builder, out, condition, a, b)
    # One condition for all elements, such as whether this is the first call.
    y = builder.empty(out.shape, out.dtype)
    builder.call(
        typed("op_copy_either", y.dtype),
        y,
        Pointer(condition, item=True),
        a,
        b,
        y.size,
        reusable=[a, b],
        slow_inputs=each_of(0, 1),
    )
    return y


@operator("masked_fill.Scalar_out")
def masked_fill(
    builder: Builder, out: TensorType, x: Tensor, mask: Tensor, fill: float
) -> Tensor:
    return each("where", builder, out, mask, fill, x)


@operator("bitwise_not.out")
def bitwise_not(builder: Builder, out: TensorType, x: Tensor) -> Tensor:
    return each("logical_not" if x.dtype == "bool" else "bitwise_not", builder, out, x)
