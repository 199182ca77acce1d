"""Lays each tensor out as the product that reads it likes: with its channels last.

A row of the product is then one run of memory, and need not be gathered.
"""

import numpy as np

from optrail._compiler.ir.editing import Editor
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.positions import Correspondence, covers_once
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.ir.weighted import product_of
from optrail._compiler.passes.copies import moved_views, use_views

#: The order of axes in which each kind of product wants its input.
_ORDERS = {"matmul": (0, 1, 2), "convolution": (0, 2, 3, 1)}


def choose_layouts(program: Program) -> None:
    editor, settled = Editor(program), set()
    for op in editor.ops:
        if op.name not in _ORDERS:
            continue
        x, order = product_of(op).x, _ORDERS[op.name]
        if x.buffer.kind != "arena" or x.buffer in settled or not covers_once([x]):
            continue
        settled.add(x.buffer)
        if x.permuted(order).is_dense:
            continue
        stored = Tensor.whole(x.buffer, x.permuted(order).shape)
        moved = Correspondence(x, stored.permuted(np.argsort(order).tolist()))
        users = [*editor.writers[x.buffer], *editor.readers[x.buffer]]
        views = moved_views(users, x.buffer, moved)
        if views and _has_room(editor, x, [n for n in users if isinstance(n, Op)]):
            use_views(editor, views)


def _has_room(editor: Editor, x: Tensor, users: list[Op]) -> bool:
    """An elementwise operator that changes the layout can no longer work in place."""
    arena = editor.arena
    return all(
        arena.bytes_at[editor.time[op]] + x.buffer.nbytes <= arena.peak
        for op in users
        if op.formula
    )
