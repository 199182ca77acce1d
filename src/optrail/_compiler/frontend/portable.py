"""Right operators in place of those that ExecuTorch's portable kernels get wrong.

Its norms take the variance as a difference of two large sums, which is NaN on readings
such as 1013 ± 0.5. Its ``remainder`` of integers has the sign of the dividend.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from optrail._torch.capture import call_nodes

aten = torch.ops.aten
#: The result, the mean, and the reciprocal of the standard deviation.
_Norm = tuple[Tensor, Tensor, Tensor]


def _normalised(x: Tensor, dims: list[int], eps: float) -> _Norm:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(dims, keepdim=True)
    centred = wide - mean
    # A large mean is rounded coarsely, and a second pass takes out what that left.
    centred = centred - centred.mean(dims, keepdim=True)
    scale = ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    return (centred * scale).to(x.dtype), mean, scale


def _reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    # In a loop, ExecuTorch would point a view of a weight at the wrong memory.
    return x if list(x.shape) == list(shape) else x.clone().reshape(shape)


def _affine(
    y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]
) -> Tensor:
    y = y if weight is None else y * _reshaped(weight, shape)
    return y if bias is None else y + _reshaped(bias, shape)


def _by_channel(x: Tensor) -> list[int]:
    return [x.shape[1], *[1] * (x.dim() - 2)]


def _layer_norm(
    x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> _Norm:
    y, mean, scale = _normalised(x, list(range(-len(shape), 0)), eps)
    return _affine(y, weight, bias, shape), mean, scale


def _group_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> _Norm:
    batch, _, _, groups, eps = settings
    y, mean, scale = _normalised(_reshaped(x, [batch, groups, -1]), [2], eps)
    y = _affine(y.view(x.shape), weight, bias, _by_channel(x))
    return y, mean.squeeze(2), scale.squeeze(2)


def _instance_norm(x: Tensor, weight: Any, bias: Any, *settings: Any) -> _Norm:
    """Export writes it as a batch norm that has no running statistics."""
    y, mean, scale = _normalised(x, [0, *range(2, x.dim())], eps=settings[-1])
    return _affine(y, weight, bias, _by_channel(x)), mean.flatten(), scale.flatten()


def _remainder(x: Tensor, divisor: Any) -> Tensor:
    if torch.result_type(x, divisor).is_floating_point:
        return NotImplemented
    rest = torch.fmod(x, divisor)
    if isinstance(divisor, Tensor):
        differs = rest * divisor.sign() < 0
    else:
        differs = rest < 0 if divisor > 0 else rest > 0
    return torch.where(differs, rest + divisor, rest)


_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten._native_batch_norm_legit.no_stats: _instance_norm,
    aten.remainder.Tensor: _remainder,
    aten.remainder.Scalar: _remainder,
}


def for_portable_kernels(program: ExportedProgram) -> ExportedProgram | None:
    """The program without such operators, or None if it has none."""
    is_affected = any(
        _DECOMPOSITIONS[node.target] is not _remainder
        or not node.meta["val"].is_floating_point()
        for node in call_nodes(program)
        if node.target in _DECOMPOSITIONS
    )
    return program.run_decompositions(_DECOMPOSITIONS) if is_affected else None
