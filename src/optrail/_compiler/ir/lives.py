"""When each buffer is needed, and how much RAM that takes at each node."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from optrail._compiler.ir.nodes import End, FunctionCall, Loop, Node, Op
from optrail._compiler.ir.tensors import Buffer


class Life(NamedTuple):
    """The first and the last node that need a buffer, by their place in the text."""

    first: int
    last: int

    def overlaps(self, other: "Life") -> bool:
        return self.first <= other.last and other.first <= self.last

    def joined(self, other: "Life") -> "Life":
        return Life(min(self.first, other.first), max(self.last, other.last))


Lives = dict[Buffer, Life]


def lives_of(nodes: list[Node]) -> Lives:
    """``nodes`` is a whole `walk`."""
    lives: Lives = {}
    loops = []
    for now, node in enumerate(nodes):
        for buffer in node.buffers:
            lives[buffer] = Life(lives[buffer].first if buffer in lives else now, now)
        if isinstance(node, End) and isinstance(node.opening, Loop):
            loops.append((nodes.index(node.opening), now))
    # What enters or leaves a loop must last through all its iterations.
    for start, end in loops:
        for buffer, (first, last) in lives.items():
            comes_from_outside = first < start or buffer.kind == "input"
            if comes_from_outside and start < last < end:
                lives[buffer] = Life(first, end)
            elif start < first < end < last:
                lives[buffer] = Life(start, last)
    return lives


class ArenaUse:
    """An estimate of the arena's bytes at each node, before memory is planned.

    A pass asks it, so as not to buy speed with RAM.
    """

    def __init__(self, nodes: list[Node]) -> None:
        lives = lives_of(nodes)
        self._lives = {b: life for b, life in lives.items() if b.kind == "arena"}
        for buffer, (first, last) in list(self._lives.items()):
            if _overwrites_an_argument(nodes[first], first, lives):
                self._lives[buffer] = Life(first + 1, max(last, first + 1))
        self.bytes_at = np.zeros(len(nodes) + 1, int)
        for buffer, life in self._lives.items():
            self.bytes_at[life.first : life.last + 1] += buffer.nbytes
        self.peak = int(self.bytes_at.max())

    def trade(self, dropped: Buffer, needed: Mapping[Buffer, Life]) -> bool:
        """Drop a buffer and make others live longer, unless that raises the peak."""
        bytes_at, lives = self.bytes_at.copy(), {}
        if old := self._lives.get(dropped):
            bytes_at[old.first : old.last + 1] -= dropped.nbytes
        for buffer, life in needed.items():
            if old := self._lives.get(buffer):
                lives[buffer] = new = old.joined(life)
                bytes_at[new.first : old.first] += buffer.nbytes
                bytes_at[old.last + 1 : new.last + 1] += buffer.nbytes
        if bytes_at.max() > self.peak:
            return False
        self.bytes_at = bytes_at
        self._lives |= lives
        self._lives.pop(dropped, None)
        return True


def _overwrites_an_argument(node: Node, now: int, lives: Lives) -> bool:
    """Whether the planner will put the node's result in the place of an argument."""
    if isinstance(node, FunctionCall):
        arguments = node.reusable
    elif isinstance(node, Op) and node.formula:
        arguments = tuple(node.reads)
    else:
        return False
    return bool(arguments) and any(
        each.buffer.kind == "arena"
        and each.is_whole
        and node.writes[0].is_whole
        and each.dtype == node.writes[0].dtype
        and lives[each.buffer].last == now
        for each in arguments
    )
