"""Tensors as strided views of buffers. All shapes are known when the C is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from optrail._compiler.ir.locations import Layer

Shape = tuple[int, ...]
#: About what calling a kernel costs, beside its work.
_CALL_CYCLES = 25


class TensorType(NamedTuple):
    shape: Shape
    dtype: str

    @property
    def size(self) -> int:
        return prod(self.shape)


class Symbol(NamedTuple):
    """A tensor of the model: a weight, a state, a port, or an operator's result.

    Several buffers may belong to one symbol: a weight and its transposed or packed
    form, or a result and the scratch memory that computing it takes.
    """

    #: It tells symbols apart, and ends their short names in the C, as in ``t7``.
    number: int
    type: TensorType
    #: The model's name for a weight or a state, or the C interface's for a port.
    name: str = ""
    #: The layer that computes it, or else the first that reads it.
    layer: Layer | None = None


@dataclass(eq=False)
class Buffer:
    """An array of the C, or a part of an arena."""

    kind: Literal["arena", "weight", "state", "input", "output"]
    dtype: str
    size: int
    symbol: Symbol
    #: A weight's elements.
    data: np.ndarray | None = None
    #: For a quantized table, what each row is multiplied by. For a quantized product,
    #: the gain of each input.
    scales: Tensor | None = None
    #: For the weights of a product, their type once they are in `layouts`' order.
    packed: str = ""
    #: For the weights of a cell, the other weights of the model that they include.
    joined: frozenset[Symbol] = frozenset()

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.joined | {self.symbol}

    @property
    def number_format(self) -> str:
        """The type of its numbers. Packed integers share the words that hold them."""
        return self.packed or self.dtype

    @property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.item_bytes


class LoopCounter(NamedTuple):
    """The variable of a loop, or the place of a slot in a ring. It counts from 0."""

    name: str
    trips: int


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    """A view of a buffer. Strides and offsets count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    #: How far it moves with each iteration of the loops around it.
    moves: tuple[tuple[LoopCounter, int], ...] = ()

    def __post_init__(self) -> None:
        axes = list(zip(self.shape, self.strides, strict=True))
        axes += [(counter.trips, stride) for counter, stride in self.moves]
        reaches = [(size - 1) * stride for size, stride in axes]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        last = self.offset + sum(reach for reach in reaches if reach > 0)
        if self.size and not 0 <= first <= last < self.buffer.size:
            raise ValueError("a view lies outside its tensor")

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int]) -> Tensor:
        return Tensor(buffer, tuple(shape), dense_strides(shape))

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def symbol(self) -> Symbol:
        return self.buffer.symbol

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether its elements lie side by side, with the last axis fastest."""
        if not self.size:
            return True
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.size == self.buffer.size

    @property
    def is_constant(self) -> bool:
        return self.buffer.data is not None and not self.moves

    def numbers(self) -> np.ndarray:
        """A copy of a constant's elements."""
        assert self.buffer.data is not None
        data = self.buffer.data[self.offset :]
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data, self.shape, strides).copy()

    def axis(self, dim: int) -> int:
        """The axis that ATen means: it counts a negative ``dim`` from the end."""
        return range(max(self.rank, 1))[dim]  # A scalar has an axis 0, too.

    def reshaped(self, *shape: int) -> Tensor:
        if not self.is_dense or prod(shape) != self.size:
            raise ValueError(f"{list(self.shape)} is used as {list(shape)}")
        return replace(self, shape=shape, strides=dense_strides(shape))

    def with_an_axis(self) -> Tensor:
        """A scalar as a vector of one element; any other tensor as it is."""
        return self if self.rank else self.reshaped(1)

    def permuted(self, order: Sequence[int]) -> Tensor:
        shape = tuple(self.shape[axis] for axis in order)
        strides = tuple(self.strides[axis] for axis in order)
        return replace(self, shape=shape, strides=strides)

    def swapped(self, first: int, second: int) -> Tensor:
        order = list(range(self.rank))
        if order:
            order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def sliced(
        self, dim: int, start: int | None, end: int | None, step: int = 1
    ) -> Tensor:
        kept = range(self.shape[dim])[start:end:step]
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        shape[dim] = len(kept)
        if kept:
            offset += kept.start * strides[dim]
        if len(kept) > 1:
            strides[dim] *= step
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def selected(self, dim: int, index: int | LoopCounter) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        size, stride = shape.pop(dim), strides.pop(dim)
        offset, moves = self.offset, self.moves
        if isinstance(index, LoopCounter):
            moves += ((index, stride),)
        else:
            offset += range(size)[index] * stride
        return Tensor(self.buffer, tuple(shape), tuple(strides), offset, moves)

    def __getitem__(self, index: int | LoopCounter) -> Tensor:
        return self.selected(0, index)

    def expanded(self, shape: Sequence[int]) -> Tensor:
        """Broadcast to ``shape``: a repeated axis gets a stride of 0."""
        new_axes = len(shape) - self.rank
        strides = [0] * new_axes
        old_axes = zip(shape[new_axes:], self.shape, self.strides, strict=True)
        for wanted, size, stride in old_axes:
            if size not in (1, wanted):
                raise ValueError(f"{list(self.shape)} is broadcast to {list(shape)}")
            strides.append(stride if size != 1 else 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides))


def collapsed(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest loops that walk several tensors in step, and each one's strides."""
    trips: list[int] = []
    loop_strides: list[Shape] = []  # For each loop, the stride of every tensor.
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        along_axis = tuple(each[axis] for each in strides)
        past_its_end = tuple(stride * size for stride in along_axis)
        if loop_strides and loop_strides[-1] == past_its_end:
            trips[-1] *= size  # The loop outside only carries on where this one ends.
            loop_strides[-1] = along_axis
        else:
            trips.append(size)
            loop_strides.append(along_axis)
    by_tensor = [tuple(loop[n] for loop in loop_strides) for n in range(len(strides))]
    return tuple(trips), by_tensor


def in_best_order(
    tensors: Sequence[Tensor], element_cycles: Callable[[Shape], float]
) -> list[Tensor]:
    """Tensors of one shape, with the fewest axes, and last the best for a kernel.

    ``element_cycles`` estimates a kernel from each tensor's stride along its axis.
    """
    first = tensors[0]
    order = sorted(range(first.rank), key=lambda axis: -abs(first.strides[axis]))
    sorted_tensors = [tensor.permuted(order) for tensor in tensors]
    shape, strides = collapsed(
        sorted_tensors[0].shape, [t.strides for t in sorted_tensors]
    )
    if not shape:
        shape, strides = (1,), [(1,)] * len(tensors)

    def cycles(axis: int) -> float:
        steps = tuple(each[axis] for each in strides)
        return element_cycles(steps) + _CALL_CYCLES / shape[axis]

    axes = list(range(len(shape)))
    axes.append(axes.pop(min(reversed(axes), key=cycles)))
    return [
        replace(tensor, shape=shape, strides=new).permuted(axes)
        for tensor, new in zip(tensors, strides, strict=True)
    ]
