"""Streaming the operators that slide a window along time, such as a convolution."""

import math
from collections.abc import Callable
from typing import Any

from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, shape_of
from optrail._compiler.frontend.passes.axis_rules import per_axis
from optrail._compiler.frontend.passes.streaming.builder import (
    StreamBuilder,
    plan_window,
)
from optrail._compiler.frontend.passes.streaming.padding import cropped, padded
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.passes.streaming.signals import Signal, divided_width

#: Adds the operator's call on some columns, given a step and a dilation.
_AddCall = Callable[[Node, int, int], Node]


def stream_convolution(builder: StreamBuilder, node: Node, signal: Signal) -> Signal:
    given = dag.settings(node)
    size = shape_of(given["weight"])[signal.axis_from_end]
    return _pad_and_slide(builder, signal, given, size, fill=0.0)


def stream_pool(builder: StreamBuilder, node: Node, signal: Signal) -> Signal | None:
    given, from_end = dag.settings(node), signal.axis_from_end
    is_mean = node.target is aten.avg_pool2d.default
    gives_places = not is_mean and node.target.item != 0
    if from_end < -2 or gives_places or not signal.whole.is_floating_point():
        return None
    is_padded = per_axis(given["padding"], from_end) != 0
    if is_mean and is_padded and not given["count_include_pad"]:
        refuse(
            dag.origin(node),
            "divides by another count at the window's start",
            "To stream, train it with count_include_pad=True.",
        )
    given["stride"] = given["stride"] or given["kernel_size"]
    size = per_axis(given["kernel_size"], from_end)
    return _pad_and_slide(builder, signal, given, size, 0.0 if is_mean else -math.inf)


def stream_unfold(builder: StreamBuilder, node: Node, signal: Signal) -> Signal:
    given = dag.settings(node)

    def add_call(columns: Node, step: int, dilation: int) -> Node:
        return builder.add(node.target, columns, signal.axis, given["size"], step)

    return _slide(builder, signal, add_call, given["size"], given["step"])


def stream_slice(builder: StreamBuilder, node: Node, signal: Signal) -> Signal:
    """A crop, and then for a step, a window of one column."""
    given = dag.settings(node)
    bounds = slice(given["start"], given["end"], given["step"])
    start, end, step = bounds.indices(signal.length)
    signal = cropped(builder, signal, start, end)
    if step == 1:
        return signal.result_of(node)

    def add_call(columns: Node, step: int, dilation: int) -> Node:
        count = shape_of(columns)[signal.axis]
        return builder.add(node.target, columns, signal.axis, 0, count, step)

    return _slide(builder, signal, add_call, size=1, step=step)


def add_with_settings(
    builder: StreamBuilder, given: dict[str, Any], from_end: int, **along_time: int
) -> Node:
    """Add the convolution or pool again, with other settings along one axis.

    ``given`` has all its arguments. A setting that it does not take is ignored.
    """
    is_convolution = "weight" in given
    spatial_rank = dag.rank_of(builder.node) - 2 if is_convolution else 2
    given = dict(given)
    for name in along_time.keys() & given.keys():
        given[name] = [per_axis(given[name], axis) for axis in range(-spatial_rank, 0)]
        given[name][from_end] = along_time[name]
    return builder.add(builder.node.target, *given.values())


def _pad_and_slide(
    builder: StreamBuilder,
    signal: Signal,
    given: dict[str, Any],
    size: int,
    fill: float,
) -> Signal:
    """Stream a convolution or pool whose arguments are ``given``."""
    from_end = signal.axis_from_end
    step = per_axis(given["stride"], from_end)
    padding = per_axis(given["padding"], from_end)
    dilation = per_axis(given.get("dilation", 1), from_end) if size > 1 else 1

    def add_call(columns: Node, step: int, dilation: int) -> Node:
        arguments = given | {"input": columns}
        return add_with_settings(
            builder, arguments, from_end, stride=step, dilation=dilation, padding=0
        )

    signal = padded(builder, signal, padding, padding, signal.whole.new_full((), fill))
    return _slide(builder, signal, add_call, size, step, dilation)


def _slide(
    builder: StreamBuilder,
    signal: Signal,
    add_call: _AddCall,
    size: int,
    step: int,
    dilation: int = 1,
) -> Signal:
    """Stream a window of ``size`` taps, ``dilation`` apart, that moves by ``step``."""
    span = (size - 1) * dilation + 1
    width = divided_width(signal.width, step)
    plan = plan_window(signal, span, step)
    # The columns that one call reads: the first tap of each result, then the second...
    places = [
        tap * dilation + result * step for tap in range(size) for result in range(width)
    ]
    taps = builder.from_ring(signal, plan.history, places) if dilation > 1 else None
    if taps:
        chunk = add_call(taps, 1, width)
    else:
        columns = builder.with_history(signal, plan.history)
        columns = builder.slice(columns, signal.axis, 0, places[-1] + 1)
        chunk = add_call(columns, step, dilation)
    return signal.result_of(
        builder.node,
        chunk=chunk,
        width=width,
        lag=plan.lag,
        known=(signal.known - span) // step + 1,
        padder=signal.padder or dag.origin(builder.node),
    )
