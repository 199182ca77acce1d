"""Streaming the operators that pad, crop or repeat a signal's columns."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.crops import Crop
from optrail._compiler.frontend.passes.streaming.signals import Signal
from optrail._compiler.frontend.schedule import constant_value


def padded(
    builder: StreamBuilder, signal: Signal, left: int, right: int, fill: Tensor
) -> Signal:
    """The signal with more columns of ``fill`` at each end. A negative amount crops."""
    if not left and not right:
        return signal
    where = dag.origin(builder.node)
    signal = builder.delayed(signal)
    chunk, crops = signal.chunk, signal.crops
    if left > 0:
        builder.depends_on_start(signal)
        chunk = builder.filled(signal, fill)
    elif left < 0:
        drops_only_padding = signal.lag - left <= 0
        crops = (*crops, Crop(where, -left, signal.length, drops_only_padding))

    kept_count = signal.length + min(left, 0) + min(right, 0)
    kept = signal.whole.narrow(signal.axis, max(-left, 0), kept_count)
    before = fill.expand(signal.shape(max(left, 0)))
    after = fill.expand(signal.shape(max(right, 0)))
    return replace(
        signal,
        chunk=chunk,
        whole=torch.cat([before, kept, after], signal.axis),
        length=signal.length + left + right,
        lag=signal.lag - left,
        known=min(signal.known, signal.length + right) + left,
        padder=where if right > 0 else signal.padder,
        crops=crops,
    )


def cropped(builder: StreamBuilder, signal: Signal, start: int, end: int) -> Signal:
    """The signal's columns from ``start`` up to ``end``."""
    unused_fill = signal.whole.new_zeros(())
    return padded(builder, signal, -start, end - signal.length, unused_fill)


def stream_pad(builder: StreamBuilder, node: Node, signal: Signal) -> Signal:
    """``F.pad`` with a constant, along time and perhaps other axes too."""
    given = dag.settings(node)
    # There are two amounts for each axis, starting with the last axis.
    amounts = list(given["pad"])
    left = 2 * (signal.whole.dim() - 1 - signal.axis)
    right = left + 1
    fill = signal.whole.new_full((), given["value"])
    signal = padded(builder, signal, amounts[left], amounts[right], fill)
    amounts[left] = amounts[right] = 0
    if not any(amounts):
        return signal.result_of(node)
    chunk = builder.add(node.target, signal.chunk, amounts, given["value"])
    return signal.result_of(node, chunk=chunk)


def stream_cat(
    builder: StreamBuilder, node: Node, signal: Signal, position: int
) -> Signal | None:
    """Padding, written as a ``cat`` of constants with the signal at ``position``."""
    parts = dag.cat_parts(node)
    before = list(map(constant_value, parts[:position]))
    after = list(map(constant_value, parts[position + 1 :]))
    return _between(builder, node, signal, before, after)


def stream_slice_scatter(
    builder: StreamBuilder, node: Node, signal: Signal
) -> Signal | None:
    """Padding, written as ``y[..., 1:] = signal`` into a constant."""
    given, axis = dag.settings(node), signal.axis
    if dag.dims_of(node) != [axis] or given["step"] != 1:
        return None
    constant = constant_value(dag.source_of(node))
    start, end, _ = slice(given["start"], given["end"]).indices(constant.shape[axis])
    before, _, after = constant.tensor_split([start, end], axis)
    parts = ([part] if part.numel() else [] for part in (before, after))
    return _between(builder, node, signal, *parts)


def _between(
    builder: StreamBuilder,
    node: Node,
    signal: Signal,
    before: list[Tensor],
    after: list[Tensor],
) -> Signal | None:
    """The signal with these constants before it and after it."""
    constants, axis = [*before, *after], signal.axis
    if {part.dtype for part in constants} != {signal.whole.dtype}:
        return None
    fill = constants[0].narrow(axis, 0, 1)
    # Padding that stands in for the warm-up's columns must be alike in all of them.
    if signal.lag > 0 and any((part != fill).any() for part in before):
        return None
    left = sum(part.shape[axis] for part in before)
    right = sum(part.shape[axis] for part in after)
    return padded(builder, signal, left, right, fill).result_of(node)


def stream_index_select(
    builder: StreamBuilder, node: Node, signal: Signal
) -> Signal | None:
    places = constant_value(dag.settings(node)["index"]).flatten().tolist()
    return _as_crop(builder, node, signal, places)


def stream_index(builder: StreamBuilder, node: Node, signal: Signal) -> Signal | None:
    """``x[..., table]``, as a crop, as upsampling, or as padding with own columns."""
    _, (*earlier_tables, table) = node.args
    if (
        any(earlier_tables)
        or len(earlier_tables) != signal.axis
        or dag.rank_of(table) != 1
    ):
        return None
    places = constant_value(table).tolist()
    if crop := _as_crop(builder, node, signal, places):
        return crop
    signal = builder.delayed(signal)
    upsampled = _as_upsampling(builder, node, signal, places)
    return upsampled or _as_edge(builder, node, signal, places)


def _as_crop(
    builder: StreamBuilder, node: Node, signal: Signal, places: list[int]
) -> Signal | None:
    """The columns ``places``, if they follow one another as those of a slice do."""
    if not places or isinstance(places[0], bool):  # Booleans are a mask.
        return None
    start = places[0] % signal.length
    end = start + len(places)
    if [place % signal.length for place in places] != list(range(start, end)):
        return None
    return cropped(builder, signal, start, end).result_of(node)


def _as_upsampling(
    builder: StreamBuilder, node: Node, signal: Signal, places: list[int]
) -> Signal | None:
    """The columns ``places``, if they are each column the same number of times."""
    times = len(places) // signal.length
    if not times or places != [at // times for at in range(signal.length * times)]:
        return None
    width = signal.width * times
    table = builder.constant(torch.arange(width) // times)
    chunk = builder.add(node.target, signal.chunk, [None] * signal.axis + [table])
    lag, known = signal.lag * times, signal.known * times
    return signal.result_of(node, chunk=chunk, width=width, lag=lag, known=known)


def _as_edge(
    builder: StreamBuilder, node: Node, signal: Signal, places: list[int]
) -> Signal | None:
    """The columns ``places``, if they pad the signal by reflection or replication."""
    length = signal.length
    in_order = list(range(length))
    starts = range(len(places) - length + 1)
    left = next((at for at in starts if places[at : at + length] == in_order), None)
    if left is None or not all(0 <= source <= left for source in places[:left]):
        return None
    if left:
        builder.depends_on_start(signal)
        signal = builder.delayed(signal, least_lag=0)
    result = signal.result_of(node, lag=signal.lag - left, known=signal.known + left)
    edge = [left + source for source in places[:left]]
    return replace(result, edge=edge, padder=dag.origin(node))
