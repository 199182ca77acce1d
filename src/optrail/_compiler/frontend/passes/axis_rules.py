"""For each operator, the axes along which it treats every position by itself.

A rule reads a call's shapes and settings, but never a value. It is given one axis of
the result, and names the axis of each tensor argument that runs along with it. So for
the rows of ``mm(a, b)`` it gives ``(0, None)``: a row of the result needs that row of
``a``, and all of ``b``. An operator without a rule is taken to mix its positions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import (
    aten,
    dims_of,
    example,
    operator_families,
    rank_of,
    shape_of,
    source_of,
)

#: What a rule gives. An argument with None, or past the end, is read whole.
_Axes = Sequence[int | None]
_Rule = Callable[[Node, int], _Axes]
#: What a rule gives if a position of the result needs other positions of an argument.
_MIXES: _Axes = ()

RESAMPLERS = operator_families(
    "_adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d"
)
#: These have sizes of their result among their arguments.
SIZED = (aten.view.default, aten.expand.default, aten.native_group_norm.default)
_BATCH_NORM = aten._native_batch_norm_legit_no_training
_INSTANCE_NORM = aten._native_batch_norm_legit
#: The other results of these are statistics, or places in the whole window.
_FIRST_RESULT_ONLY = (
    aten.native_group_norm,
    _BATCH_NORM,
    _INSTANCE_NORM,
    aten.max_pool2d_with_indices,
)


def matching_axes(node: Node, axis: int) -> dict[Node, int] | None:
    """The arguments that have the result's ``axis``, and where. None if it mixes."""
    rule = _rule_for(node)
    if rule is None or axis >= rank_of(node):
        return None
    axes = rule(node, axis)
    if not axes:
        return None
    found: dict[Node, int | None] = {}
    for number, argument in enumerate(dag.arguments(node)):
        own = axes[number] if number < len(axes) else None
        # As in `x @ x`, which reads one tensor both by the sample and whole.
        if found.setdefault(argument, own) != own:
            return None
    return {argument: own for argument, own in found.items() if own is not None}


def is_elementwise(node: Node) -> bool:
    """Whether the call pairs its arguments' elements up, and has no weight matrix."""
    return _rule_for(node) in (_elementwise, _joined)


def per_axis(setting: int | Sequence[int], from_end: int) -> int:
    """A stride, padding or the like for one axis, where -1 is the last."""
    if isinstance(setting, int):
        return setting
    return setting[from_end] if len(setting) > 1 else setting[0]


def _rule_for(node: Node) -> _Rule | None:
    operator = dag.operator_of(node)
    if dag.is_random(node) or not isinstance(example(node), Tensor):
        return None
    if torch.Tag.pointwise in getattr(operator, "tags", ()):
        return _elementwise
    family = dag.family_of(node) or operator
    if family in _FIRST_RESULT_ONLY and node.target.item != 0:
        return None
    return _RULES.get(family)


def _same_axis_if(is_apart: bool, axis: int) -> _Axes:
    """The first argument has the result's own axis, if positions stay apart."""
    return (axis,) if is_apart else _MIXES


def _broadcast_axis(argument: Node, rank: int, axis: int) -> int | None:
    """The argument's axis for ``axis`` of a result of ``rank``. None if it repeats."""
    own = axis - rank + rank_of(argument)
    return own if own >= 0 and shape_of(argument)[own] > 1 else None


def _elementwise(node: Node, axis: int) -> _Axes:
    return [_broadcast_axis(it, rank_of(node), axis) for it in dag.arguments(node)]


def _along_dims(node: Node, axis: int) -> _Axes:
    """An operator that mixes the axes that it is told, and keeps the others."""
    is_new_axis = axis >= rank_of(source_of(node))
    return _same_axis_if(axis not in dims_of(node) and not is_new_axis, axis)


def _joined(node: Node, axis: int) -> _Axes:
    """An operator such as ``cat``, whose arguments differ in size along ``dim``."""
    sizes = {shape_of(it)[axis] for it in dag.arguments(node) if rank_of(it) > axis}
    if axis in dims_of(node) or len(sizes) > 1:
        return _MIXES
    return _elementwise(node, axis)


def _reduction(node: Node, axis: int) -> _Axes:
    source_rank = rank_of(source_of(node))
    if rank_of(node) == source_rank:  # With keepdim.
        return _along_dims(node, axis)
    remaining = [own for own in range(source_rank) if own not in dims_of(node)]
    return (remaining[axis],)


