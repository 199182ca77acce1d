"""Batch, layer, instance and group normalization."""

from collections.abc import Sequence
from math import prod

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.slow_inputs import SPREADS
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import FLOAT, literal
from optrail._compiler.operators.broadcast import apply
from optrail._compiler.operators.reductions import lines, reduce, variance_of
from optrail._compiler.operators.registry import operator, require_float


def _scale(
    builder: Builder, variance: Tensor, weight: Tensor | None, eps: float
) -> Tensor:
    """What a normalization multiplies by; worked out now if that can be done."""
    if variance.is_constant and (weight is None or weight.is_constant):
        with np.errstate(all="ignore"):
            scale = 1 / np.sqrt(variance.numbers() + np.float32(eps))
            if weight:
                scale = scale * weight.numbers()
        return builder.constant(scale, variance.symbol)
    shape = np.broadcast_shapes(variance.shape, weight.shape if weight else ())
    return apply(builder, "norm_scale", shape, FLOAT, variance, weight or 1.0, eps)


def _moments(builder: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of each of the `lines` of ``x``."""
    variance = variance_of(builder, x)
    return reduce(builder, "op_mean", x, FLOAT), variance


@operator("native_layer_norm.out")
def layer_norm(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    require_float(x, weight, bias)
    x = lines(builder, x, range(-len(shape), 0))
    rows, count, _ = x.shape
    y = builder.empty(x.shape)
    mean, variance = _moments(builder, x)  # Dropped later, unless something reads them.
    builder.call(
        "op_layer_norm",
        Pointer(y, (count,)),
        Pointer(x, (count,)),
        weight.reshaped(count) if weight else None,
        bias.reshaped(count) if bias else None,
        literal(eps),
        count,
        loops=(rows,),
        reusable=[x],
        slow_inputs=SPREADS,
    )
    return [y, mean, _scale(builder, variance, None, eps)]


def _normalize(
    builder: Builder,
    x: Tensor,
    moments: Sequence[Tensor],
    affine: Sequence[Tensor | None],
    eps: float,
) -> Tensor:
    """Subtract each group's mean, and scale by its variance and the ``affine`` pair.

    ``x`` is [batch, groups, channels, n].
    """
    require_float(x, *moments, *affine)
    _, groups, channels, _ = x.shape
    mean, variance = (t.reshaped(t.size // groups, groups, 1, 1) for t in moments)
    weight, bias = (t.reshaped(groups, channels, 1) if t else None for t in affine)
    scale = _scale(builder, variance, weight, eps)
    return apply(builder, "normalize", x.shape, FLOAT, x, mean, scale, bias or 0.0)


@operator("_native_batch_norm_legit_no_training.out")
def batch_norm(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    x = x.reshaped(*x.shape[:2], 1, prod(x.shape[2:]))
    y = _normalize(builder, x, (mean, variance), (weight, bias), eps)
    return [y, builder.empty([0]), builder.empty([0])]


def _by_own_moments(
    builder: Builder,
    x: Tensor,
    dims: list[int],
    affine: Sequence[Tensor | None],
    eps: float,
) -> list[Tensor]:
    """Normalize over ``dims``. Like ATen, also return the mean and the scale."""
    mean, variance = _moments(builder, lines(builder, x, dims))
    y = _normalize(builder, x, (mean, variance), affine, eps)
    return [y, mean, _scale(builder, variance, None, eps)]


@operator("_native_batch_norm_legit.no_stats_out")
def instance_norm(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    x = x.reshaped(*x.shape[:2], 1, prod(x.shape[2:]))
    return _by_own_moments(builder, x, [0, 2, 3], (weight, bias), eps)


@operator("native_group_norm.out")
def group_norm(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    count: int,
    groups: int,
    eps: float,
) -> list[Tensor]:
    x = x.reshaped(batch, groups, channels // groups, count)
    return _by_own_moments(builder, x, [2, 3], (weight, bias), eps)
