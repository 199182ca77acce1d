"""Operators that pick or place elements by number."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from optrail._onnx.calls import NodeCall, UnsupportedNode
from optrail._onnx.operators.registry import converts
from optrail._onnx.operators.shapes import along


def _from_the_front(call: NodeCall, position: int, size: int) -> Tensor:
    """Indices into an axis of this size, with none that counts from its end."""
    indices = call.value(position)
    if call.is_constant(position):
        wrapped = np.where(indices < 0, indices + size, indices)
        return call.rearranged(position, wrapped.astype(np.int64))
    return torch.where(indices < 0, indices + size, indices).long()


@converts("Gather")
def gather(call: NodeCall) -> Tensor:
    x, indices = call.tensor(0), call.value(1)
    axis = call.attribute("axis") % x.dim()
    if call.is_constant(1) and indices.ndim == 0:
        return x.select(axis, indices.item())
    if call.is_constant(0) and x.dim() == 2 and axis == 0:
        return F.embedding(_from_the_front(call, 1, len(x)), x)
    picked = x[along(axis, call.tensor(1).long().reshape(-1))]
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@converts("GatherElements")
def gather_elements(call: NodeCall) -> Tensor:
    x, axis = call.tensor(0), call.attribute("axis")
    return x.gather(axis, _from_the_front(call, 1, x.shape[axis]))


def _index_for_each_axis(call: NodeCall) -> tuple[Tensor, ...]:
    """The last axis of input 1 has an index for each leading axis of input 0."""
    indices = call.value(1)
    if call.is_constant(1):
        return tuple(call.rearranged(1, part) for part in np.moveaxis(indices, -1, 0))
    return tuple(indices.unbind(-1))


@converts("GatherND")
def gather_nd(call: NodeCall) -> Tensor:
    return call.tensor(0)[_index_for_each_axis(call)]


@converts("ScatterND")
def scatter_nd(call: NodeCall) -> Tensor:
    x, updates = call.tensor(0), call.tensor(2)
    reduction = call.attribute("reduction", "none")
    if reduction not in ("none", "add"):
        raise UnsupportedNode(f"it has reduction={reduction!r}")
    if reduction == "none" and call.is_constant(1):
        block = _block_of(call.value(1), x.shape)
        if block is not None:
            return _with_block_replaced(x, block, updates)
    return x.index_put(_index_for_each_axis(call), updates, reduction == "add")


def _block_of(indices: np.ndarray, shape: Sequence[int]) -> list[range] | None:
    """A range for each leading axis, if the indices list just those places in order."""
    if not indices.size:
        return None
    rows, sizes = indices.reshape(-1, indices.shape[-1]), shape[: indices.shape[-1]]
    rows = np.where(rows < 0, rows + np.array(sizes), rows)
    first, last = rows[0], rows[-1]
    counts = last - first + 1
    is_inside = (first >= 0).all() and (last < np.array(sizes)).all()
    if not is_inside or (counts < 1).any() or counts.prod() != len(rows):
        return None
    places = np.indices(counts).reshape(len(counts), -1).T + first
    if not np.array_equal(rows, places):
        return None
    return [
        range(start, start + count) for start, count in zip(first, counts, strict=True)
    ]


def _with_block_replaced(
    x: Tensor, block: list[range], updates: Tensor, axis: int = 0
) -> Tensor:
    """``x[block] = updates`` as writes to slices, which can be made in place."""
    if axis == len(block):
        return updates.reshape(x.shape)
    places = block[axis]
    if len(places) == x.shape[axis]:
        return _with_block_replaced(x, block, updates, axis + 1)
    part = x.narrow(axis, places.start, len(places))
    part = _with_block_replaced(part, block, updates, axis + 1)
    return x.slice_scatter(part, axis, places.start, places.stop)


#: Where an output place lies in the input, given the scale and both lengths.
_COORDINATES: dict[str, Callable[[np.ndarray, Any, int, int], np.ndarray]] = {
    "asymmetric": lambda at, scale, old, new: at / scale,
    "half_pixel": lambda at, scale, old, new: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, old, new: (
        (at + 0.5) / scale - 0.5 if new > 1 else np.zeros_like(at)
    ),
    "tf_half_pixel_for_nn": lambda at, scale, old, new: (at + 0.5) / scale,
    "align_corners": lambda at, scale, old, new: at * (old - 1) / max(new - 1, 1),
}
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@converts("Resize")
def resize(call: NodeCall) -> Tensor:
    call.ignore("cubic_coeff_a", "extrapolation_value")  # Of modes that are refused.
    x, mode = call.tensor(0), call.attribute("mode")
    transformation = call.attribute("coordinate_transformation_mode")
    rounded = _ROUNDINGS[call.attribute("nearest_mode")]
    if mode not in ("nearest", "linear") or transformation not in _COORDINATES:
        raise UnsupportedNode(
            f"it has mode={mode!r} with {transformation!r} coordinates"
        )
    axes = call.attribute("axes") or range(x.dim())
    scales, sizes = call.constant(2, "scales"), call.integers(3, "sizes")
    for number, axis in enumerate(axes):
        axis, old = axis % x.dim(), x.shape[axis]
        scale = np.float32(sizes[number] / old) if sizes else scales[number]
        new = sizes[number] if sizes else int(old * scale)
        if scale == 1:
            continue
        if transformation == "align_corners" and not sizes and new != old * scale:
            # ONNX's own tests and ONNX Runtime disagree on where the corners are.
            raise UnsupportedNode(
                "it aligns the corners at a length that is no whole number"
            )
        places = np.arange(new, dtype=np.float32)
        sources = _COORDINATES[transformation](places, scale, old, new).clip(0, old - 1)
        if mode == "nearest":
            x = x[along(axis, call.table(rounded(sources).astype(np.int64)))]
        else:
            x = _interpolated(call, x, axis, sources)
    return x


def _interpolated(call: NodeCall, x: Tensor, axis: int, sources: np.ndarray) -> Tensor:
    if not x.is_floating_point():
        raise UnsupportedNode("it interpolates integers")
    below, above = (
        x[along(axis, call.table(rounded(sources).astype(np.int64)))]
        for rounded in (np.floor, np.ceil)
    )
    shares = (sources % 1).astype(np.float32).reshape(-1, *[1] * (x.dim() - axis - 1))
    return below + (above - below) * call.table(shares)
