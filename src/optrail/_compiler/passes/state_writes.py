"""Builds the new state in the old state's memory, and not in a copy beside it.

``cache[0, 2:6] = x`` arrives as a copy of the cache, a write to that copy, and a copy
back. A tensor that is copied to or from the state may live in the state instead, if
every node then reads what it read before. To find that out, each element that a node
computes gets a label of its own, and copies move the labels.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from optrail._compiler.ir.builder import source_of
from optrail._compiler.ir.nodes import FunctionCall, Node, Note, Op, rewrite
from optrail._compiler.ir.positions import positions_of
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.uses import Uses
from optrail._compiler.passes.in_place import move_tensors

_UNWRITTEN = -1


class _Home(NamedTuple):
    """A place in the state for a whole buffer of the arena."""

    guest: Buffer
    state: Buffer
    offset: int

    def moved(self, tensor: Tensor) -> Tensor:
        if tensor.buffer is not self.guest:
            return tensor
        return replace(tensor, buffer=self.state, offset=self.offset + tensor.offset)


def write_into_state(program: Program) -> None:
    # A move can clear the way for one that was refused before it.
    while _move_what_may_move(program):
        pass


def _move_what_may_move(program: Program) -> bool:
    """Try each tensor once, and return whether any moved."""
    uses, refused, any_moved = Uses(program), set[_Home](), False
    while home := next((it for it in _homes(uses) if it not in refused), None):
        if _changes_no_value(uses, home):
            for node in uses.nodes:
                move_tensors(node, home.moved)
            rewrite(program.run, _without_idle_copy)
            uses, any_moved = Uses(program), True
        else:
            refused.add(home)
    return any_moved


def _is_copy(node: Node) -> bool:
    return isinstance(node, Op) and node.name == "copy"


def _copies_onto_itself(node: Any, home: _Home | None = None) -> bool:
    if not _is_copy(node):
        return False
    source, target = source_of(node), node.result
    if home:
        source, target = home.moved(source), home.moved(target)
    if source.buffer is not target.buffer or source.moves or target.moves:
        return False
    return np.array_equal(_positions(source), _positions(target))


def _without_idle_copy(node: Node) -> list[Node]:
    if _copies_onto_itself(node):
        return [Note(node.location, "updated in place")]
    return [node]


def _homes(uses: Uses) -> list[_Home]:
    """For each tensor that is copied into the state, that place; the latest first."""
    homes = []
    for op in reversed(uses.ops):
        if not _is_copy(op):
            continue
        source, target = source_of(op), op.result
        is_into_state = source.buffer.kind == "arena" and target.buffer.kind == "state"
        if is_into_state and source.is_whole and target.is_dense:
            writers = *uses.writers[source.buffer], *uses.writers[target.buffer]
            # Labels follow the text once, and know neither iterations nor arms.
            if not any(uses.scope[writer] for writer in writers):
                homes.append(_Home(source.buffer, target.buffer, target.offset))
    return homes


def _positions(tensor: Tensor) -> np.ndarray:
    return positions_of(tensor).ravel()


class _Memory:
    """The label of each element of some buffers, with a tensor moved or not."""

    def __init__(self, buffers: set[Buffer], home: _Home, is_moved: bool) -> None:
        self.labels = {buffer: np.full(buffer.size, _UNWRITTEN) for buffer in buffers}
        self.labels[home.state] = np.arange(home.state.size)
        if is_moved:
            self.labels[home.guest] = self.labels[home.state][home.offset :]

    def read(self, tensor: Tensor) -> np.ndarray:
        return self.labels[tensor.buffer][_positions(tensor)]

    def write(self, tensor: Tensor, labels: np.ndarray) -> None:
        self.labels[tensor.buffer][_positions(tensor)] = labels


def _changes_no_value(uses: Uses, home: _Home) -> bool:
    """Whether each node reads the same with the tensor moved, and the state ends so."""
    followed = _copied_from_state(uses, home.state) | {home.guest}
    before, after = _Memory(followed, home, False), _Memory(followed, home, True)
    next_label = home.state.size
    for node in uses.nodes:
        if followed.isdisjoint(node.buffers):
            continue
        if _overwrites_what_it_reads(node, home):
            return False
        # A kernel may change only a part of its result, or add to it.
        reads = (
            [*node.reads, *node.writes]
            if isinstance(node, FunctionCall)
            else node.reads
        )
        for tensor in reads:
            if tensor.buffer in followed:
                wanted = before.read(tensor)
                if ((wanted != after.read(tensor)) & (wanted != _UNWRITTEN)).any():
                    return False
        for tensor in node.writes:
            if tensor.buffer not in followed:
                continue
            if (
                _is_copy(node)
                and not uses.scope[node]
                and node.reads[0].buffer in followed
            ):
                labels = before.read(node.reads[0])
            else:
                labels = next_label + np.arange(len(_positions(tensor)))
                next_label += len(labels)
            before.write(tensor, labels)
            after.write(tensor, labels)
    return np.array_equal(before.labels[home.state], after.labels[home.state])


def _copied_from_state(uses: Uses, state: Buffer) -> set[Buffer]:
    """The state, and each buffer that some of its elements are copied to."""
    found = {state}
    for op in filter(_is_copy, uses.ops):
        if source_of(op).buffer in found and op.result.buffer.kind == "arena":
            found.add(op.result.buffer)
    return found


def _overwrites_what_it_reads(node: Node, home: _Home) -> bool:
    """Whether the move makes a result overlap another tensor of the same node."""
    if _copies_onto_itself(node, home):
        return False
    for result in node.writes:
        for other in (*node.reads, *node.writes):
            if {result.buffer, other.buffer} == {home.guest, home.state}:
                places = _positions(home.moved(result)), _positions(home.moved(other))
                if np.isin(*places).any():
                    return True
    return False
