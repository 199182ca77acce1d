"""Tensors as strided views of buffers. All shapes are known when the C is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from optrail._pte.program import ITEM_SIZES

Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    kind: Literal["arena", "weight", "state", "input", "output"]
    dtype: str
    size: int
    #: The value of the .pte that it holds, or was made from or for. For an
    #: output, its number.
    index: int
    #: A weight's elements.
    data: np.ndarray | None = None
    #: For a quantized table, what each row is multiplied by. For a quantized product,
    #: the gain of each input.
    scales: Tensor | None = None
    #: For the weights of a product, their type once they are in `layouts`' order.
    packed: str = ""
    #: For the weights of a cell, the other values of the .pte that they hold.
    joins: tuple[int, ...] = ()

    @property
    def sources(self) -> tuple[int, ...]:
        return self.index, *self.joins

    @property
    def format(self) -> str:
        if self.packed:
            return f"packed {self.packed}"
        return f"scaled {self.dtype}" if self.scales else self.dtype

    @property
    def nbytes(self) -> int:
        return self.size * ITEM_SIZES[self.dtype]


class Counter(NamedTuple):
    """The variable of a `scan`'s loop."""

    name: str
    trips: int


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    #: How far it moves with each iteration of the loops around it.
    moves: tuple[tuple[Counter, int], ...] = ()

    def __post_init__(self) -> None:
        spans = [(n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)]
        spans += [(counter.trips - 1) * stride for counter, stride in self.moves]
        first = self.offset + sum(span for span in spans if span < 0)
        last = self.offset + sum(span for span in spans if span > 0)
        if self.size and not 0 <= first <= last < self.buffer.size:
            raise ValueError("a view lies outside its tensor")

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int]) -> Tensor:
        return Tensor(buffer, tuple(shape), dense_strides(shape))

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.size or all(n == 1 or a == b for n, a, b in axes)

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.size == self.buffer.size

    @property
    def is_constant(self) -> bool:
        return self.buffer.data is not None and not self.moves

    def numbers(self) -> np.ndarray:
        assert self.buffer.data is not None
        data = self.buffer.data[self.offset :]
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data, self.shape, strides).copy()

    def axis(self, dim: int) -> int:
        """ATen counts a negative dim from the end, and lets a scalar have one."""
        return range(max(self.rank, 1))[dim]

    def reshaped(self, *shape: int) -> Tensor:
        if not self.is_dense or prod(shape) != self.size:
            raise ValueError(f"{list(self.shape)} is used as {list(shape)}")
        return replace(self, shape=shape, strides=dense_strides(shape))

    def permuted(self, order: Sequence[int]) -> Tensor:
        shape = tuple(self.shape[axis] for axis in order)
        return replace(self, shape=shape, strides=tuple(self.strides[a] for a in order))

    def swapped(self, first: int, second: int) -> Tensor:
        order = list(range(self.rank))
        if order:
            order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def sliced(
        self, dim: int, start: int | None, end: int | None, step: int = 1
    ) -> Tensor:
        kept = range(self.shape[dim])[start:end:step]
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + (kept.start * strides[dim] if kept else 0)
        shape[dim] = len(kept)
        strides[dim] *= step if len(kept) > 1 else 1
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def selected(self, dim: int, index: int | Counter) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        size, stride = shape.pop(dim), strides.pop(dim)
        offset, moves = self.offset, self.moves
        if isinstance(index, Counter):
            moves += ((index, stride),)
        else:
            offset += range(size)[index] * stride
        return Tensor(self.buffer, tuple(shape), tuple(strides), offset, moves)

    def __getitem__(self, index: int | Counter) -> Tensor:
        return self.selected(0, index)

    def expanded(self, shape: Sequence[int]) -> Tensor:
        strides = [0] * (len(shape) - self.rank)
        tail = shape[len(strides) :]
        for wanted, size, stride in zip(tail, self.shape, self.strides, strict=True):
            if size not in (1, wanted):
                raise ValueError(f"{list(self.shape)} is broadcast to {list(shape)}")
            strides.append(stride if size != 1 else 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides))


def collapsed(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest loops that walk several tensors in step, and each one's strides."""
    sizes: list[int] = []
    columns: list[Shape] = []
    for axis, size in enumerate(shape):
        column = tuple(each[axis] for each in strides)
        if size == 1:
            continue
        if columns and columns[-1] == tuple(stride * size for stride in column):
            size *= sizes.pop()
            columns.pop()
        sizes.append(size)
        columns.append(column)
    return tuple(sizes), [tuple(c[n] for c in columns) for n in range(len(strides))]
