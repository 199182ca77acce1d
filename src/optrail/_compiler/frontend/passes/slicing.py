"""A few slices in place of indexing by a constant table.

Padding by reflection, for one, is exported as a table of 8 bytes for each sample. This
pass comes after streaming, which needs the tables to recognise padding.
"""

import torch
from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import add_beside, aten
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.schedule import constant_value
from optrail._compiler.frontend.time_layout import with_size

_MOST_SLICES = 4


def slice_tables(graph: Graph) -> None:
    """Replace each such index whose table is a few regular stretches.

    A write to one place of an axis becomes a write to a slice, too.
    """
    for node in dag.marked(graph, aten.slice.Tensor):
        # Only streaming has a use for a slice that takes everything.
        if dag.shape_of(node) == dag.shape_of(dag.source_of(node)):
            node.replace_all_uses_with(dag.source_of(node))
    for node in dag.marked(graph, aten.index.Tensor):
        if slices := _as_slices(node):
            node.replace_all_uses_with(slices)
    for node in dag.marked(graph, aten.select_scatter.default):
        _as_slice_scatter(node)
    simplify(graph)


def _as_slice_scatter(node: Node) -> None:
    """Lowering would make ``x[2] = y`` a ``where`` over all of ``x``."""
    whole, part, axis, index = node.args
    if isinstance(index, int):
        shape, axis = dag.shape_of(whole), axis % dag.rank_of(whole)
        start = index % shape[axis]
        part = add_beside(node, aten.view.default, part, with_size(shape, axis, 1))
        call = aten.slice_scatter.default, whole, part, axis, start, start + 1
        node.replace_all_uses_with(add_beside(node, *call))


def _as_slices(node: Node) -> Node | None:
    """A ``cat`` of slices for ``x[..., table]``, or None if it would take too many."""
    source, (*earlier_tables, table) = node.args
    if (
        any(earlier_tables)
        or dag.rank_of(table) != 1
        or table in dag.varying(node.graph)
    ):
        return None
    if dag.dtype_of(table) != torch.int64 or not dag.size_of(table):
        return None
    axis, shape = len(earlier_tables), dag.shape_of(source)
    runs = _runs((constant_value(table) % shape[axis]).tolist())
    if len(runs) > _MOST_SLICES:
        return None
    parts = []
    for run in runs:
        part = add_beside(node, aten.slice.Tensor, source, axis, min(run), max(run) + 1)
        if run[0] > run[-1]:
            part = add_beside(node, aten.flip.default, part, [axis])
        part_shape = with_size(shape, axis, len(run))
        parts.append(add_beside(node, aten.expand.default, part, part_shape))
    return add_beside(node, aten.cat.default, parts, axis)


def _runs(indices: list[int]) -> list[list[int]]:
    """The indices in stretches that each rise by one, fall by one or repeat."""
    runs = [indices[:1]]
    for index in indices[1:]:
        run = runs[-1]
        allowed_steps = (run[1] - run[0],) if len(run) > 1 else (-1, 0, 1)
        if index - run[-1] in allowed_steps:
            run.append(index)
        else:
            runs.append([index])
    return runs