def _select_scatter(node: Node, axis: int) -> _Axes:
    (dim,) = dims_of(node)
    if axis == dim:
        return _MIXES
    # The part that is written lacks the axis `dim`.
    return (axis, axis - 1 if axis > dim else axis)


def _product(node: Node, axis: int) -> _Axes:
    rank = rank_of(node)
    bias_axes = [_broadcast_axis(bias, rank, axis) for bias in dag.arguments(node)[:-2]]
    is_row, is_column = axis == rank - 2, axis == rank - 1
    return [*bias_axes, None if is_column else axis, None if is_row else axis]


def _permute(node: Node, axis: int) -> _Axes:
    _, order = node.args
    return (order[axis] % rank_of(node),)


def _repeat(node: Node, axis: int) -> _Axes:
    source, repeats = node.args
    if repeats[axis] != 1:
        return _MIXES
    return (_broadcast_axis(source, rank_of(node), axis),)


def _pad(node: Node, axis: int) -> _Axes:
    # There are two amounts for each axis, starting with the last axis.
    amounts = dag.settings(node)["pad"]
    left = 2 * (rank_of(node) - 1 - axis)
    return _same_axis_if(not any(amounts[left : left + 2]), axis)


def _index(node: Node, axis: int) -> _Axes:
    """``x[:, table]``, which has the table's axes in the place of the indexed ones."""
    source, tables = node.args[:2]
    indexed = [own for own, table in enumerate(tables) if table is not None]
    given = [tables[own] for own in indexed]
    has_mask = any(dag.dtype_of(table) in (torch.bool, torch.uint8) for table in given)
    are_neighbours = indexed[-1] - indexed[0] < len(indexed)
    if has_mask or not are_neighbours:
        return _MIXES
    start = indexed[0]
    end = start + max(map(rank_of, given))
    if axis < start:
        return (axis,)
    if axis < end:
        return [None, *(_broadcast_axis(table, end, axis) for table in given)]
    return (axis - rank_of(node) + rank_of(source),)


def _index_put(node: Node, axis: int) -> _Axes:
    """``x[:, table] = values``, where the values broadcast against ``x[:, table]``."""
    _, tables, values = node.args[:3]
    indexed = [own for own, table in enumerate(tables) if table is not None]
    given = [tables[own] for own in indexed]
    start = indexed[0]
    if any(dag.dtype_of(table) in (torch.bool, torch.uint8) for table in given):
        if len(given) > 1 or dag.size_of(values) > 1:
            return _MIXES
        is_masked = start <= axis < start + rank_of(given[0])
        return (axis, axis - start if is_masked else None)
    if axis in indexed or indexed[-1] - start >= len(indexed):
        return _MIXES
    added_axes = max(map(rank_of, given)) - len(indexed)
    own = axis if axis < start else axis + added_axes
    values_axis = _broadcast_axis(values, rank_of(node) + added_axes, own)
    return [axis, *(None for _ in given), values_axis]


def _index_select(node: Node, axis: int) -> _Axes:
    return (None, 0) if axis in dims_of(node) else (axis,)


def _embedding(node: Node, axis: int) -> _Axes:
    return (None, axis) if axis < rank_of(node) - 1 else _MIXES


def _sliding(node: Node, axis: int) -> _Axes:
    """A convolution or pool, along the batch or where it spans one position."""
    given = dag.settings(node)
    if node.target is aten.convolution.default:
        if axis < 2:  # It keeps the batch apart, and mixes the channels.
            return _same_axis_if(axis == 0, axis)
        kernel = shape_of(given["weight"])
    else:
        if axis < rank_of(node) - 2:
            return (axis,)
        kernel = given["kernel_size"]
    from_end = axis - rank_of(node)
    spans_one_position = (
        per_axis(kernel, from_end) == 1
        and per_axis(given["stride"] or kernel, from_end) == 1
        and per_axis(given["padding"], from_end) == 0
        and per_axis(given.get("output_padding", 0), from_end) == 0
    )
    return _same_axis_if(spans_one_position, axis)


def _resampled(node: Node, axis: int) -> _Axes:
    """A change of an image's size, along any axis that it leaves as it is."""
    from_end = axis - rank_of(node)
    if from_end < -2:
        return (axis,)
    scale = per_axis(dag.settings(node).get("scale_factors") or 1, from_end)
    keeps_size = shape_of(node)[axis] == shape_of(source_of(node))[axis]
    return _same_axis_if(keeps_size and scale == 1, axis)


def _layer_norm(node: Node, axis: int) -> _Axes:
    normalised_axes = len(dag.settings(node)["normalized_shape"])
    return _same_axis_if(axis < rank_of(node) - normalised_axes, axis)


