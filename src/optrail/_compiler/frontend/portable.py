"""Right operators in place of those that ExecuTorch's portable kernels get wrong.

Its norms take the variance as a difference of two large sums, which is NaN on readings
such as 1013 ± 0.5. Its sums have one float32 accumulator, which loses the signal under
such an offset. Its ``remainder`` of integers has the sign of the dividend.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from optrail._compiler.frontend.passes.pooling import LONGEST_PLAIN_SUM
from optrail._torch.capture import call_nodes

aten = torch.ops.aten
#: A norm centres its input first, so its sums stay accurate for longer. On a chip
#: with no float64 unit, a wider sum is slow.
_LONGEST_PLAIN_NORM = 1024
#: The axes to reduce. None, or an empty list, means all.
_Dims = Sequence[int] | None


class _Norm(NamedTuple):
    result: Tensor
    mean: Tensor
    #: The reciprocal of the standard deviation.
    scale: Tensor


def for_portable_kernels(program: ExportedProgram) -> ExportedProgram | None:
    """The program without such operators, or None if it has none."""
    if any(map(_is_wrong, call_nodes(program))):
        return program.run_decompositions(_DECOMPOSITIONS)
    return None


def _is_wrong(call: Node) -> bool:
    """Whether the operator has a replacement that applies to these arguments."""
    if call.target not in _DECOMPOSITIONS:
        return False

    def without_data(argument: Node) -> Any:
        value = argument.meta["val"]
        if isinstance(value, Tensor):
            return torch.empty(value.shape, dtype=value.dtype, device="meta")
        return value

    args, kwargs = map_arg((call.args, call.kwargs), without_data)
    return _DECOMPOSITIONS[call.target](*args, **kwargs) is not NotImplemented


def _count(x: Tensor, dims: _Dims) -> int:
    """How many elements of ``x`` go into each result of a reduction."""
    if not dims or not x.dim():
        return x.numel()
    return math.prod(x.shape[dim] for dim in dims)


def _is_long_sum(x: Tensor, dims: _Dims, dtype: torch.dtype | None = None) -> bool:
    is_float32 = (dtype or x.dtype) == torch.float32
    return is_float32 and _count(x, dims) > LONGEST_PLAIN_SUM


def _sum(
    x: Tensor, dims: _Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if not _is_long_sum(x, dims, dtype):
        return NotImplemented
    return x.sum(dims, keepdim, dtype=torch.float64).float()


def _mean(
    x: Tensor, dims: _Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    # The means of `_moments` come here too, and have chosen their own dtype.
    if dtype is not None or not _is_long_sum(x, dims):
        return NotImplemented
    return x.mean(dims, keepdim, dtype=torch.float64).float()


def _cumsum(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    if not _is_long_sum(x, [dim], dtype):
        return NotImplemented
    return x.cumsum(dim, dtype=torch.float64).float()


def _moments(x: Tensor, dims: _Dims) -> tuple[Tensor, Tensor, Tensor]:
    """``x`` less its mean, that mean, and the variance. All keep their axes."""
    is_long = _count(x, dims) > _LONGEST_PLAIN_NORM
    dtype = torch.float64 if is_long else x.dtype

    def mean_of(values: Tensor) -> Tensor:
        return values.mean(dims, keepdim=True, dtype=dtype).to(x.dtype)

    mean = mean_of(x)
    centred = x - mean
    # A large mean is rounded coarsely, and a second pass takes out what that left.
    centred = centred - mean_of(centred)
    return centred, mean, mean_of(centred * centred)


def _var(
    x: Tensor, dims: _Dims = None, *, correction: Any = None, keepdim: bool = False
) -> Tensor:
    if not _is_long_sum(x, dims):
        return NotImplemented
    count = _count(x, dims)
    divisor = count - (1 if correction is None else correction)
    if divisor <= 0:
        return NotImplemented
    _, _, biased = _moments(x, dims)
    variance = biased * (count / divisor)
    return variance if keepdim else variance.squeeze(list(dims or range(x.dim())))


def _var_mean(
    x: Tensor, dims: _Dims = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    variance = _var(x, dims, correction=correction, keepdim=keepdim)
    if variance is NotImplemented:
        return NotImplemented
    return variance, _mean(x, dims, keepdim)


def _normalised(x: Tensor, dims: list[int], eps: float) -> _Norm:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    centred, mean, variance = _moments(wide, dims)
    scale = (variance + eps).rsqrt()
    return _Norm((centred * scale).to(x.dtype), mean, scale)


def _reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    # In a loop, ExecuTorch would point a view of a weight at the wrong memory.
    return x if list(x.shape) == list(shape) else x.clone().reshape(shape)


def _affine(
    y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]
) -> Tensor:
    """``y * weight + bias``, where each of the two that is given has ``shape``."""
    if weight is not None:
        y = y * _reshaped(weight, shape)
    if bias is not None:
        y = y + _reshaped(bias, shape)
    return y


def _channel_shape(x: Tensor) -> list[int]:
    """The shape in which one number for each channel broadcasts against ``x``."""
    return [x.shape[1], *[1] * (x.dim() - 2)]


def _layer_norm(
    x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, ...]:
    norm = _normalised(x, list(range(-len(shape), 0)), eps)
    return _affine(norm.result, weight, bias, shape), norm.mean, norm.scale


def _group_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    batch: int,
    channels: int,
    positions: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...]:
    norm = _normalised(_reshaped(x, [batch, groups, -1]), [2], eps)
    y = _affine(norm.result.view(x.shape), weight, bias, _channel_shape(x))
    return y, norm.mean.squeeze(2), norm.scale.squeeze(2)


def _instance_norm(
    x: Tensor, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    """An instance norm, which export writes as a batch norm with no statistics."""
    norm = _normalised(x, [0, *range(2, x.dim())], eps)
    y = _affine(norm.result, weight, bias, _channel_shape(x))
    return y, norm.mean.flatten(), norm.scale.flatten()


def _remainder(x: Tensor, divisor: Any) -> Tensor:
    if torch.result_type(x, divisor).is_floating_point:
        return NotImplemented
    rest = torch.fmod(x, divisor)
    if isinstance(divisor, Tensor):
        has_wrong_sign = rest * divisor.sign() < 0
    elif divisor > 0:
        has_wrong_sign = rest < 0
    else:
        has_wrong_sign = rest > 0
    return torch.where(has_wrong_sign, rest + divisor, rest)


#: Each gives ``NotImplemented`` for arguments on which the portable kernel is right.
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.sum.dim_IntList: _sum,
    aten.mean.dim: _mean,
    aten.mean.default: _mean,
    aten.cumsum.default: _cumsum,
    aten.var.correction: _var,
    aten.var_mean.correction: _var_mean,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten._native_batch_norm_legit.no_stats: _instance_norm,
    aten.remainder.Tensor: _remainder,
    aten.remainder.Scalar: _remainder,
}
