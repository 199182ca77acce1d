"""Operators that compute each element by itself."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from optrail._onnx.calls import NodeCall, UnsupportedNode
from optrail._onnx.operators.registry import CONVERTERS, converts
from optrail._onnx.protos import DTYPES, type_name


def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


#: A function of one tensor, and the attributes that are its further arguments.
_UNARY: dict[str, tuple[Any, ...]] = {
    "Abs": (torch.abs,),
    "Acos": (torch.acos,),
    "Asin": (torch.asin,),
    "Atan": (torch.atan,),
    "Ceil": (torch.ceil,),
    "Celu": (F.celu, "alpha"),
    "Cos": (torch.cos,),
    "Cosh": (torch.cosh,),
    "Elu": (F.elu, "alpha"),
    "Erf": (torch.erf,),
    "Exp": (torch.exp,),
    "Floor": (torch.floor,),
    "Gelu": (lambda x, form: F.gelu(x, approximate=form), "approximate"),
    "HardSigmoid": (hard_sigmoid, "alpha", "beta"),
    "HardSwish": (F.hardswish,),
    "Identity": (lambda x: x,),
    "IsNaN": (torch.isnan,),
    "LeakyRelu": (F.leaky_relu, "alpha"),
    "Log": (torch.log,),
    "Mish": (F.mish,),
    "Neg": (torch.neg,),
    "Not": (torch.logical_not,),
    "Reciprocal": (torch.reciprocal,),
    "Relu": (torch.relu,),
    "Round": (torch.round,),
    "Selu": (lambda x, alpha, gamma: F.elu(x, alpha) * gamma, "alpha", "gamma"),
    "Sigmoid": (torch.sigmoid,),
    "Sign": (torch.sign,),
    "Sin": (torch.sin,),
    "Sinh": (torch.sinh,),
    "Softplus": (F.softplus,),
    "Softsign": (F.softsign,),
    "Sqrt": (torch.sqrt,),
    "Swish": (lambda x, alpha: x * torch.sigmoid(x * alpha), "alpha"),
    "Tan": (torch.tan,),
    "Tanh": (torch.tanh,),
    "ThresholdedRelu": (lambda x, alpha: F.threshold(x, alpha, 0), "alpha"),
}
#: Python's operators, for which either side may be a plain number.
_BINARY = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
#: These combine any number of tensors, two at a time.
_COMBINING = {
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Sum": torch.add,
}


def _unary(function: Callable[..., Tensor], names: list[str], call: NodeCall) -> Tensor:
    return function(call.tensor(0), *map(call.attribute, names))


def _binary(function: Callable[..., Tensor], call: NodeCall) -> Tensor:
    return function(
        call.number_or_tensor(0, beside=1), call.number_or_tensor(1, beside=0)
    )


def _combining(function: Callable[..., Tensor], call: NodeCall) -> Tensor:
    return functools.reduce(function, call.tensors())


for name, (function, *attributes) in _UNARY.items():
    CONVERTERS[name] = functools.partial(_unary, function, attributes)
for name, function in _BINARY.items():
    CONVERTERS[name] = functools.partial(_binary, function)
for name, function in _COMBINING.items():
    CONVERTERS[name] = functools.partial(_combining, function)


@converts("Mean")
def mean(call: NodeCall) -> Tensor:
    return _combining(torch.add, call) / len(call.values)


def _divisor(call: NodeCall) -> Any:
    divisor = call.number_or_tensor(1, beside=0)
    if isinstance(divisor, Tensor) and not divisor.is_floating_point():
        # ONNX leaves the result open for 0. The made-up example is all zeros.
        return divisor if call.is_constant(1) else torch.where(divisor == 0, 1, divisor)
    return divisor


@converts("Div")
def divide(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    rounding = None if x.is_floating_point() else "trunc"
    return torch.div(x, _divisor(call), rounding_mode=rounding)


@converts("Mod")
def modulo(call: NodeCall) -> Tensor:
    function = torch.fmod if call.attribute("fmod") else torch.remainder
    return function(call.tensor(0), _divisor(call))


@converts("Pow")
def power(call: NodeCall) -> Tensor:
    base = call.tensor(0)
    return torch.pow(base, call.number_or_tensor(1, beside=0)).to(base.dtype)


@converts("Clip")
def clip(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    if all(call.value(limit) is None for limit in (1, 2)):
        return x
    if any(isinstance(call.value(limit), Tensor) for limit in (1, 2)):
        return torch.clamp(x, call.tensor(1), call.tensor(2))
    low, high = (None if it is None else it.item() for it in map(call.value, (1, 2)))
    return torch.clamp(x, low, high)


@converts("PRelu")
def prelu(call: NodeCall) -> Tensor:
    x, slope = call.tensor(0), call.value(1)
    shape = [1] * (x.dim() - len(slope.shape)) + list(slope.shape)
    is_by_channel = all(size == 1 for axis, size in enumerate(shape) if axis != 1)
    if is_by_channel and call.is_constant(1) and x.is_floating_point():
        return F.prelu(x, call.rearranged(1, slope.ravel()))
    return torch.where(x > 0, x, x * call.tensor(1))


@converts("Where")
def where(call: NodeCall) -> Tensor:
    return torch.where(*call.tensors())


@converts("IsInf")
def is_infinite(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    found = torch.isinf(x)
    if not call.attribute("detect_negative"):
        found = found & (x > 0)
    if not call.attribute("detect_positive"):
        found = found & (x < 0)
    return found


@converts("Cast")
def cast(call: NodeCall) -> Tensor:
    call.ignore("saturate", "round_mode")  # They are for 8-bit floats.
    target = call.attribute("to")
    if target not in DTYPES:
        raise UnsupportedNode(f"it casts to {type_name(target)}")
    return _as_dtype(call.tensor(0), DTYPES[target])


@converts("CastLike")
def cast_like(call: NodeCall) -> Any:
    call.ignore("saturate", "round_mode")
    dtype = call.tensor(1).dtype
    if call.is_constant(0):
        return call.value(0).astype(str(dtype).removeprefix("torch."))
    return _as_dtype(call.tensor(0), dtype)


def _as_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)


@converts("Dropout")
def dropout(call: NodeCall) -> Tensor:
    call.ignore("ratio", "seed")
    if call.constant(2, "training_mode"):
        raise UnsupportedNode("it is in training mode")
    return call.tensor(0)
