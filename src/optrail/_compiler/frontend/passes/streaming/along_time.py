"""The operators that work along time and can stream: padding, windows and their like.

A rule gives the result's signal, or None if this call of the operator cannot stream.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, example, settings, shape_of
from optrail._compiler.frontend.passes.streaming.crops import Crop
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.passes.streaming.signals import Builder, Signal, divided
from optrail._compiler.frontend.passes.time_axis import per_axis
from optrail._compiler.frontend.schedule import constant_value


def _result(node: Node, signal: Signal, **changes: Any) -> Signal:
    length = shape_of(node)[changes.get("axis", signal.axis)]
    if length < 2:
        refuse(
            dag.origin(node),
            "spans the whole of the example's window",
            "If it should slide along time, give a longer example.",
        )
    made = replace(signal, whole=example(node), length=length, edge=(), **changes)
    return replace(made, known=min(made.known, length))


def _padded(b: Builder, signal: Signal, left: int, right: int, fill: Tensor) -> Signal:
    """A negative amount trims."""
    if not left and not right:
        return signal
    signal, axis = b.delayed(signal), signal.axis
    if left > 0:
        b.depends_on_start(signal)
    elif left < 0:
        drops_only_padding = signal.lag - left <= 0
        crop = Crop(dag.origin(b.at), -left, signal.length, drops_only_padding)
        signal = replace(signal, crops=(*signal.crops, crop))
    kept = signal.length + min(left, 0) + min(right, 0)
    ends = [fill.expand(signal.shape(max(amount, 0))) for amount in (left, right)]
    whole = signal.whole.narrow(axis, max(-left, 0), kept)
    return replace(
        signal,
        chunk=b.filled(signal, fill) if left > 0 else signal.chunk,
        whole=torch.cat([ends[0], whole, ends[1]], axis),
        length=signal.length + left + right,
        lag=signal.lag - left,
        known=min(signal.known, signal.length + right) + left,
        padder=dag.origin(b.at) if right > 0 else signal.padder,
    )


def _pad(b: Builder, node: Node, signal: Signal) -> Signal:
    given, at = settings(node), 2 * (signal.whole.dim() - 1 - signal.axis)
    amounts, fill = list(given["pad"]), signal.whole.new_full((), given["value"])
    signal = _padded(b, signal, amounts[at], amounts[at + 1], fill)
    amounts[at : at + 2] = 0, 0
    if not any(amounts):
        return _result(node, signal)
    chunk = b.add(node.target, signal.chunk, amounts, given["value"])
    return _result(node, signal, chunk=chunk)


def _cat(b: Builder, node: Node, signal: Signal, at: int) -> Signal | None:
    """Padding, written as a ``cat`` with constants."""
    parts, axis = node.args[0], signal.axis
    before, after = (
        [constant_value(it) for it in some] for some in (parts[:at], parts[at + 1 :])
    )
    left, right = (sum(it.shape[axis] for it in some) for some in (before, after))
    fill = (before or after)[0].narrow(axis, 0, 1)
    if {example(it).dtype for it in parts} != {fill.dtype}:
        return None
    if signal.lag > 0 and any((it != fill).any() for it in before):
        return None
    return _result(node, _padded(b, signal, left, right, fill))


def _slide(
    b: Builder,
    signal: Signal,
    window: tuple[int, int, int],
    call: Callable[[Node, int, int], Node],
) -> Signal:
    """``window`` is a size, step and dilation, the last two also given to ``call``."""
    size, step, dilation = window
    span, width = (size - 1) * dilation + 1, divided(signal.width, step)
    count, lag = b.window(signal, span, step)
    places = [tap * dilation + it * step for tap in range(size) for it in range(width)]
    if dilation > 1 and (taps := b.taps(signal, count, places)):
        chunk = call(taps, 1, width)
    else:
        columns = b.part(b.recent(signal, count), signal.axis, 0, places[-1] + 1)
        chunk = call(columns, step, dilation)
    known = (signal.known - span) // step + 1
    padder = signal.padder or dag.origin(b.at)
    return _result(
        b.at, signal, chunk=chunk, width=width, lag=lag, known=known, padder=padder
    )


def _call_with(b: Builder, given: dict[str, Any], at: int, **along: int) -> Node:
    """The operator, with other settings for the spatial axis ``at``."""
    rank = len(shape_of(b.at)) - 2 if "weight" in given else 2
    given = dict(given)
    for name in along.keys() & given.keys():
        given[name] = [per_axis(given[name], it) for it in range(-rank, 0)]
        given[name][at] = along[name]
    return b.add(b.at.target, *given.values())


def _convolution(b: Builder, node: Node, signal: Signal) -> Signal | None:
    given, at = settings(node), signal.axis - signal.whole.dim()
    if signal.axis < 2:
        return None
    size = shape_of(given["weight"])[at]
    if not given["transposed"]:
        return _padded_window(b, signal, given, size, 0.0)
    step, trim = (per_axis(given[name], at) for name in ("stride", "padding"))

    def spread(chunk: Node) -> Node:
        plain = given | {"input": chunk, "bias": None}
        return _call_with(b, plain, at, padding=0, output_padding=0)

    made = _overlap_add(b, signal, signal.axis, step, spread)
    chunk = made.chunk
    if given["bias"] is not None:
        bias = b.view(given["bias"], [-1] + [1] * (signal.whole.dim() - 2))
        chunk = b.add(aten.add.Tensor, chunk, bias)
    known = min(signal.known * step - trim, made.length)
    return replace(made, chunk=chunk, lag=made.lag + trim, known=known)


def _pool(b: Builder, node: Node, signal: Signal) -> Signal | None:
    given, at = settings(node), signal.axis - signal.whole.dim()
    is_mean = node.target is aten.avg_pool2d.default
    gives_places = not is_mean and node.target.item != 0
    if at < -2 or gives_places or not signal.whole.is_floating_point():
        return None
    if is_mean and per_axis(given["padding"], at) and not given["count_include_pad"]:
        refuse(
            dag.origin(node),
            "divides by another count at the window's start",
            "To stream, train it with count_include_pad=True.",
        )
    given["stride"] = given["stride"] or given["kernel_size"]
    size = per_axis(given["kernel_size"], at)
    return _padded_window(b, signal, given, size, 0.0 if is_mean else -math.inf)


def _padded_window(
    b: Builder, signal: Signal, given: dict[str, Any], size: int, fill: float
) -> Signal:
    at = signal.axis - signal.whole.dim()
    step, pad = (per_axis(given[name], at) for name in ("stride", "padding"))
    dilation = per_axis(given.get("dilation", 1), at)

    def call(columns: Node, step: int, dilation: int) -> Node:
        plain = given | {"input": columns}
        return _call_with(b, plain, at, stride=step, dilation=dilation, padding=0)

    signal = _padded(b, signal, pad, pad, signal.whole.new_full((), fill))
    return _slide(b, signal, (size, step, dilation if size > 1 else 1), call)


def _unfold(b: Builder, node: Node, signal: Signal) -> Signal:
    size, step = node.args[2:]

    def call(columns: Node, *_: int) -> Node:
        return b.add(node.target, columns, signal.axis, size, step)

    return _slide(b, signal, (size, step, 1), call)


def _slice(b: Builder, node: Node, signal: Signal) -> Signal:
    bounds = slice(*map(settings(node).get, ("start", "end", "step")))
    start, end, step = bounds.indices(signal.length)
    signal = _padded(b, signal, -start, end - signal.length, signal.whole.new_zeros(()))
    if step == 1:
        return _result(node, signal)

    def call(columns: Node, *_: int) -> Node:
        count = shape_of(columns)[signal.axis]
        return b.add(node.target, columns, signal.axis, 0, count, step)

    return _slide(b, signal, (1, step, 1), call)


def _stretch(
    b: Builder, node: Node, signal: Signal, places: list[int]
) -> Signal | None:
    """The columns ``places``, if they follow one another as those of a slice do."""
    if not places or type(places[0]) is not int:
        return None
    start = places[0] % signal.length
    end = start + len(places)
    if [place % signal.length for place in places] != list(range(start, end)):
        return None
    no_fill = signal.whole.new_zeros(())
    return _result(node, _padded(b, signal, -start, end - signal.length, no_fill))


def _index_select(b: Builder, node: Node, signal: Signal) -> Signal | None:
    places = constant_value(settings(node)["index"]).flatten().tolist()
    return _stretch(b, node, signal, places)


def _index(b: Builder, node: Node, signal: Signal) -> Signal | None:
    """Upsampling, and padding by reflection or replication."""
    *skipped, table = node.args[1]
    if any(skipped) or len(skipped) != signal.axis or len(shape_of(table)) != 1:
        return None
    places, length = constant_value(table).tolist(), signal.length
    if stretch := _stretch(b, node, signal, places):
        return stretch
    signal, times = b.delayed(signal), len(places) // length
    if times and places == [it // times for it in range(length * times)]:
        width = signal.width * times
        table = b.constant(torch.arange(width) // times)
        chunk = b.add(node.target, signal.chunk, [*skipped, table])
        lag, known = signal.lag * times, signal.known * times
        return _result(node, signal, chunk=chunk, width=width, lag=lag, known=known)
    starts, middle = range(len(places) - length + 1), list(range(length))
    left = next((at for at in starts if places[at : at + length] == middle), None)
    if left is None or not all(0 <= it <= left for it in places[:left]):
        return None
    if left:
        b.depends_on_start(signal)
        signal = b.delayed(signal, 0)
    made = _result(node, signal, lag=signal.lag - left, known=signal.known + left)
    edge = [left + it for it in places[:left]]
    return replace(made, edge=edge, padder=dag.origin(node))


def _overlap_add(
    b: Builder, signal: Signal, axis: int, step: int, spread: Callable[[Node], Node]
) -> Signal:
    """``spread`` gives the sum of what one call's columns add to the result."""
    b.depends_on_start(signal)
    signal = b.delayed(signal, 0)
    width = signal.width * step
    columns = spread(b.filled(signal, signal.whole.new_zeros(())))
    made = _result(b.at, signal, axis=axis, known=signal.known * step)
    chunk, padder = b.overlapped(columns, axis, width), dag.origin(b.at)
    return replace(made, chunk=chunk, width=width, lag=signal.lag * step, padder=padder)


