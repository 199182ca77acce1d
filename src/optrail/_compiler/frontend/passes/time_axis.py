"""Whether a call treats each sample of a window by itself, and along which axes.

Each operator has a rule, which reads its shapes and settings but never a value. An
operator without one is taken to mix samples.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, dims_of, example, operators, shape_of

#: Time's stride in a node, and in each argument that has a time axis.
Strides = dict[Node, int]
#: For one axis of a result, the axis of each tensor argument that runs along with it.
#: An argument with None, or past the end, is read whole. Empty if positions mix.
_Axes = Sequence[int | None]


def _rank(node: Node) -> int:
    return len(shape_of(node))


def _broadcast(argument: Node, rank: int, axis: int) -> int | None:
    own = axis - rank + _rank(argument)
    return own if own >= 0 and shape_of(argument)[own] > 1 else None


def _elementwise(node: Node, axis: int) -> _Axes:
    return [_broadcast(a, _rank(node), axis) for a in dag.arguments(node)]


def _along_dims(node: Node, axis: int) -> _Axes:
    return () if axis in dims_of(node) or axis >= _rank(node.args[0]) else (axis,)


def _joined(node: Node, axis: int) -> _Axes:
    """Arguments that differ in size only along ``dim``."""
    sizes = {shape_of(a)[axis] for a in dag.arguments(node) if _rank(a) > axis}
    return () if axis in dims_of(node) or len(sizes) > 1 else _elementwise(node, axis)


def _reduction(node: Node, axis: int) -> _Axes:
    if _rank(node) == _rank(node.args[0]):
        return _along_dims(node, axis)
    return ([a for a in range(_rank(node.args[0])) if a not in dims_of(node)][axis],)


def _select_scatter(node: Node, axis: int) -> _Axes:
    (dim,) = dims_of(node)
    return () if axis == dim else (axis, axis - (axis > dim))


def _product(node: Node, axis: int) -> _Axes:
    bias = [_broadcast(a, _rank(node), axis) for a in dag.arguments(node)[:-2]]
    is_row, is_column = axis == _rank(node) - 2, axis == _rank(node) - 1
    return [*bias, None if is_column else axis, None if is_row else axis]


def _repeat(node: Node, axis: int) -> _Axes:
    own = _broadcast(node.args[0], _rank(node), axis)
    return (own,) if node.args[1][axis] == 1 else ()


def _pad(node: Node, axis: int) -> _Axes:
    at = 2 * (_rank(node) - 1 - axis)
    return () if any(node.args[1][at : at + 2]) else (axis,)


def _index(node: Node, axis: int) -> _Axes:
    source, tables = node.args[:2]
    used = [at for at, table in enumerate(tables) if table is not None]
    is_mask = any(example(tables[at]).dtype in (torch.bool, torch.uint8) for at in used)
    if is_mask or used[-1] - used[0] >= len(used):
        return ()
    end = used[0] + max(_rank(tables[at]) for at in used)
    if used[0] <= axis < end:
        return [None, *(_broadcast(tables[at], end, axis) for at in used)]
    return (axis if axis < end else axis - _rank(node) + _rank(source),)


def _sliding(node: Node, axis: int) -> _Axes:
    """A convolution or pool, along the batch or where it spans one position."""
    is_convolution = node.target is aten.convolution.default
    if axis < (1 if is_convolution else _rank(node) - 2):
        return (axis,)
    if is_convolution and axis == 1:
        return ()
    given, at = dag.settings(node), axis - _rank(node)
    kernel = shape_of(node.args[1]) if is_convolution else given["kernel_size"]
    found = [kernel, given["stride"] or kernel, given["padding"]]
    found.append(given.get("output_padding", 0))
    return (axis,) if [per_axis(it, at) for it in found] == [1, 1, 0, 0] else ()


def _resampled(node: Node, axis: int) -> _Axes:
    at, scales = axis - _rank(node), dag.settings(node).get("scale_factors") or [1]
    is_kept = shape_of(node)[at] == shape_of(node.args[0])[at]
    return (axis,) if at < -2 or (is_kept and per_axis(scales, at) == 1) else ()


def per_axis(setting: int | Sequence[int], at: int) -> int:
    """A stride or the like for the axis ``at``, counted from the end."""
    if isinstance(setting, int):
        return setting
    return setting[at if len(setting) > 1 else 0]


def _before_the_last(count: Callable[[Node], int]) -> Callable[[Node, int], _Axes]:
    return lambda node, axis: (axis,) if axis < _rank(node) - count(node) else ()


def _branch(module: Any, axis: int) -> dict[int, int | None] | None:
    """Time's axis in each operand of a branch, if it is ``axis`` in all results."""
    found: dict[Node, int | None]
    found = dict.fromkeys(module.graph.output_node().all_input_nodes, axis)
    for node in reversed(module.graph.nodes):
        if node.op == "placeholder" or node not in found:
            continue
        timed: dict[Node, int] | None = {}
        if (own := found[node]) is not None:
            # The sizes written into a branch would stay those of the window.
            is_sized = dag.operator_of(node) in _SIZED or _rule(node) is _resampled
            timed = None if is_sized else _axes_in(node, own)
        if timed is None or any(
            found.setdefault(a, timed.get(a)) != timed.get(a)
            for a in node.all_input_nodes
        ):
            return None
    operands = enumerate(module.graph.find_nodes(op="placeholder"))
    return {at: found[node] for at, node in operands if node in found}


