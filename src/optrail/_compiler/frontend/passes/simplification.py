"""Rewrites that keep every value, and leave fewer and cheaper calls."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, beside, example, shape_of
from optrail._compiler.frontend.schedule import constant_value, nodes_in_order

#: These only reshape if they keep the number of elements.
_RESHAPES = (
    aten.alias.default,
    aten.clone.default,
    aten.expand.default,
    aten.repeat.default,
    aten.select.int,
    aten.slice.Tensor,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.view.default,
)
_MOST_SLICES = 4


def _as_view(node: Node) -> Node | None:
    """A view costs no kernel and no memory, and a copy in a pure graph is needless."""
    source = node.args[0]
    if example(source).numel() != example(node).numel():
        return None
    if node.target is aten.permute.default:
        moved = [a % len(node.args[1]) for a in node.args[1] if shape_of(source)[a] > 1]
        if moved != sorted(moved):
            return None
    while source.target is aten.view.default:
        source = source.args[0]
    if shape_of(source) == shape_of(node):
        return source
    if node.target is aten.view.default and node.args == (source, shape_of(node)):
        return None
    return dag.reshaped_as(node, source)


def _as_slice(node: Node) -> Node | None:
    """On a Cortex-M4, ExecuTorch's split takes 37 KB of flash and its slice 1 KB."""
    source, sizes = node.args[:2]
    axis = (*node.args, 0)[2]
    start = sum(sizes[: node.target.item])
    end = start + sizes[node.target.item]
    return beside(node, aten.slice.Tensor, source, axis, start, end)


def _as_expand(node: Node) -> Node | None:
    source, repeats = node.args
    sizes = zip(reversed(shape_of(source)), reversed(repeats), strict=False)
    if any(size > 1 and times > 1 for size, times in sizes):
        return None
    return beside(node, aten.expand.default, source, shape_of(node))


def _as_mm(node: Node) -> Node | None:
    """``x @ weight`` may copy the weight once for every matrix of ``x``."""
    x, copies = node.args
    while copies.target is aten.view.default:
        copies = copies.args[0]
    matrix = shape_of(node.args[1])[1:]
    if copies.target is not aten.expand.default or shape_of(copies)[-2:] != matrix:
        return None
    weight = copies.args[0]
    if shape_of(weight)[-2:] != matrix or any(n > 1 for n in shape_of(weight)[:-2]):
        return None
    rows = beside(node, aten.view.default, x, [-1, matrix[0]])
    weight = beside(node, aten.view.default, weight, matrix)
    return dag.reshaped_as(node, beside(node, aten.mm.default, rows, weight))


def _written(node: Node) -> Node | None:
    """What an assignment leaves, if it replaces everything."""
    value = node.args[1]
    same = isinstance(value, Node) and example(value).dtype == example(node).dtype
    if same and example(value).numel() == example(node).numel():
        return dag.reshaped_as(node, value)
    return None


def _as_cat(node: Node) -> Node | None:
    """``out[:, t] = y`` for every ``t``."""
    shape, link = shape_of(node), node
    parts: dict[int, Node] = {}
    axis = node.args[2] % len(shape)
    if any(user.target is node.target for user in node.users):
        return None
    while link.target is node.target and link.args[2] % len(shape) == axis:
        link, part, _, index = link.args
        if not isinstance(index, int) or example(part).dtype != example(node).dtype:
            return None
        parts.setdefault(index % shape[axis], part)
    if len(parts) < shape[axis]:
        return None
    one = dag.scaled(shape, axis, 1)
    views = []
    for index in sorted(parts):
        views.append(beside(node, aten.view.default, parts[index], one))
        parts[index].append(views[-1])
    return beside(node, aten.cat.default, views, axis)


def _runs(indices: list[int]) -> list[list[int]]:
    """The stretches that rise by one, fall by one or repeat."""
    runs = [indices[:1]]
    for index in indices[1:]:
        run = runs[-1]
        steps = (run[1] - run[0],) if len(run) > 1 else (-1, 0, 1)
        if index - run[-1] in steps:
            run.append(index)
        else:
            runs.append([index])
    return runs


def _as_slices(node: Node) -> Node | None:
    """Padding by reflection, for one, makes a table of 8 bytes a sample to index by."""
    source, (*skipped, table) = node.args
    axis, shape = len(skipped), shape_of(source)
    if any(skipped) or len(shape_of(table)) != 1 or table in dag.varying(node.graph):
        return None
    if example(table).dtype != torch.int64 or not len(example(table)):
        return None
    runs, parts = _runs((constant_value(table) % shape[axis]).tolist()), []
    if len(runs) > _MOST_SLICES:
        return None
    for run in runs:
        part = beside(node, aten.slice.Tensor, source, axis, min(run), max(run) + 1)
        if run[0] > run[-1]:
            part = beside(node, aten.flip.default, part, [axis])
        wanted = dag.scaled(shape, axis, len(run))
        parts.append(beside(node, aten.expand.default, part, wanted))
    return beside(node, aten.cat.default, parts, axis)


def _view_after_loop(node: Node) -> Node | None:
    """So that the last of a reshaped state is that state, and no copy of it."""
    value, loop = node.args
    if value.target is not aten.view.default:
        return None
    return dag.reshaped_as(node, beside(node, dag.last, value.args[0], loop))


def cat_axis(node: Node) -> int:
    return (*node.args, 0)[1] % len(shape_of(node))


def _one_cat(node: Node) -> Node | None:
    """``out = torch.cat([out, y])`` again and again."""
    parts: list[Node] = []
    for part in node.args[0]:
        if example(part).dtype != example(node).dtype:
            return None
        nested = part.target is node.target and cat_axis(part) == cat_axis(node)
        if nested and set(part.users) == {node}:
            parts += part.args[0]
        elif example(part).numel():
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    if parts and parts != list(node.args[0]):
        return beside(node, node.target, parts, cat_axis(node))
    return None


_RULES: list[tuple[tuple[Any, ...], Callable[[Node], Node | None]]] = [
    ((*_RESHAPES, aten.permute.default), _as_view),
    ((aten.split_with_sizes.default,), _as_slice),
    ((aten.repeat.default,), _as_expand),
    ((aten.copy.default, aten.slice_scatter.default), _written),
    ((aten.select_scatter.default,), _as_cat),
    ((aten.cat.default,), _one_cat),
    ((aten.bmm.default,), _as_mm),
    ((dag.last,), _view_after_loop),
]


def _simpler(node: Node) -> Node | None:
    operator = dag.operator_of(node)
    found = (rule(node) for operators, rule in _RULES if operator in operators)
    return next(filter(None, found), None)


def simplify(graph: Graph) -> None:
    dag.drop_unused(graph)
    changed = True
    while changed:
        changed = False
        seen: dict[Any, Node] = {}
        for node in nodes_in_order(graph.nodes):
            if node.op != "call_function" or node.target is dag.carry:
                continue
            better = _simpler(node)
            if better is None and not dag.is_random(node):
                better = seen.setdefault(dag.call_key(node), node)
            if better not in (None, node):
                node.replace_all_uses_with(better)
                node.args, node.kwargs, changed = (), {}, True
        dag.drop_unused(graph)


def slice_tables(graph: Graph) -> None:
    """After streaming, which needs the tables to recognise padding."""
    for node in dag.marked(graph, aten.index.Tensor):
        if better := _as_slices(node):
            node.replace_all_uses_with(better)
    simplify(graph)