def _index_put(b: Builder, node: Node, signal: Signal) -> Signal | None:
    """``F.fold``, which adds each frame into zeros, a fixed step after the last."""
    base, tables, frames, *adds = node.args
    given = {at: constant_value(it) for at, it in enumerate(tables) if it is not None}
    first, rank = min(given), max(it.dim() for it in given.values())
    own = signal.axis - first - rank
    moving = [
        at for at, it in given.items() if -it.dim() <= own < 0 and it.shape[own] > 1
    ]
    is_plain = (
        max(given) - first < len(given)
        and len(shape_of(frames)) == len(shape_of(node)) - len(given) + rank
        and all(it.dtype == torch.int64 for it in given.values())
    )
    if adds != [True] or len(moving) != 1 or not is_plain or constant_value(base).any():
        return None
    (axis,), table = moving, given[moving[0]]
    step, *others = table.diff(dim=own).unique().tolist()
    if others or step < 1 or table.min() < 0:
        return None

    def spread(chunk: Node) -> Node:
        part = table.narrow(own, 0, signal.width)
        shape = dag.scaled(shape_of(node), axis, int(part.max()) + 1)
        zeros = b.add(aten.full.default, shape, 0, dtype=signal.whole.dtype)
        places = [
            b.constant(part) if at == axis else it for at, it in enumerate(tables)
        ]
        return b.add(node.target, zeros, places, chunk, True)

    return _overlap_add(b, signal, axis, step, spread)


_RULES: dict[Any, Callable[[Builder, Node, Signal], Signal | None]] = {
    aten.constant_pad_nd.default: _pad,
    aten.convolution.default: _convolution,
    aten.avg_pool2d.default: _pool,
    aten.max_pool2d_with_indices.default: _pool,
    aten.unfold.default: _unfold,
    aten.slice.Tensor: _slice,
    aten.index.Tensor: _index,
    aten.index_select.default: _index_select,
    aten.index_put.default: _index_put,
}


def along_time(b: Builder, node: Node, source: Node, signal: Signal) -> Signal | None:
    """For a call whose arguments are constants, but for ``source``."""
    given = dag.arguments(node)
    at, operator = given.index(source), dag.operator_of(node)
    if given.count(source) > 1 or signal.shape(1)[signal.axis] > 1:
        return None
    if operator is aten.cat.default:
        return _cat(b, node, signal, at)
    wanted = len(given) - 1 if operator is aten.index_put.default else 0
    rule = _RULES.get(operator) if at == wanted else None
    return rule(b, node, signal) if rule else None
