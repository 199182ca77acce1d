"""The operators that work along time and can stream, each with its rule.

A rule gives the result's signal, or None if this call of the operator cannot stream.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.axis_rules import per_axis
from optrail._compiler.frontend.passes.streaming import (
    overlap_add,
    padding,
    sliding,
    totals,
)
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.signals import Signal


def along_time(
    builder: StreamBuilder, node: Node, source: Node, signal: Signal
) -> Signal | None:
    """Stream a call whose arguments are constants, but for the signal ``source``."""
    arguments, operator = dag.arguments(node), dag.operator_of(node)
    is_time_merged = signal.shape(1)[signal.axis] > 1
    if arguments.count(source) > 1 or is_time_merged:
        return None
    if operator is aten.cat.default:
        return padding.stream_cat(builder, node, signal, arguments.index(source))
    # A rule takes the signal as the operator's data, never as its weights or indices.
    is_write = operator in (aten.index_put.default, aten.slice_scatter.default)
    data = arguments[-1] if is_write else arguments[0]
    if source is not data or operator not in _RULES:
        return None
    return _RULES[operator](builder, node, signal)


def _convolution(builder: StreamBuilder, node: Node, signal: Signal) -> Signal | None:
    if signal.axis < 2:  # Time is the batch or the channels.
        return None
    given = dag.settings(node)
    if not given["transposed"]:
        return sliding.stream_convolution(builder, node, signal)
    if per_axis(given["stride"], signal.axis_from_end) == 1:
        return sliding.stream_unstrided_transposed(builder, node, signal)
    return overlap_add.stream_transposed_convolution(builder, node, signal)


_RULES: dict[Any, Callable[[StreamBuilder, Node, Signal], Signal | None]] = {
    aten.constant_pad_nd.default: padding.stream_pad,
    aten.slice_scatter.default: padding.stream_slice_scatter,
    aten.index.Tensor: padding.stream_index,
    aten.index_select.default: padding.stream_index_select,
    aten.convolution.default: _convolution,
    aten.avg_pool2d.default: sliding.stream_pool,
    aten.max_pool2d_with_indices.default: sliding.stream_pool,
    aten.unfold.default: sliding.stream_unfold,
    aten.slice.Tensor: sliding.stream_slice,
    aten.index_put.default: overlap_add.stream_fold,
    aten.logcumsumexp.default: totals.refuse_logcumsumexp,
    **dict.fromkeys(totals.RUNNING, totals.stream_total),
}
