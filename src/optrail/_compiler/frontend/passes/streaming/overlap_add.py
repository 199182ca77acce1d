"""Streaming the operators that spread each column over several, and add them up."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.axis_rules import per_axis
from optrail._compiler.frontend.passes.index_tables import INDEX_DTYPES
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.signals import Signal
from optrail._compiler.frontend.passes.streaming.sliding import add_with_settings
from optrail._compiler.frontend.schedule import constant_value
from optrail._compiler.frontend.time_layout import with_size


def stream_transposed_convolution(
    builder: StreamBuilder, node: Node, signal: Signal
) -> Signal:
    given, from_end = dag.settings(node), signal.axis_from_end
    step = per_axis(given["stride"], from_end)
    # Here, "padding" takes columns off both ends of the result.
    trimmed = per_axis(given["padding"], from_end)

    def spread(chunk: Node) -> Node:
        arguments = given | {"input": chunk, "bias": None}
        return add_with_settings(
            builder, arguments, from_end, padding=0, output_padding=0
        )

    result = _overlap_add(builder, signal, signal.axis, step, spread)
    chunk = result.chunk
    # The bias comes only now, or overlapping columns would get it twice.
    if given["bias"] is not None:
        bias = builder.view(given["bias"], [-1] + [1] * (signal.whole.dim() - 2))
        chunk = builder.add(aten.add.Tensor, chunk, bias)
    known = min(signal.known * step - trimmed, result.length)
    return replace(result, chunk=chunk, lag=result.lag + trimmed, known=known)


def stream_fold(builder: StreamBuilder, node: Node, signal: Signal) -> Signal | None:
    """``F.fold``: an ``index_put`` that adds frames into zeros, a fixed step apart."""
    given = dag.settings(node)
    # The places that the frames go to, for each axis of the result that has a table.
    tables = {
        axis: constant_value(table)
        for axis, table in enumerate(given["indices"])
        if table is not None
    }
    if not given["accumulate"] or not _are_plain(tables, given["values"], node):
        return None
    # The tables broadcast against each other, so their axes count from the end.
    table_rank = max(table.dim() for table in tables.values())
    time_in_table = signal.axis - min(tables) - table_rank
    moving_axes = [
        axis
        for axis, table in tables.items()
        if -table.dim() <= time_in_table < 0 and table.shape[time_in_table] > 1
    ]
    if len(moving_axes) != 1 or constant_value(dag.source_of(node)).any():
        return None
    (time_axis,) = moving_axes
    places = tables[time_axis]
    step, *other_steps = places.diff(dim=time_in_table).unique().tolist()
    if other_steps or step < 1 or places.min() < 0:
        return None

    def spread(chunk: Node) -> Node:
        frame_count = dag.shape_of(chunk)[signal.axis]
        first_places = places.narrow(time_in_table, 0, frame_count)
        shape = with_size(dag.shape_of(node), time_axis, int(first_places.max()) + 1)
        zeros = builder.add(aten.full.default, shape, 0, dtype=signal.whole.dtype)
        indices = list(given["indices"])
        indices[time_axis] = builder.constant(first_places)
        return builder.add(node.target, zeros, indices, chunk, True)

    return _overlap_add(builder, signal, time_axis, step, spread)


def _are_plain(tables: dict[int, Tensor], frames: Node, result: Node) -> bool:
    """Whether the tables are indices of neighbouring axes, and frames fill them all."""
    table_rank = max(table.dim() for table in tables.values())
    return (
        max(tables) - min(tables) < len(tables)
        and dag.rank_of(frames) == dag.rank_of(result) - len(tables) + table_rank
        and all(table.dtype in INDEX_DTYPES for table in tables.values())
    )


def _overlap_add(
    builder: StreamBuilder,
    signal: Signal,
    axis: int,
    step: int,
    spread: Callable[[Node], Node],
) -> Signal:
    """Stream a result with time in ``axis``, and ``step`` columns for each given.

    ``spread`` gives the sum of what one call's columns add to the result.
    """
    builder.depends_on_start(signal)
    signal = builder.delayed(signal)
    from_padding = None
    if signal.lag < 0:
        padding = builder.constant(signal.whole.narrow(signal.axis, 0, -signal.lag))
        from_padding = constant_value(spread(padding))
    width = signal.width * step
    columns = spread(builder.filled(signal, signal.whole.new_zeros(())))
    result = signal.result_of(builder.node, axis=axis, known=signal.known * step)
    return replace(
        result,
        chunk=builder.overlapped(columns, axis, width, from_padding),
        width=width,
        lag=signal.lag * step,
        padder=dag.origin(builder.node),
    )
