"""Follows some elements of a tensor back to the operator that computed them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from optrail._compiler.ir.builder import source_of
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.positions import even_strides
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.uses import Uses


@dataclass(frozen=True)
class Elements:
    """Elements of a buffer, as one operator reads or writes them."""

    uses: Uses
    #: The operator at which the search began.
    start: Op
    #: The operator that reads or writes these.
    user: Op
    buffer: Buffer
    #: Where they lie in the buffer. There is an axis for each loop around ``start``,
    #: and then the rows and the columns of a matrix.
    positions: np.ndarray

    @staticmethod
    def result_of(uses: Uses, op: Op) -> Elements:
        """An operator's result as a matrix, whose rows run along the last axis."""
        result = op.result
        loop_axes = [1] * len(uses.counters_around(op))
        width = result.shape[-1] if result.shape else 1
        positions = np.arange(result.size).reshape(*loop_axes, -1, width)
        return Elements(uses, op, op, result.buffer, positions)

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and the columns."""
        return self.positions.shape[-2:]

    @property
    def definition(self) -> Op | None:
        """What computed them, unless that was in a loop or a branch which has ended."""
        op = self.uses.definition(self.buffer)
        if op is None:
            return None
        its_scope, our_scope = self.uses.scope[op], self.uses.scope[self.start]
        return op if our_scope[: len(its_scope)] == its_scope else None

    def original(self) -> Elements:
        """The same numbers, before any copies were made of them."""
        op = self.definition
        if op and op.name == "copy":
            return self.operand(op, source_of(op)).original()
        return self

    def operands(self, name: str) -> list[Any]:
        """What the elementwise operator ``name`` made them from, if it did."""
        results = self.original()
        op = results.definition
        if op is None or op.name != name:
            return []
        return [
            results.operand(op, each) if isinstance(each, Tensor) else each
            for each in op.operands
        ]

    def operand(
        self, op: Op, view: Tensor, index: np.ndarray | None = None
    ) -> Elements:
        """The elements of ``view`` at these positions, or at ``index``.

        Both count through the view as if it were flat.
        """
        index = self.positions if index is None else index
        view = view.with_an_axis()
        positions = np.asarray(view.offset)
        coordinates = np.unravel_index(index, view.shape)
        for coordinate, stride in zip(coordinates, view.strides, strict=True):
            positions = positions + coordinate * stride
        counters = self.uses.counters_around(self.start)
        for counter, stride in view.moves:
            later_axes = [1] * (index.ndim - 1 - counters.index(counter))
            trips = np.arange(counter.trips).reshape(-1, *later_axes)
            positions = positions + stride * trips
        return Elements(self.uses, self.start, op, view.buffer, positions)

    def same_as(self, other: object) -> bool:
        """Whether both are certain to hold the same numbers."""
        if not isinstance(other, Elements):
            return False
        mine, theirs = self.original(), other.original()
        return (
            mine.buffer is theirs.buffer
            and mine.shape == theirs.shape
            and bool((mine.positions == theirs.positions).all())
            and self.uses.is_unchanged(mine.buffer, mine.user, theirs.user)
        )

    def view(self, reader: Op) -> Tensor | None:
        """The same as a matrix with dense rows, if ``reader`` would see them so."""
        strides = even_strides(self.positions)
        if strides is None:
            return None
        *loop_strides, row_stride, column_stride = strides
        has_gaps = self.shape[-1] > 1 and column_stride != 1
        if has_gaps or not self.uses.is_unchanged(self.buffer, self.user, reader):
            return None
        loops = zip(self.uses.counters_around(self.start), loop_strides, strict=True)
        moves = tuple((counter, stride) for counter, stride in loops if stride)
        offset = int(self.positions.flat[0])
        return Tensor(self.buffer, self.shape, (row_stride, 1), offset, moves)
