"""Follows elements of a tensor back to the operator that computed them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from optrail._compiler.ir.nodes import Branch, Else, End, Loop, Node, Op, Program, walk
from optrail._compiler.ir.tensors import Buffer, Counter, Tensor


class Uses:
    """Where each node stands, and which nodes read and write each buffer."""

    def __init__(self, program: Program) -> None:
        self.nodes = list(walk(program.run))
        self.time = {node: now for now, node in enumerate(self.nodes)}
        #: The loops and sides of branches around each node, outermost first.
        self.scope: dict[Node, tuple[Node, ...]] = {}
        self.readers: dict[Buffer, list[Node]] = defaultdict(list)
        self.writers: dict[Buffer, list[Node]] = defaultdict(list)
        scope: tuple[Node, ...] = ()
        for node in self.nodes:
            scope = scope[:-1] if isinstance(node, Else | End) else scope
            self.scope[node] = scope
            scope += (node,) * isinstance(node, Loop | Branch | Else)
            for tensor in node.reads:
                self.readers[tensor.buffer].append(node)
            for tensor in node.writes:
                self.writers[tensor.buffer].append(node)

    def definition(self, buffer: Buffer) -> Op | None:
        """The operator that fills a tensor which nothing else writes to."""
        writers = self.writers[buffer]
        op = writers[0] if buffer.kind == "arena" and len(writers) == 1 else None
        return op if isinstance(op, Op) and all(t.is_whole for t in op.writes) else None

    def stays(self, buffer: Buffer, first: Node, last: Node) -> bool:
        """Whether ``last`` would read from it what ``first`` does."""
        start, end = sorted((self.time[first], self.time[last]))
        if self.scope[first] != self.scope[last]:  # A loop may come round again.
            end = len(self.nodes)
        return not any(start <= self.time[n] <= end for n in self.writers[buffer])


@dataclass(frozen=True)
class Elements:
    """Elements of a buffer, as one operator reads or writes them."""

    uses: Uses
    #: The operator at which the search began, and the one that touches these.
    origin: Op
    user: Op
    buffer: Buffer
    #: Where they lie. It has an axis for each loop around ``origin``, and two more.
    positions: np.ndarray

    @staticmethod
    def result_of(uses: Uses, op: Op) -> Elements:
        """As a matrix, whose rows run along the result's last axis."""
        result, loops = op.results[0], [1] * len(_counters(uses, op))
        width = result.shape[-1] if result.shape else 1
        positions = np.arange(result.size).reshape(*loops, -1, width)
        return Elements(uses, op, op, result.buffer, positions)

    @property
    def definition(self) -> Op | None:
        """What computed them, unless that was in a loop or a branch which has ended."""
        op, scope = self.uses.definition(self.buffer), self.uses.scope
        return op if op and scope[op] == scope[self.origin][: len(scope[op])] else None

    def original(self) -> Elements:
        """The same numbers, before any copies were made of them."""
        op = self.definition
        if op and op.name == "copy":
            return self.operand(op, op.operands[0]).original()
        return self

    def operands(self, name: str) -> list[Any]:
        """What the elementwise operator ``name`` made them from, if it did."""
        results = self.original()
        if not (op := results.definition) or op.name != name:
            return []
        return [
            results.operand(op, each) if isinstance(each, Tensor) else each
            for each in op.operands
        ]

    def operand(
        self, op: Op, view: Tensor, index: np.ndarray | None = None
    ) -> Elements:
        """The elements of ``view`` at these places, or at ``index``, counted flat."""
        index = self.positions if index is None else index
        shape, strides = view.shape or (1,), view.strides or (0,)
        steps = zip(np.unravel_index(index, shape), strides, strict=True)
        positions = view.offset + sum(step * stride for step, stride in steps)
        counters = _counters(self.uses, self.origin)
        for counter, stride in view.moves:
            later = [1] * (index.ndim - 1 - counters.index(counter))
            trips = np.arange(counter.trips).reshape(-1, *later)
            positions = positions + stride * trips
        return Elements(self.uses, self.origin, op, view.buffer, np.asarray(positions))

    def same_as(self, other: object) -> bool:
        if not isinstance(other, Elements):
            return False
        a, b = self.original(), other.original()
        return (
            a.buffer is b.buffer
            and a.positions.shape[-2:] == b.positions.shape[-2:]
            and bool((a.positions == b.positions).all())
            and self.uses.stays(a.buffer, a.user, b.user)
        )

    def view(self, reader: Op) -> Tensor | None:
        """The same as a matrix with dense rows, if ``reader`` would see them so."""
        positions = self.positions
        offset, expected, strides = int(positions.flat[0]), np.array(0), []
        for axis, steps in enumerate(np.indices(positions.shape, sparse=True)):
            moved = np.diff(positions, axis=axis)
            strides.append(int(moved.flat[0]) if steps.size > 1 else 0)
            expected = expected + steps * strides[-1]
        *outer, across, along = strides
        if (
            not np.array_equal(positions, offset + expected)
            or along != (positions.shape[-1] > 1)
            or not self.uses.stays(self.buffer, self.user, reader)
        ):
            return None
        counters = _counters(self.uses, self.origin)
        moves = tuple((c, s) for c, s in zip(counters, outer, strict=True) if s)
        return Tensor(self.buffer, positions.shape[-2:], (across, 1), offset, moves)


def _counters(uses: Uses, node: Node) -> list[Counter]:
    return [each.counter for each in uses.scope[node] if isinstance(each, Loop)]
