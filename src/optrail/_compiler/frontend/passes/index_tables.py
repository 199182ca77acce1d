"""Indexing by constant tables, rewritten to show the windows that slide in them."""

import torch
from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import add_beside, aten
from optrail._compiler.frontend.schedule import constant_value

INDEX_DTYPES = (torch.int64, torch.int32)


def index_axis_by_axis(node: Node) -> Node | None:
    """One cheaper call for each table of an ``index``, if those are independent.

    ``nn.Unfold`` is exported as ``x[:, :, rows, columns]``. Each table slides a window
    along its own axis, or takes every position in turn and so needs no call.
    """
    source, given = node.args
    nodes = {axis: table for axis, table in enumerate(given) if table is not None}
    are_neighbours = max(nodes) - min(nodes) < len(nodes)
    if len(nodes) < 2 or not are_neighbours or not dag.size_of(node):
        return None
    if not all(map(_is_fixed_table, nodes.values())):
        return None
    tables = {axis: constant_value(table) for axis, table in nodes.items()}
    if not _are_independent(list(tables.values())):
        return None
    result = source
    # The last first, since a table of two axes moves those after it.
    for axis, table in reversed(tables.items()):
        places = torch.atleast_1d(table.squeeze()) % dag.shape_of(source)[axis]
        result = _taken(node, result, axis, places)
    return dag.reshaped_as(node, result)


def overlap_add_by_frames(node: Node) -> Node | None:
    """An ``index_put`` that adds overlapping frames, with an axis for the frames.

    ``torch.istft`` is exported with all its frames in one row.
    """
    given = dag.settings(node)
    *earlier_tables, table = given["indices"]
    if any(earlier_tables) or not given["accumulate"] or not _is_fixed_table(table):
        return None
    axis, shape = len(earlier_tables), dag.shape_of(given["values"])
    if len(shape) != dag.rank_of(node) or dag.shape_of(table) != [shape[axis]]:
        return None
    places = constant_value(table)
    frame_ends = (places.diff() != 1).nonzero()
    size = int(frame_ends[0]) + 1 if len(frame_ends) else 1
    if size == 1 or len(places) % size or not _even_step(places.view(-1, size), 0):
        return None
    by_frame = add_beside(node, aten.view.default, table, [-1, size])
    frames_shape = [*shape[:axis], -1, size, *shape[axis + 1 :]]
    frames = add_beside(node, aten.view.default, given["values"], frames_shape)
    tables = [*earlier_tables, by_frame]
    return add_beside(node, node.target, dag.source_of(node), tables, frames, True)


def _is_fixed_table(table: Node) -> bool:
    return dag.dtype_of(table) in INDEX_DTYPES and dag.is_fixed(table)


def _are_independent(tables: list[Tensor]) -> bool:
    """Whether each table has axes of its own, after those of the tables before it."""
    # Tables broadcast against each other, so their axes count from the end.
    long_axes = [
        axis
        for table in tables
        for axis in range(-table.dim(), 0)
        if table.shape[axis] > 1
    ]
    return long_axes == sorted(set(long_axes))


def _even_step(places: Tensor, axis: int) -> int | None:
    """By how much the places rise along an axis. None unless they rise evenly."""
    if places.shape[axis] == 1:
        return 1
    step, *other_steps = places.diff(dim=axis).unique().tolist()
    return step if step > 0 and not other_steps else None


def _taken(node: Node, source: Node, axis: int, places: Tensor) -> Node:
    """Add ``source`` indexed by one table, beside ``node``."""
    steps = [_even_step(places, own) for own in range(places.dim())]
    start, stop = int(places.min()), int(places.max()) + 1
    match steps:
        case [int(step)]:
            return add_beside(node, aten.slice.Tensor, source, axis, start, stop, step)
        case [int(dilation), int(step)]:
            part = add_beside(node, aten.slice.Tensor, source, axis, start, stop)
            span = (len(places) - 1) * dilation + 1
            windows = add_beside(node, aten.unfold.default, part, axis, span, step)
            last = dag.rank_of(source)
            taps = add_beside(node, aten.slice.Tensor, windows, last, 0, span, dilation)
            order = [*range(axis), last, *range(axis, last)]
            return add_beside(node, aten.permute.default, taps, order)
    table = dag.constant_beside(node, places)
    return add_beside(node, aten.index.Tensor, source, [None] * axis + [table])
