"""Streaming an operator that only picks elements, from the place of each that it picks.

The operator is run on the elements' numbers. If every column of its result picks the
same places of a window that slides along time, it streams as a convolution does. A
window of one column is work within a frame, as ``diagonal`` of two other axes is.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.padding import cropped
from optrail._compiler.frontend.passes.streaming.signals import Signal
from optrail._compiler.frontend.passes.streaming.sliding import slide
from optrail._compiler.frontend.schedule import constant_value

_PICKERS = dag.operator_families("as_strided diagonal gather index index_select")


class _Window(NamedTuple):
    """A window that slides along a signal, once for each position of an axis."""

    span: int
    step: int
    #: The column at which it starts.
    start: int
    #: The axis of the result.
    axis: int


def stream_gather(
    builder: StreamBuilder, node: Node, source: Node, signal: Signal
) -> Signal | None:
    """Stream a call whose other arguments are constants. None if no window slides."""
    if dag.family_of(node) not in _PICKERS or dag.arguments(node).count(source) > 1:
        return None
    if source is not dag.source_of(node) or not dag.size_of(node):
        return None
    picked = _picked_numbers(node, source)
    rows = picked // (signal.stride * signal.length)
    columns = picked // signal.stride % signal.length
    # Frames can be read both ways: as 19 windows of 400, or as 400 long windows.
    window = min(_windows(picked, columns, signal), default=None)
    if window is None:
        return None

    def add_call(given: Node, step: int, dilation: int) -> Node:
        column_count = dag.shape_of(given)[1]
        places = (rows * column_count + columns - window.start) * signal.stride
        places += picked % signal.stride
        table = places.narrow(window.axis, 0, signal.width // step)
        flat_table = builder.constant(table.flatten().to(torch.int32))
        flat = builder.view(given, [-1])
        elements = builder.add(aten.index_select.default, flat, 0, flat_table)
        return builder.view(elements, table.shape)

    in_rows = replace(
        signal,
        chunk=builder.view(signal.chunk, [-1, signal.width, signal.stride]),
        whole=signal.whole.reshape(-1, signal.length, signal.stride),
        axis=1,
    )
    in_rows = cropped(builder, in_rows, window.start, signal.length)
    return slide(builder, in_rows, add_call, window.span, window.step, axis=window.axis)


def _picked_numbers(node: Node, source: Node) -> Tensor:
    """For each element of the result, its number among those of ``source``."""
    numbers = torch.arange(dag.size_of(source)).view(dag.shape_of(source))

    def value_of(argument: Node) -> Tensor:
        return numbers if argument is source else constant_value(argument)

    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    return dag.run_operator(node.target, args, kwargs)


def _windows(picked: Tensor, columns: Tensor, signal: Signal) -> Iterator[_Window]:
    """A window for each axis that moves one evenly, as far as the signal's end."""
    for axis, count in enumerate(picked.shape):
        steps = columns.diff(dim=axis).unique().tolist()
        if len(steps) != 1 or steps[0] < 1:
            continue
        (step,) = steps
        moves_only_in_time = (picked.diff(dim=axis) == step * signal.stride).all()
        first = columns.select(axis, 0)
        start, stop = int(first.min()), int(first.max()) + 1
        takes_all_that_fit = count == (signal.length - stop) // step + 1
        if moves_only_in_time and takes_all_that_fit:
            yield _Window(stop - start, step, start, axis)
