"""Reductions, softmax and norms."""

import functools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from optrail._onnx.calls import NodeCall, UnsupportedNode
from optrail._onnx.operators.registry import CONVERTERS, converts

#: Each takes a tensor, the axes, and whether to keep them.
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": torch.sum,
    "ReduceMean": lambda x, *how: x.float().mean(*how),
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceL1": lambda x, *how: x.abs().sum(*how),
    "ReduceL2": lambda x, *how: x.square().sum(*how).sqrt(),
    "ReduceSumSquare": lambda x, *how: x.square().sum(*how),
    "ReduceLogSum": lambda x, *how: x.sum(*how).log(),
    "ReduceLogSumExp": torch.logsumexp,
}


def _reduce(function: Callable[..., Tensor], call: NodeCall) -> Tensor:
    x, axes = call.tensor(0), call.integers(1, "axes")
    keeps_axes = bool(call.attribute("keepdims"))
    if not x.numel():
        raise UnsupportedNode("it reduces an empty tensor")
    if call.attribute("noop_with_empty_axes") and not axes:
        # Each element is reduced by itself, which still squares it, say.
        result = function(x.unsqueeze(0), [0], False)
    else:
        result = function(x, axes or list(range(x.dim())), keeps_axes)
    return result if result.dtype == x.dtype else result.to(x.dtype)


for name, function in _REDUCTIONS.items():
    CONVERTERS[name] = functools.partial(_reduce, function)


@converts("ArgMax", "ArgMin")
def arg_extreme(call: NodeCall) -> Tensor:
    function = torch.argmax if call.node.operator == "ArgMax" else torch.argmin
    x, axis = call.tensor(0), call.attribute("axis")
    keeps_axis = bool(call.attribute("keepdims"))
    if call.attribute("select_last_index"):
        return x.shape[axis] - 1 - function(x.flip(axis), axis, keeps_axis)
    return function(x, axis, keeps_axis)


@converts("CumSum")
def cumulative_sum(call: NodeCall) -> Tensor:
    x, (axis,) = call.tensor(0), call.integers(1, "axis")
    is_reversed = call.attribute("reverse")
    if is_reversed:
        x = x.flip(axis)
    if call.attribute("exclusive"):
        zeros = torch.zeros_like(x.narrow(axis, 0, 1))
        x = torch.cat([zeros, x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    sums = x.cumsum(axis, dtype=x.dtype)
    return sums.flip(axis) if is_reversed else sums


@converts("Softmax", "LogSoftmax")
def softmax(call: NodeCall) -> Tensor:
    function = torch.softmax if call.node.operator == "Softmax" else torch.log_softmax
    x, axis = call.tensor(0), call.attribute("axis")
    # Before opset 13, it runs over all axes from that one on.
    if call.node.opset < 13 and math.prod(x.shape[axis:]) != x.shape[axis]:
        return function(x.flatten(axis), -1).reshape(x.shape)
    return function(x, axis)


@converts("BatchNormalization")
def batch_norm(call: NodeCall) -> Tensor:
    call.ignore("momentum")  # Only training uses it.
    x, scale, bias, mean, variance = call.tensors()
    return F.batch_norm(x, mean, variance, scale, bias, eps=call.attribute("epsilon"))


@converts("InstanceNormalization")
def instance_norm(call: NodeCall) -> Tensor:
    x, scale, bias = call.tensors()
    return F.group_norm(x, x.shape[1], scale, bias, call.attribute("epsilon"))


@converts("GroupNormalization")
def group_norm(call: NodeCall) -> Tensor:
    call.ignore("stash_type")
    (x, scale, bias), groups = call.tensors(), call.attribute("num_groups")
    if len(scale) != x.shape[1]:  # Before opset 21, each group has one of each.
        scale, bias = (
            it.repeat_interleave(x.shape[1] // groups) for it in (scale, bias)
        )
    return F.group_norm(x, groups, scale, bias, call.attribute("epsilon"))


@converts("LayerNormalization")
def layer_norm(call: NodeCall) -> tuple[Tensor, ...]:
    call.ignore("stash_type")
    x, scale, bias = call.tensor(0), call.tensor(1), call.tensor(2)
    shape, epsilon = x.shape[call.attribute("axis") :], call.attribute("epsilon")
    if all(it is None or it.shape == shape for it in (scale, bias)):
        return tuple(torch.native_layer_norm(x, shape, scale, bias, epsilon))
    y, *statistics = torch.native_layer_norm(x, shape, None, None, epsilon)
    return (y * scale if bias is None else y * scale + bias, *statistics)


@converts("RMSNormalization")
def rms_norm(call: NodeCall) -> Tensor:
    call.ignore("stash_type")
    x, scale = call.tensors()
    shape = x.shape[call.attribute("axis") :]
    return F.rms_norm(x, shape, eps=call.attribute("epsilon")) * scale


@converts("LpNormalization")
def lp_norm(call: NodeCall) -> Tensor:
    smallest = torch.finfo(torch.float32).tiny  # So that zeros stay zeros.
    return F.normalize(
        call.tensor(0), call.attribute("p"), call.attribute("axis"), smallest
    )
