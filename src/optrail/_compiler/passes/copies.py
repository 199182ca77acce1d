"""Removes the copies that transposes, slices and concatenations would take.

Either the copy's readers read its source instead, or whatever computes the source
writes straight into the copy's target.
"""

from functools import partial

import numpy as np

from optrail._compiler.ir.builder import Builder, source_of
from optrail._compiler.ir.editing import Editor, takes_view
from optrail._compiler.ir.lives import Life
from optrail._compiler.ir.nodes import Node, Op
from optrail._compiler.ir.positions import (
    Correspondence,
    covers_once,
    have_same_strides,
    shared_count,
    shift_of,
)
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.weighted import WEIGHTED

#: For each node, the views that take the place of some of its tensors.
NewViews = dict[Node, dict[Tensor, Tensor]]
#: A copy is split into no more parts than this.
_MOST_PARTS = 4


def elide_copies(program: Program) -> None:
    for remove in (_read_sources, _write_into_target):
        changed = True
        while changed:
            editor = Editor(program)
            for op in editor.ops:
                if op.name == "copy" and editor.is_present(op):
                    remove(editor, op)
            changed = editor.finish()


def _is_copy(node: Node) -> bool:
    return isinstance(node, Op) and node.name == "copy"


def _read_sources(editor: Editor, copy: Op) -> None:
    """If only copies fill this one's target, let all its readers read their sources."""
    buffer = copy.result.buffer
    copies = [node for node in editor.writers[buffer] if isinstance(node, Op)]
    readers = list(dict.fromkeys(editor.readers[buffer]))
    if buffer.kind != "arena" or not readers or copy is not editor.writers[buffer][0]:
        return
    if not all(map(_is_copy, editor.writers[buffer])):
        return
    filling, reading = editor.span(copies, copy), editor.span(readers, copy)
    if not filling or not reading or reading.first <= filling.last:
        return
    if any(editor.scope[each] != editor.scope[copy] for each in copies):
        return
    if not covers_once([each.result for each in copies]):
        return
    pieces = {each: Correspondence(each.result, source_of(each)) for each in copies}
    views: NewViews = {}
    splits: dict[Node, list[Node]] = {}
    for reader in readers:
        if any(each.buffer.kind == "output" for each in reader.writes):
            return  # The planner can put the whole tensor in the caller's buffer.
        if isinstance(reader, Op) and _is_copy(reader):
            splits[reader] = _split_copy(editor, reader, pieces)
            if not splits[reader]:
                return
        else:
            views[reader] = _source_views(editor, reader, buffer, pieces, len(readers))
            if not views[reader]:
                return
    needed = {source_of(each).buffer: reading for each in copies}
    if not editor.arena.trade(buffer, needed):
        return
    for reader, parts in splits.items():
        editor.replace(reader, parts)
    use_views(editor, views)
    for each in copies:
        editor.remove(each, "read in place")


def _source_views(
    editor: Editor,
    reader: Node,
    buffer: Buffer,
    pieces: dict[Op, Correspondence],
    reader_count: int,
) -> dict[Tensor, Tensor]:
    """What the reader would read in place of the buffer; nothing if it cannot."""
    views = {}
    for old in reader.reads:
        if old.buffer is not buffer:
            continue
        found = [
            (copy, new) for copy, piece in pieces.items() if (new := piece.of(old))
        ]
        if not found:
            return {}
        ((copy, new),) = found
        if not takes_view(reader, old, new) or _other_writers(
            editor, copy, reader, new
        ):
            return {}
        if any(shared_count(new, result) for result in reader.writes):
            return {}
        # A product gathers strided rows, which is best done once.
        gathers = isinstance(reader, Op) and reader.name in WEIGHTED
        is_read_again = reader_count > 1 or (
            editor.scope[reader] != editor.scope[copy] and not old.moves
        )
        if gathers and is_read_again and not have_same_strides(old, new):
            return {}
        views[old] = new
    return views


def _other_writers(editor: Editor, copy: Op, reader: Node, view: Tensor) -> set[Node]:
    """What changes the view after the copy read it, and before the reader would."""
    during = editor.span([copy, reader], copy)
    assert during
    writers = editor.writing(view, during)
    # In a loop of its own, the reader would also meet what it wrote the last time.
    return writers - {reader} if editor.scope[reader] == editor.scope[copy] else writers


def _split_copy(
    editor: Editor, reader: Op, pieces: dict[Op, Correspondence]
) -> list[Node]:
    """Copies that do the reader's work, one from each source; none if none can."""
    builder = Builder.in_place_of(reader, editor.program)
    old, parts = source_of(reader), []
    for copy, piece in pieces.items():
        box = _box_of(piece.has(old), old.rank)
        if box is None:
            return []
        if piece.has(old).any():
            parts.append((box, copy, piece))
    if len(parts) > _MOST_PARTS:
        return []
    written: list[Tensor] = []
    for box, copy, piece in sorted(parts, key=lambda part: part[0]):
        source, target = piece.of(_boxed(old, box)), _boxed(reader.result, box)
        if source is None or _other_writers(editor, copy, reader, source):
            return []
        if any(shared_count(source, earlier) for earlier in written):
            return []
        if source != target:
            # Every copy goes forwards along each axis, so a shift down is safe.
            if shared_count(source, target) and not shift_of(target, source):
                return []
            builder.copy(target, source)
        written.append(target)
    return builder.block


def _box_of(chosen: np.ndarray, rank: int) -> list[tuple[int, int]] | None:
    """The start and end, on each of the last ``rank`` axes, of what is chosen.

    It is empty if nothing is chosen, and None if what is chosen is no box.
    """
    if not chosen.any():
        return []
    indices = np.nonzero(chosen)[chosen.ndim - rank :] if rank else ()
    box = [(int(each.min()), int(each.max()) + 1) for each in indices]
    return box if chosen[(..., *(slice(*ends) for ends in box))].all() else None


def _boxed(view: Tensor, box: list[tuple[int, int]]) -> Tensor:
    for axis, (start, end) in enumerate(box):
        view = view.sliced(axis, start, end)
    return view


def _write_into_target(editor: Editor, copy: Op) -> None:
    """If the copy takes all of a tensor, let that tensor live in the copy's target."""
    source, target = source_of(copy), copy.result
    buffer = source.buffer
    if buffer.kind != "arena" or target.buffer.kind == "output":
        return
    if buffer is target.buffer or not covers_once([source]):
        return
    users = [*editor.writers[buffer], *editor.readers[buffer]]
    life, writing = editor.span(users, copy), editor.span(editor.writers[buffer], copy)
    now = editor.time[copy]
    if not life or not writing or writing.last >= now:
        return
    if editor.reading(target, Life(life.first, now)):
        return  # They want what the target held before.
    if editor.writing(target, life) != {copy}:
        return
    others = [node for node in users if node is not copy]
    views = moved_views(others, buffer, Correspondence(source, target))
    if views is not None and editor.arena.trade(buffer, {target.buffer: life}):
        use_views(editor, views)
        editor.remove(copy, "written in place")


def moved_views(
    nodes: list[Node], buffer: Buffer, moved: Correspondence
) -> NewViews | None:
    """The nodes' views once the buffer has moved, or None if one cannot follow it."""
    views: NewViews = {}
    for node in nodes:
        for old in (*node.reads, *node.writes):
            if old.buffer is buffer:
                new = moved.of(old)
                if new is None or not takes_view(node, old, new):
                    return None
                views.setdefault(node, {})[old] = new
    return views


def use_views(editor: Editor, views: NewViews) -> None:
    for node, new in views.items():
        editor.change(node, partial(node.replace_tensors, new))