def _cond(node: Node, axis: int) -> _Axes:
    """Both branches count, whichever of them the example takes."""
    one, other = (_branch(example(branch), axis) for branch in node.args[1:3])
    if one is None or other is None or {**one, **other} != {**other, **one}:
        return ()
    operands = enumerate(node.args[3])
    axes = [{**one, **other}.get(at) for at, it in operands if isinstance(it, Node)]
    return [*[None] * (len(dag.arguments(node)) - len(axes)), *axes]


_BATCH_NORM = aten._native_batch_norm_legit_no_training
_RESAMPLERS = operators("_adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d")
#: By operator, whatever the overload. All that is tagged as pointwise is elementwise.
_RULES: dict[Any, Callable[[Node, int], _Axes]] = {
    operator: rule
    for group, rule in [
        (operators("_to_copy copy expand full_like"), _elementwise),
        (operators("_softmax _log_softmax cumsum sort topk flip"), _along_dims),
        (operators("slice unfold _fft_r2c _fft_c2r"), _along_dims),
        (operators("cat gather slice_scatter scatter scatter_add"), _joined),
        (operators("select sum mean prod var any linalg_vector_norm"), _reduction),
        (operators("amax amin max min argmax argmin"), _reduction),
        (operators("mm addmm bmm"), _product),
        (operators("convolution avg_pool2d max_pool2d_with_indices"), _sliding),
        (_RESAMPLERS, _resampled),
        ([aten.native_layer_norm], _before_the_last(lambda node: len(node.args[1]))),
        ([aten.native_group_norm], _before_the_last(lambda node: _rank(node) - 1)),
        ([aten.view_as_real], _before_the_last(lambda node: 1)),
        ([aten.view_as_complex], _before_the_last(lambda node: 0)),
        ([aten.permute], lambda node, axis: (node.args[1][axis] % _rank(node),)),
        ([_BATCH_NORM], lambda node, axis: () if axis == 1 else (axis,)),
        ([aten.embedding], lambda n, axis: (None, axis) if axis < _rank(n) - 1 else ()),
        ([aten.select_scatter], _select_scatter),
        ([aten.repeat], _repeat),
        ([aten.constant_pad_nd], _pad),
        ([aten.index], _index),
        ([aten.index_select], lambda n, at: (None, 0) if at in dims_of(n) else (at,)),
        ([torch.ops.higher_order.cond], _cond),
    ]
    for operator in group
}
#: These have sizes of their result among their arguments.
_SIZED = (aten.view.default, aten.expand.default, aten.native_group_norm.default)
#: The other results of these are statistics, or places in the whole window.
_FIRST_RESULT_ONLY = (aten.native_group_norm, _BATCH_NORM, aten.max_pool2d_with_indices)


def is_elementwise(node: Node) -> bool:
    return _rule(node) in (_elementwise, _joined)


def _rule(node: Node) -> Callable[[Node, int], _Axes] | None:
    operator = dag.operator_of(node)
    if dag.is_random(node) or not isinstance(example(node), Tensor):
        return None
    if torch.Tag.pointwise in getattr(operator, "tags", ()):
        return _elementwise
    operator = getattr(operator, "overloadpacket", operator)
    if operator in _FIRST_RESULT_ONLY and node.target.item:
        return None
    return _RULES.get(operator)


def _axes_in(node: Node, axis: int) -> dict[Node, int] | None:
    """The arguments that have the result's ``axis``, and where. None if it mixes."""
    rule = _rule(node)
    if not rule or axis >= _rank(node) or not (axes := rule(node, axis)):
        return None
    found: dict[Node, int | None] = {}
    for at, argument in enumerate(dag.arguments(node)):
        own = axes[at] if at < len(axes) else None
        # As in `x @ x`, which reads one tensor both by the sample and whole.
        if found.setdefault(argument, own) != own:
            return None
    return {argument: own for argument, own in found.items() if own is not None}


def _size_after(node: Node, axis: int) -> int:
    return math.prod(shape_of(node)[axis + 1 :])


def strides_in(node: Node, known: Node, stride: int, length: int) -> Strides | None:
    """Follow time from ``known``, the node or an argument. None if samples mix."""
    if node.op != "call_function":
        return None
    if node.target is aten.view.default:
        both = node, node.args[0]
        fits = all(dag.axis_of(shape_of(n), stride, length) is not None for n in both)
        return dict.fromkeys(both, stride) if fits else None
    given = dag.axis_of(shape_of(known), stride, length)
    for axis in range(_rank(node)):
        axes = _axes_in(node, axis)
        if axes is not None and (axes := {node: axis, **axes}).get(known) == given:
            # What is merged into time's axis after time is the same in all of them.
            inner = stride // _size_after(known, axes[known])
            return {n: inner * _size_after(n, own) for n, own in axes.items()}
    return None


def on_fewer_samples(
    node: Node, part: Callable[[Node], Node], shape: Sequence[int]
) -> Node:
    """The node's call again, on the ``part`` of each argument, giving ``shape``."""
    args, kwargs = map_arg((node.args, node.kwargs), part)
    return dag.beside(node, node.target, *resized(node, args, shape), **kwargs)


def resized(node: Node, args: Sequence[Any], shape: Sequence[int]) -> Sequence[Any]:
    """The arguments with which the call gives ``shape``, from fewer samples."""
    if dag.operator_of(node) is aten.native_group_norm.default:
        return (*args[:3], shape[0], *args[4:])
    if getattr(node.target, "overloadpacket", None) in _RESAMPLERS and args[1]:
        return (args[0], shape[-2:], *args[2:])
    return (args[0], shape) if node.target in _SIZED else args
