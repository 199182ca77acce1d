"""Operators that reshape, join, cut or pad."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optrail._onnx.calls import NodeCall, UnsupportedNode
from optrail._onnx.operators.registry import converts


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """A subscript that applies ``index`` to one axis, counted from the front."""
    return (*[slice(None)] * axis, index)


def constant_padded(
    x: Tensor, before: list[int], after: list[int], number: float = 0
) -> Tensor:
    """Pad the last axes, of which the lists have one amount each."""
    pairs = list(zip(before, after, strict=True))
    while pairs and pairs[0] == (0, 0):
        del pairs[0]
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    return F.pad(x, amounts, value=number) if amounts else x


@converts("Shape")
def shape(call: NodeCall) -> np.ndarray:
    sizes = call.value(0).shape[call.attribute("start") : call.attribute("end")]
    return np.array([int(size) for size in sizes], np.int64)


@converts("Size")
def size(call: NodeCall) -> np.ndarray:
    return np.array(int(call.value(0).numel()), np.int64)


@converts("Reshape")
def reshape(call: NodeCall) -> Tensor:
    x, sizes = call.tensor(0), call.integers(1, "shape")
    if not call.attribute("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@converts("Flatten")
def flatten(call: NodeCall) -> Tensor:
    x, axis = call.tensor(0), call.attribute("axis")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@converts("Squeeze")
def squeeze(call: NodeCall) -> Tensor:
    x, axes = call.tensor(0), call.integers(1, "axes")
    if not axes:
        return x.squeeze()
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"the axes {axes} of {list(x.shape)} are not all 1")
    return x.squeeze(axes)


@converts("Unsqueeze")
def unsqueeze(call: NodeCall) -> Tensor:
    x, axes = call.tensor(0), call.integers(1, "axes")
    rank = x.dim() + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@converts("Transpose")
def transpose(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    return x.permute(call.attribute("perm", list(reversed(range(x.dim())))))


@converts("Expand")
def expand(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    return x.expand(np.broadcast_shapes(tuple(x.shape), call.integers(1, "shape")))


@converts("Tile")
def tile(call: NodeCall) -> Tensor:
    return call.tensor(0).repeat(call.integers(1, "repeats"))


@converts("Concat")
def concat(call: NodeCall) -> Tensor:
    return torch.cat(call.tensors(), call.attribute("axis"))


@converts("Split")
def split(call: NodeCall) -> tuple[Tensor, ...]:
    x, axis = call.tensor(0), call.attribute("axis")
    count = call.attribute("num_outputs", len(call.node.outputs))
    sizes = call.integers(1, "split") or math.ceil(x.shape[axis] / count)
    return tuple(x.split(sizes, axis))


@converts("Slice")
def slice_(call: NodeCall) -> Tensor:
    x = call.tensor(0)
    starts, ends = call.integers(1, "starts"), call.integers(2, "ends")
    axes = call.integers(3, "axes") or range(len(starts))
    steps = call.integers(4, "steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis, length = axis % x.dim(), x.shape[axis]
        if step > 0:
            x = x[along(axis, slice(start, end, step))]
            continue
        # Unlike Python, ONNX moves a start before the axis to its first place.
        kept = range(length)[max(start, -length) : end : step]
        forwards = slice(kept[-1], kept[0] + 1, -step) if kept else slice(0, 0)
        x = x[along(axis, forwards)].flip(axis)
    return x


@converts("ReverseSequence")
def reverse_sequence(call: NodeCall) -> Tensor:
    x, lengths = call.tensor(0), call.integers(1, "sequence_lens")
    time_axis, batch_axis = call.attribute("time_axis"), call.attribute("batch_axis")
    steps = x.shape[time_axis]
    if set(lengths) == {steps}:
        return x.flip(time_axis)
    sequences = []
    for sequence, length in zip(x.split(1, batch_axis), lengths, strict=True):
        start, rest = sequence.split([length, steps - length], time_axis)
        sequences.append(torch.cat([start.flip(time_axis), rest], time_axis))
    return torch.cat(sequences, batch_axis)


@converts("Pad")
def pad(call: NodeCall) -> Tensor:
    x, amounts, mode = call.tensor(0), call.integers(1, "pads"), call.attribute("mode")
    axes = call.integers(3, "axes") or range(x.dim())
    before, after = [0] * x.dim(), [0] * x.dim()
    for number, axis in enumerate(axes):
        before[axis], after[axis] = amounts[number], amounts[number + len(axes)]
    if mode == "constant":
        number = call.constant(2, "constant_value")
        is_given = number is not None and number.size
        return constant_padded(x, before, after, number.item() if is_given else 0)
    if mode not in ("reflect", "edge", "wrap") or min(*before, *after) < 0:
        raise UnsupportedNode(f"it has mode={mode!r} with the pads {amounts}")
    for axis, pair in enumerate(zip(before, after, strict=True)):
        if any(pair):
            sources = np.pad(np.arange(x.shape[axis]), pair, mode)
            x = x[along(axis, call.table(sources))]
    return x


@converts("Trilu")
def triangle(call: NodeCall) -> Tensor:
    x, (diagonal,) = call.tensor(0), call.integers(1, "k") or [0]
    part = np.triu if call.attribute("upper") else np.tril
    kept = part(np.ones(tuple(x.shape[-2:]), bool), diagonal)
    return torch.where(call.table(kept), x, torch.zeros_like(x))


@converts("DepthToSpace")
def depth_to_space(call: NodeCall) -> Tensor:
    x, block = call.tensor(0), call.attribute("blocksize")
    if call.attribute("mode") == "CRD":
        return F.pixel_shuffle(x, block)
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, block, block, -1, height, width).permute(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * block, width * block)


@converts("SplitToSequence")
def split_to_sequence(call: NodeCall) -> list[Tensor]:
    x, axis = call.tensor(0), call.attribute("axis")
    sizes, keeps_axis = call.constant(1, "split"), call.attribute("keepdims")
    if sizes is None:
        return list(x.split(1, axis) if keeps_axis else x.unbind(axis))
    return list(x.split(sizes.tolist(), axis))


@converts("SequenceConstruct")
def sequence_construct(call: NodeCall) -> list[Tensor]:
    return call.tensors()


@converts("SequenceAt")
def sequence_at(call: NodeCall) -> Any:
    return call.value(0)[call.constant(1, "position").item()]


@converts("ConcatFromSequence")
def concat_from_sequence(call: NodeCall) -> Tensor:
    join = torch.stack if call.attribute("new_axis") else torch.cat
    return join(call.value(0), call.attribute("axis"))
