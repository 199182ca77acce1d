"""Following time through one call, and making that call again on fewer samples."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, shape_of
from optrail._compiler.frontend.passes.axis_rules import (
    RESAMPLERS,
    SIZED,
    matching_axes,
)
from optrail._compiler.frontend.time_layout import find_time_axis, stride_along

#: Time's stride in a node, and in each argument that has a time axis.
Strides = dict[Node, int]


def strides_in(node: Node, known: Node, stride: int, length: int) -> Strides | None:
    """Time's strides in a call that treats each of ``length`` samples by itself.

    ``stride`` is that in ``known``, which is the node or one of its arguments. None
    if the call mixes samples.
    """
    if node.op != "call_function":
        return None
    if node.target is aten.view.default:
        both = node, dag.source_of(node)
        if any(find_time_axis(shape_of(it), stride, length) is None for it in both):
            return None
        return dict.fromkeys(both, stride)
    known_axis = find_time_axis(shape_of(known), stride, length)
    for axis in range(dag.rank_of(node)):
        argument_axes = matching_axes(node, axis)
        if argument_axes is None:
            continue
        axes = {node: axis, **argument_axes}
        if known in axes and axes[known] == known_axis:
            # What is merged into time's axis after time is the same in all of them.
            merged = stride // stride_along(shape_of(known), axes[known])
            return {it: merged * stride_along(shape_of(it), axes[it]) for it in axes}
    return None


def on_fewer_samples(
    node: Node, part_of: Callable[[Node], Node], shape: Sequence[int]
) -> Node:
    """Add the node's call again, on a part of each argument, to give ``shape``."""
    args, kwargs = map_arg((node.args, node.kwargs), part_of)
    return dag.add_beside(node, node.target, *resized(node, args, shape), **kwargs)


def resized(node: Node, args: Sequence[Any], shape: Sequence[int]) -> Sequence[Any]:
    """The call's ``args``, with any sizes among them changed to those of ``shape``."""
    if dag.operator_of(node) is aten.native_group_norm.default:
        source, weight, bias, _batch, *rest = args
        return (source, weight, bias, shape[0], *rest)
    if dag.family_of(node) in RESAMPLERS:
        source, output_size, *rest = args
        return (source, shape[-2:], *rest) if output_size else args
    if node.target in SIZED:
        return (args[0], shape)
    return args
