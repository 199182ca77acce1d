"""Batch, layer, instance and group normalization."""

from collections.abc import Sequence
from math import prod

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT, literal
from optrail._compiler.operators.broadcast import Operand, apply
from optrail._compiler.operators.reductions import lines, reduce, variance_of
from optrail._compiler.operators.registry import operator, require_float
from optrail._pte.program import Value


def _scale(p: Builder, variance: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """What a normalization multiplies by; worked out now if that can be done."""
    if variance.is_constant and (not weight or weight.is_constant):
        with np.errstate(all="ignore"):
            scale = 1 / np.sqrt(variance.numbers() + np.float32(eps))
            scale = scale * weight.numbers() if weight else scale
        return p.constant(scale, variance.buffer.index)
    shape = np.broadcast_shapes(variance.shape, weight.shape if weight else ())
    return apply(p, "norm_scale", shape, FLOAT, variance, weight or 1.0, eps)


def _moments(p: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    variance = variance_of(p, x)
    return reduce(p, "op_mean", x, FLOAT), variance


@operator("native_layer_norm.out")
def layer_norm(
    p: Builder,
    out: Value,
    x: Tensor,
    shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    require_float(x, weight, bias)
    x = lines(p, x, range(-len(shape), 0))
    y, (rows, count, _) = p.empty(x.shape), x.shape
    mean, variance = _moments(p, x)  # Dropped later, unless something reads them.
    affine = (each and each.reshaped(count) for each in (weight, bias))
    given = At(x, (count,)), *affine, literal(eps), count
    p.call("op_layer_norm", At(y, (count,)), *given, loops=(rows,), reusable=[x])
    return [y, mean, _scale(p, variance, None, eps)]


def _normalize(
    p: Builder,
    x: Tensor,
    moments: Sequence[Tensor],
    affine: Sequence[Tensor | None],
    eps: float,
) -> Tensor:
    """``x`` is [batch, groups, channels, n], and the moments are a group's."""
    require_float(x, *moments, *affine)
    _, groups, channels, _ = x.shape
    mean, variance = (t.reshaped(t.size // groups, groups, 1, 1) for t in moments)
    weight, bias = (t and t.reshaped(groups, channels, 1) for t in affine)
    operands: list[Operand] = [x, mean, _scale(p, variance, weight, eps), bias or 0.0]
    return apply(p, "normalize", x.shape, FLOAT, *operands)


@operator("_native_batch_norm_legit_no_training.out")
def batch_norm(
    p: Builder,
    out: Value,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    x = x.reshaped(*x.shape[:2], 1, prod(x.shape[2:]))
    y = _normalize(p, x, (mean, variance), (weight, bias), eps)
    return [y, p.empty([0]), p.empty([0])]


def _by_own_moments(
    p: Builder, x: Tensor, dims: list[int], affine: Sequence[Tensor | None], eps: float
) -> list[Tensor]:
    mean, variance = _moments(p, lines(p, x, dims))
    y = _normalize(p, x, (mean, variance), affine, eps)
    return [y, mean, _scale(p, variance, None, eps)]


@operator("_native_batch_norm_legit.no_stats_out")
def instance_norm(
    p: Builder,
    out: Value,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    x = x.reshaped(*x.shape[:2], 1, prod(x.shape[2:]))
    return _by_own_moments(p, x, [0, 2, 3], (weight, bias), eps)


@operator("native_group_norm.out")
def group_norm(
    p: Builder,
    out: Value,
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
    return _by_own_moments(p, x, [2, 3], (weight, bias), eps)
