"""Streaming the operators that slide a window along time, such as a convolution."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, shape_of
from optrail._compiler.frontend.passes.axis_rules import per_axis
from optrail._compiler.frontend.passes.streaming.builder import (
    StreamBuilder,
    plan_window,
)
from optrail._compiler.frontend.passes.streaming.crops import Crop
from optrail._compiler.frontend.passes.streaming.padding import cropped, padded
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.passes.streaming.signals import Signal, divided_width

#: Adds the operator's call on some columns, given a step and a dilation.
_AddCall = Callable[[Node, int, int], Node]


def stream_convolution(builder: StreamBuilder, node: Node, signal: Signal) -> Signal:
    given = dag.settings(node)
    size = shape_of(given["weight"])[signal.axis_from_end]
    return _pad_and_slide(builder, signal, given, size, fill=0.0)


def stream_unstrided_transposed(
    builder: StreamBuilder, node: Node, signal: Signal
) -> Signal:
    """A transposed convolution with a stride of 1 along time, as a sliding window.

    Its ``padding`` takes columns off both ends of the fully padded result.
    """
    given, from_end = dag.settings(node), signal.axis_from_end
    size = shape_of(given["weight"])[from_end]
    dilation = per_axis(given["dilation"], from_end) if size > 1 else 1
    left = (size - 1) * dilation - per_axis(given["padding"], from_end)
    right = left + per_axis(given["output_padding"], from_end)

    def add_call(columns: Node, step: int, dilation: int) -> Node:
        arguments = with_settings(
            node,
            given | {"input": columns},
            from_end,
            dilation=dilation,
            padding=(size - 1) * dilation,
            output_padding=0,
        )
        plain = _as_plain_convolution(builder, arguments)
        return builder.add(node.target, *(plain or arguments).values())

    signal = padded(builder, signal, left, right, signal.whole.new_zeros(()))
    return slide(builder, signal, add_call, size, 1, dilation)


def _as_plain_convolution(
    builder: StreamBuilder, given: dict[str, Any]
) -> dict[str, Any] | None:
    """The arguments of a transposed convolution for a plain one, if one will do."""
    inputs, outputs_a_group, *kernel = shape_of(given["weight"])
    paddings = [
        (size - 1) * dilation - padding
        for size, dilation, padding in zip(
            kernel, given["dilation"], given["padding"], strict=True
        )
    ]
    if max(given["stride"]) > 1 or any(given["output_padding"]) or min(paddings) < 0:
        return None
    # Within each group, the weight swaps its inputs and outputs, and is read backwards.
    inputs_a_group = inputs // given["groups"]
    by_group = [given["groups"], inputs_a_group, outputs_a_group, math.prod(kernel)]
    weight = builder.view(given["weight"], by_group)
    weight = builder.add(aten.permute.default, weight, [0, 2, 1, 3])
    weight = builder.add(aten.flip.default, weight, [3])
    weight = builder.view(weight, [-1, inputs_a_group, *kernel])
    return given | {"weight": weight, "padding": paddings, "transposed": False}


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

    return slide(builder, signal, add_call, given["size"], given["step"])


def stream_slice(builder: StreamBuilder, node: Node, signal: Signal) -> Signal:
    """A crop, and then for a step, a window of one column."""
    given = dag.settings(node)
    bounds = slice(given["start"], given["end"], given["step"])
    start, end, step = bounds.indices(signal.length)
    if start == 0 and dag.counts_from_end(node):  # It would crop a longer window.
        dropped = signal.length + given["start"]
        crop = Crop(dag.origin(node), dropped, signal.length, looks_fixed=False)
        signal = replace(signal, crops=(*signal.crops, crop))
    signal = cropped(builder, signal, start, end)
    if step == 1:
        return signal.result_of(node)

    def add_call(columns: Node, step: int, dilation: int) -> Node:
        count = shape_of(columns)[signal.axis]
        return builder.add(node.target, columns, signal.axis, 0, count, step)

    return slide(builder, signal, add_call, size=1, step=step)


def with_settings(
    node: Node, given: dict[str, Any], from_end: int, **along_time: int
) -> dict[str, Any]:
    """The arguments of a convolution or pool, with other settings along one axis.

    ``given`` has all its arguments. A setting that it does not take is ignored.
    """
    is_convolution = "weight" in given
    spatial_rank = dag.rank_of(node) - 2 if is_convolution else 2
    given = dict(given)
    for name in along_time.keys() & given.keys():
        given[name] = [per_axis(given[name], axis) for axis in range(-spatial_rank, 0)]
        given[name][from_end] = along_time[name]
    return given


def add_with_settings(
    builder: StreamBuilder, given: dict[str, Any], from_end: int, **along_time: int
) -> Node:
    """Add the convolution or pool again, on its arguments `with_settings`."""
    arguments = with_settings(builder.node, given, from_end, **along_time)
    return builder.add(builder.node.target, *arguments.values())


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
    return slide(builder, signal, add_call, size, step, dilation)


def slide(
    builder: StreamBuilder,
    signal: Signal,
    add_call: _AddCall,
    size: int,
    step: int,
    dilation: int = 1,
    axis: int | None = None,
) -> Signal:
    """Stream a window of ``size`` taps, ``dilation`` apart, that moves by ``step``.

    ``axis`` is time's in the result, if that is not the signal's own.
    """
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
        axis=signal.axis if axis is None else axis,
        width=width,
        lag=plan.lag,
        known=(signal.known - span) // step + 1,
        padder=signal.padder or dag.origin(builder.node),
    )
