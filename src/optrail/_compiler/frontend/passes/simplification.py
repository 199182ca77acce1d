"""Rewrites that keep every value, and leave fewer and cheaper calls.

Each rule gives a node that can take the place of the one given, or None.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import (
    add_beside,
    aten,
    dtype_of,
    shape_of,
    size_of,
    source_of,
)
from optrail._compiler.frontend.passes.index_tables import (
    index_axis_by_axis,
    overlap_add_by_frames,
)
from optrail._compiler.frontend.schedule import nodes_in_order
from optrail._compiler.frontend.time_layout import with_size

#: These only reshape if they keep the number of elements.
RESHAPES = (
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


def simplify(graph: Graph) -> None:
    """Apply the rules, and merge equal calls, until nothing changes."""
    dag.drop_unused(graph)
    while _simplify_once(graph):
        dag.drop_unused(graph)


def _simplify_once(graph: Graph) -> bool:
    """Visit each node once, and return whether any was replaced."""
    has_changed = False
    first_with_key: dict[Any, Node] = {}
    for node in nodes_in_order(graph.nodes):
        # Two states that start alike may go on differently.
        if node.op != "call_function" or node.target is dag.carry:
            continue
        better = _simpler(node)
        if better is None and not dag.is_random(node):
            better = first_with_key.setdefault(dag.call_key(node), node)
        if better is not None and better is not node:
            dag.replace(node, better)
            has_changed = True
    return has_changed


def _simpler(node: Node) -> Node | None:
    for operators, rule in _RULES:
        if dag.operator_of(node) in operators and (better := rule(node)):
            return better
    return None


def _before_views(node: Node) -> Node:
    while node.target is aten.view.default:
        node = source_of(node)
    return node


def _as_view(node: Node) -> Node | None:
    """One view, which costs no kernel and no memory, for a call that only reshapes."""
    if size_of(source_of(node)) != size_of(node):
        return None
    if node.target is aten.permute.default and _moves_elements(node):
        return None
    if _would_crop_a_longer_axis(node):
        return None
    source = _before_views(source_of(node))
    if shape_of(source) == shape_of(node):
        return source
    if node.target is aten.view.default and node.args == (source, shape_of(node)):
        return None
    return dag.reshaped_as(node, source)


def _would_crop_a_longer_axis(node: Node) -> bool:
    """Streaming must see ``x[-10:]`` of ten elements. `slice_tables` then drops it."""
    return dag.counts_from_end(node) and shape_of(node)[dag.dims_of(node)[0]] > 1


def _moves_elements(permute: Node) -> bool:
    """Whether it changes the order of the axes that are longer than 1."""
    source, order = permute.args
    long_axes = [axis % len(order) for axis in order if shape_of(source)[axis] > 1]
    return long_axes != sorted(long_axes)


def _split_as_slice(node: Node) -> Node:
    """A slice for one part of a split.

    On a Cortex-M4, ExecuTorch's split takes 37 KB of flash and its slice 1 KB.
    """
    given, part = dag.settings(node), node.target.item
    start = sum(given["split_sizes"][:part])
    end = start + given["split_sizes"][part]
    return add_beside(
        node, aten.slice.Tensor, source_of(node), given["dim"], start, end
    )


def _repeat_as_expand(node: Node) -> Node | None:
    """``expand`` for a ``repeat`` of axes of size 1 only."""
    source, repeats = node.args
    sizes = zip(reversed(shape_of(source)), reversed(repeats), strict=False)
    if any(size > 1 and times > 1 for size, times in sizes):
        return None
    return add_beside(node, aten.expand.default, source, shape_of(node))


def _padding_as_full(node: Node) -> Node | None:
    """A constant for a ``zeros_like(x)`` that pads, since that reads only a shape.

    Any other stays, so that a stream knows it to run along time as ``x`` does.
    """
    padders = aten.cat, aten.slice, aten.slice_scatter
    if any(dag.family_of(user) not in padders for user in node.users):
        return None
    number = dag.settings(node)["fill_value"]
    return add_beside(
        node, aten.full.default, shape_of(node), number, dtype=dtype_of(node)
    )


def _bmm_as_mm(node: Node) -> Node | None:
    """One product for an ``x @ weight`` that copies the weight for each matrix."""
    x, matrices = node.args
    matrix_shape = shape_of(matrices)[1:]
    copies = _before_views(matrices)
    if (
        copies.target is not aten.expand.default
        or shape_of(copies)[-2:] != matrix_shape
    ):
        return None
    weight = source_of(copies)
    is_one_matrix = all(size <= 1 for size in shape_of(weight)[:-2])
    if shape_of(weight)[-2:] != matrix_shape or not is_one_matrix:
        return None
    rows = add_beside(node, aten.view.default, x, [-1, matrix_shape[0]])
    matrix = add_beside(node, aten.view.default, weight, matrix_shape)
    return dag.reshaped_as(node, add_beside(node, aten.mm.default, rows, matrix))


def _whole_assignment(node: Node) -> Node | None:
    """``value`` for a ``y[:] = value`` that replaces everything."""
    _, value, *_ = node.args
    if not isinstance(value, Node) or dtype_of(value) != dtype_of(node):
        return None
    return dag.reshaped_as(node, value) if size_of(value) == size_of(node) else None


def _assignments_as_cat(node: Node) -> Node | None:
    """One ``cat`` for ``out[:, t] = y`` for every ``t``, at the last of that chain."""
    if any(user.target is node.target for user in node.users):
        return None
    shape, (axis,) = shape_of(node), dag.dims_of(node)
    parts: dict[int, Node] = {}
    link = node
    while link.target is node.target and len(parts) < shape[axis]:
        if link is not node and len(link.users) > 1:
            return None  # It is read back, so the chain would stay beside the `cat`.
        earlier, part, dim, index = link.args
        if dim % len(shape) != axis:
            break
        if not isinstance(index, int) or dtype_of(part) != dtype_of(node):
            return None
        parts.setdefault(index % shape[axis], part)  # The latest assignment stays.
        link = earlier
    if len(parts) < shape[axis]:
        return None
    views = []
    for _, part in sorted(parts.items()):
        view = add_beside(node, aten.view.default, part, with_size(shape, axis, 1))
        part.append(view)  # Moved to its own step, where rerolling looks for it.
        views.append(view)
    return add_beside(node, aten.cat.default, views, axis)


def _one_cat(node: Node) -> Node | None:
    """One ``cat`` with no empty part, for ``out = torch.cat([out, y])`` in a loop."""
    axis = dag.cat_axis(node)
    parts: list[Node] = []
    for part in dag.cat_parts(node):
        if dtype_of(part) != dtype_of(node):
            return None
        is_nested = part.target is node.target and dag.cat_axis(part) == axis
        if is_nested and set(part.users) == {node}:
            parts += dag.cat_parts(part)
        elif size_of(part):
            parts.append(part)
    if len(parts) == 1:
        return parts[0]
    if parts and parts != dag.cat_parts(node):
        return add_beside(node, node.target, parts, axis)
    return None


def _view_after_loop(node: Node) -> Node | None:
    """A view of the ``last``, for the ``last`` of a view, which would be a copy."""
    value = dag.step_value(node)
    if value.target is not aten.view.default:
        return None
    last = add_beside(node, dag.last, source_of(value), dag.loop_of(node))
    return dag.reshaped_as(node, last)


#: The operators that each rule is tried on, in order.
_RULES: list[tuple[tuple[Any, ...], Callable[[Node], Node | None]]] = [
    ((*RESHAPES, aten.permute.default), _as_view),
    ((aten.split_with_sizes.default,), _split_as_slice),
    ((aten.repeat.default,), _repeat_as_expand),
    ((aten.copy.default, aten.slice_scatter.default), _whole_assignment),
    ((aten.select_scatter.default,), _assignments_as_cat),
    ((aten.cat.default,), _one_cat),
    ((aten.full_like.default,), _padding_as_full),
    ((aten.bmm.default,), _bmm_as_mm),
    ((aten.index.Tensor,), index_axis_by_axis),
    ((aten.index_put.default,), overlap_add_by_frames),
    ((dag.last,), _view_after_loop),
]