def _group_norm(node: Node, axis: int) -> _Axes:
    return _same_axis_if(axis == 0, axis)


def _batch_norm(node: Node, axis: int) -> _Axes:
    """Each channel has statistics of its own, so only other axes can be time."""
    return _same_axis_if(axis != 1, axis)


def _instance_norm(node: Node, axis: int) -> _Axes:
    """Export merges its batch into the channels, each with its own weight and bias."""
    _, *per_channel = dag.arguments(node)
    return [1, *(0 for _ in per_channel)] if axis == 1 else _MIXES


def _view_as_real(node: Node, axis: int) -> _Axes:
    return _same_axis_if(axis < rank_of(node) - 1, axis)


def _view_as_complex(node: Node, axis: int) -> _Axes:
    return (axis,)


def _cond(node: Node, axis: int) -> _Axes:
    """Both branches count, whichever of them the example takes."""
    _, if_true, if_false, operands = node.args
    one = _operand_axes(example(if_true), axis)
    other = _operand_axes(example(if_false), axis)
    if one is None or other is None:
        return _MIXES
    if any(one[number] != other[number] for number in one.keys() & other.keys()):
        return _MIXES
    both = one | other
    axes = [
        both.get(number)
        for number, operand in enumerate(operands)
        if isinstance(operand, Node)
    ]
    # The condition and the branches come before the operands, and are read whole.
    read_whole = [None] * (len(dag.arguments(node)) - len(axes))
    return [*read_whole, *axes]


def _operand_axes(branch: GraphModule, axis: int) -> dict[int, int | None] | None:
    """Time's axis in each operand that a branch reads, by the operand's number.

    Time is ``axis`` in all of the branch's results. None if the branch mixes it.
    """
    time_axis: dict[Node, int | None]
    time_axis = dict.fromkeys(branch.graph.output_node().all_input_nodes, axis)
    for node in reversed(branch.graph.nodes):
        if node.op == "placeholder" or node not in time_axis:
            continue
        axes = _axes_in_branch(node, time_axis[node])
        if axes is None:
            return None
        for argument in node.all_input_nodes:
            own = axes.get(argument)
            if time_axis.setdefault(argument, own) != own:
                return None
    operands = enumerate(dag.inputs_of(branch.graph))
    return {number: time_axis[node] for number, node in operands if node in time_axis}


def _axes_in_branch(node: Node, axis: int | None) -> dict[Node, int] | None:
    """``matching_axes`` for a call in a branch. With no axis, it is read whole."""
    if axis is None:
        return {}
    # The sizes written into a branch would stay those of the window.
    if dag.operator_of(node) in SIZED or dag.family_of(node) in RESAMPLERS:
        return None
    return matching_axes(node, axis)


_RULE_GROUPS: list[tuple[Sequence[Any], _Rule]] = [
    (
        operator_families("_to_copy copy expand fill floor_divide full_like"),
        _elementwise,
    ),
    (operator_families("_softmax _log_softmax sort topk flip"), _along_dims),
    (operator_families("cumsum cumprod cummax cummin logcumsumexp"), _along_dims),
    (operator_families("slice unfold _fft_r2c _fft_c2r"), _along_dims),
    (operator_families("cat gather slice_scatter scatter scatter_add"), _joined),
    (operator_families("select sum mean prod var any linalg_vector_norm"), _reduction),
    (operator_families("amax amin max min argmax argmin var_mean"), _reduction),
    (operator_families("mm addmm bmm"), _product),
    (operator_families("convolution avg_pool2d max_pool2d_with_indices"), _sliding),
    (RESAMPLERS, _resampled),
    ([aten.native_layer_norm], _layer_norm),
    ([aten.native_group_norm], _group_norm),
    ([_BATCH_NORM], _batch_norm),
    ([_INSTANCE_NORM], _instance_norm),
    ([aten.view_as_real], _view_as_real),
    ([aten.view_as_complex], _view_as_complex),
    ([aten.permute], _permute),
    ([aten.embedding], _embedding),
    ([aten.select_scatter], _select_scatter),
    ([aten.repeat], _repeat),
    ([aten.constant_pad_nd], _pad),
    ([aten.index], _index),
    ([aten.index_put], _index_put),
    ([aten.index_select], _index_select),
    ([torch.ops.higher_order.cond], _cond),
]
#: By operator, whatever the overload. All that is tagged as pointwise is elementwise.
_RULES = {family: rule for families, rule in _RULE_GROUPS for family in families}
