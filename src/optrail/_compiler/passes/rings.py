"""Keeps a history in a ring, so that a call moves an index and not every element.

A history is some slots of the state, oldest first. Each call copies them down, and then
writes the newest. In a ring, the oldest slot is the one that a `head` points at.
"""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from optrail._compiler.ir.builder import Builder, source_of
from optrail._compiler.ir.editing import Editor
from optrail._compiler.ir.lives import Life
from optrail._compiler.ir.nodes import Node, Op, Pointer, RingSlot
from optrail._compiler.ir.positions import Shift, positions_of, shared_count, shift_of
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, LoopCounter, Tensor

#: In a ring each slot is copied by a call of its own, which takes about as long as
#: moving this many elements.
_ELEMENTS_FOR_A_CALL = 12


class _History(NamedTuple):
    #: All its slots, along ``shift.axis``.
    slots: Tensor
    shift: Shift

    @property
    def length(self) -> int:
        return self.slots.shape[self.shift.axis]

    def slot_numbers(self, view: Tensor) -> np.ndarray:
        """The slot of each of a view's elements, or -1 outside the history."""
        numbers = np.full(view.buffer.size, -1)
        by_slot = np.moveaxis(positions_of(self.slots), self.shift.axis, -1)
        numbers[by_slot] = np.arange(self.length)
        return np.asarray(numbers[positions_of(view)])

    def only_slot(self, view: Tensor) -> int | None:
        """The slot in which the whole view lies, if there is one."""
        numbers = np.unique(self.slot_numbers(view))
        return int(numbers[0]) if len(numbers) == 1 and numbers[0] >= 0 else None

    def views_in(self, node: Node) -> list[Tensor]:
        views = (*node.reads, *node.writes)
        return [view for view in views if shared_count(view, self.slots)]


def use_rings(program: Program) -> None:
    editor, slot_names = Editor(program), (f"slot{number}" for number in count())
    for op in editor.ops:
        if op.name != "copy" or op.result.buffer.kind != "state":
            continue
        history = _history_moved_by(op) if editor.is_present(op) else None
        parts = _one_slot_at_a_time(editor, op, history) if history else None
        if not history or not parts:
            continue
        symbol = op.result.symbol
        head_symbol = symbol._replace(name=f"{symbol.name}.head" if symbol.name else "")
        head = Tensor.whole(Buffer("state", "int32", 1, head_symbol), ())
        Builder(program, program.reset).fill(head, 0)
        for node, pieces in parts.items():
            if pieces == [node]:  # Only a new node can take the old one's place.
                pieces = [replace(node)]
            slots = []
            for piece in pieces:
                for view in dict.fromkeys(history.views_in(piece)):
                    slot = LoopCounter(next(slot_names), history.length)
                    slots.append(_in_ring(piece, view, history, head, slot))
            editor.replace(node, [*slots, *pieces])
        builder = Builder(program, [], op.location)
        item, steps = Pointer(head, item=True), history.shift.steps
        builder.call("ring_slot", item, item, steps, history.length)
        editor.replace(op, builder.block)
    editor.finish()


def _history_moved_by(copy: Op) -> _History | None:
    target = copy.result
    shift = shift_of(target, source_of(copy))
    if shift is None:
        return None
    shape = list(target.shape)
    shape[shift.axis] += shift.steps
    return _History(replace(target, shape=tuple(shape)), shift)


def _one_slot_at_a_time(
    editor: Editor, shift: Op, history: _History
) -> dict[Node, list[Node]] | None:
    """Each other user of the history, as nodes whose views lie in one slot each.

    None if that cannot be had, or would take longer than the shift does.
    """
    always = Life(0, len(editor.nodes))
    readers = editor.reading(history.slots, always) - {shift}
    writers = editor.writing(history.slots, always) - {shift}
    users = sorted(readers | writers, key=lambda node: editor.time[node])
    if any(editor.scope[node] != editor.scope[shift] for node in users):
        return None
    if not _refills_newest(editor, shift, history, readers, writers):
        return None
    parts = {node: _by_slot(editor.program, node, history) for node in users}
    calls = sum(map(len, parts.values()))
    is_faster = calls * _ELEMENTS_FOR_A_CALL < shift.result.size
    return parts if all(parts.values()) and is_faster else None


def _refills_newest(
    editor: Editor,
    shift: Op,
    history: _History,
    readers: set[Node],
    writers: set[Node],
) -> bool:
    """Whether the newest slots are written after the shift, before anything is read.

    Until then they hold other numbers in a ring than after a shift.
    """
    now = editor.time[shift]
    later = [node for node in writers if editor.time[node] >= now]
    newest = history.slots.sliced(history.shift.axis, -history.shift.steps, None)
    written = sum(shared_count(view, newest) for node in later for view in node.writes)
    if len(later) != 1 or written != newest.size:
        return False
    return not any(
        now <= editor.time[node] <= editor.time[later[0]] for node in readers
    )


def _by_slot(program: Program, node: Node, history: _History) -> list[Node]:
    """The node, or a copy for each slot that it takes; nothing if neither will do."""
    views = history.views_in(node)
    if all(history.only_slot(view) is not None for view in views):
        return [node]
    if not isinstance(node, Op) or node.name != "copy" or len(views) > 1:
        return []
    (view,) = views
    for axis, size in enumerate(view.shape):
        indices = range(size)
        if all(history.only_slot(view.selected(axis, n)) is not None for n in indices):
            builder = Builder.in_place_of(node, program)
            for n in indices:
                target, source = node.result, source_of(node)
                builder.copy(target.selected(axis, n), source.selected(axis, n))
            return builder.block
    return []


def _in_ring(
    node: Node, view: Tensor, history: _History, head: Tensor, slot: LoopCounter
) -> Node:
    """Make the view follow the ring. It returns the node that finds its slot."""
    number, stride = history.only_slot(view), history.slots.strides[history.shift.axis]
    assert number is not None
    offset, moves = view.offset - number * stride, (*view.moves, (slot, stride))
    node.replace_tensors({view: replace(view, offset=offset, moves=moves)})
    return RingSlot(node.location, slot, head, number)
