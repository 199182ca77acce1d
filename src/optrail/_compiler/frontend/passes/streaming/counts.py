"""Constants that change along time in a way that a stream can continue.

Some count time steps, as ``torch.arange(1, x.shape[1] + 1)`` does. Others settle into
a repeating pattern, as the divisor in ``torch.istft`` does. To continue either is right
only if a longer window starts with the same numbers, which those of
``torch.linspace(0, 1, x.shape[1])`` do not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.refusals import refuse_position
from optrail._compiler.frontend.passes.streaming.signals import Signal
from optrail._graph.stages import Origin


class Count(NamedTuple):
    """Such a constant, or one that is computed from it."""

    #: The layer that reads it.
    origin: Origin
    #: What messages call it.
    subject: str
    #: Its value in three axes, with time in the middle.
    columns: Tensor
    #: Whether it is a table that the model stores, and no call computes.
    is_stored: bool


def counted_columns(
    builder: StreamBuilder, node: Node, columns: Tensor, timing: Signal
) -> Node | None:
    """One call's part of ``columns``, or None unless they change by equal steps.

    ``columns`` is the node's value in three axes, with time in the middle.
    """
    if columns.dtype == torch.bool:
        return None
    first = columns[:, :1]
    if dag.family_of(node) is aten.arange and first.numel() == 1:
        step = first.new_full(first.shape, dag.settings(node).get("step", 1))
    else:
        step = columns[:, 1:2] - first
        if not (columns.diff(dim=1) == step).all():
            return None
    numbers = builder.view(builder.column_numbers(timing), [1, timing.width, 1])
    if columns.dtype != torch.int64:
        numbers = builder.add(aten._to_copy.default, numbers, dtype=columns.dtype)
    risen = builder.add(aten.mul.Tensor, numbers, builder.constant(step))
    return builder.add(aten.add.Tensor, risen, builder.constant(first))


def settled_columns(
    builder: StreamBuilder, columns: Tensor, timing: Signal
) -> Node | None:
    """One call's part of ``columns``, or None unless later calls all get the same.

    ``columns`` is as for `counted_columns`, and its second half must repeat.
    """
    width, length = timing.width, columns.shape[1]
    differs = (columns[:, width:] != columns[:, :-width]).any(dim=(0, 2))
    settled_from = max(differs.nonzero().flatten().tolist(), default=-1) + 1
    if length - settled_from < max(2 * width, settled_from):
        return None
    first_settled_call = max(ceiling(settled_from + timing.lag, width), 0)
    places = torch.arange((first_settled_call + 1) * width) - timing.lag
    if places[-1] >= length:
        return None
    # A row for each call. During the warm-up, any column will do.
    by_call = columns[:, places.clamp(min=0).view(-1, width)].transpose(0, 1)
    row = builder.call_number_up_to(first_settled_call)
    return builder.add(aten.index_select.default, builder.constant(by_call), 0, row)


def check_counts(counts: Sequence[Count], when_longer: Sequence[Count] | None) -> None:
    """Refuse unless each count starts with the same numbers in a longer window.

    ``when_longer`` is None if the model gives no stream on a longer window.
    """
    for count in counts:
        if when_longer is None:
            if count.is_stored:
                refuse_position(count.origin, count.subject)
        elif not any(_starts_with(longer, count) for longer in when_longer):
            subject = f"{count.subject} that depends on the window's length,"
            refuse_position(count.origin, subject)


def _starts_with(longer: Count, count: Count) -> bool:
    start = longer.columns[:, : count.columns.shape[1]]
    if longer.origin != count.origin or start.shape != count.columns.shape:
        return False
    return torch.allclose(start.double(), count.columns.double(), equal_nan=True)
