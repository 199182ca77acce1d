"""Streaming a running sum, product or extreme, whose value so far is kept as state."""

import math
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._compiler.frontend.passes.streaming.signals import Signal

#: For each operator, how it joins two values, and the value that changes nothing.
RUNNING = {
    aten.cumsum.default: (aten.add.Tensor, 0.0),
    aten.cumprod.default: (aten.mul.Tensor, 1.0),
    aten.cummax.default: (aten.maximum.default, -math.inf),
    aten.cummin.default: (aten.minimum.default, math.inf),
}


def stream_total(builder: StreamBuilder, node: Node, signal: Signal) -> Signal | None:
    """One of the `RUNNING` operators along time."""
    operator, dtype = dag.operator_of(node), dag.dtype_of(node)
    combine, neutral_number = RUNNING[operator]
    is_float = dag.example(node).is_floating_point()
    if math.isinf(neutral_number) and not is_float:  # Also the places of the extremes.
        return None
    builder.depends_on_start(signal)
    signal = builder.delayed(signal)
    if signal.whole.dtype != dtype:
        cast = builder.add(aten._to_copy.default, signal.chunk, dtype=dtype)
        signal = replace(signal, chunk=cast)
    neutral = torch.tensor(neutral_number, dtype=dtype)
    terms = builder.filled(signal, neutral)

    if operator is aten.cumsum.default and signal.width > 1:
        in_call = builder.add(operator, terms, signal.axis)
    else:
        in_call = _scanned(builder, combine, terms, signal)
    before = builder.history(_total_of_padding(node, signal, neutral), "running total")
    if operator is aten.cumsum.default and is_float:
        totals = _compensated_totals(builder, before, in_call, signal)
    else:
        totals = builder.add(combine, before, in_call)
    builder.add(dag.update, before, builder.slice(totals, signal.axis, -1))
    return signal.result_of(node, chunk=totals)


def refuse_logcumsumexp(builder: StreamBuilder, node: Node, signal: Signal) -> NoReturn:
    refuse(
        dag.origin(node),
        "uses `logcumsumexp` along time. The logarithm of a total that grows for ever "
        "soon stops changing in float32",
        "To stream, write the recurrence as a Python loop over time steps, such as "
        "`h = a[:, t] * h + b[:, t]`.",
    )


def _total_of_padding(node: Node, signal: Signal, neutral: Tensor) -> Tensor:
    """The total before the first call, which is that of any padding on the left."""
    if signal.lag >= 0:
        return neutral.new_full(signal.shape(1), neutral.item())
    return dag.example(node).narrow(signal.axis, -signal.lag - 1, 1)


def _scanned(builder: StreamBuilder, combine: Any, terms: Node, signal: Signal) -> Node:
    """The running result within one call. Each round doubles how far back it reads."""
    axis, reach = signal.axis, 1
    while reach < signal.width:
        earlier = builder.slice(terms, axis, 0, -reach)
        combined = builder.add(combine, earlier, builder.slice(terms, axis, reach))
        terms = builder.cat(axis, builder.slice(terms, axis, 0, reach), combined)
        reach *= 2
    return terms


def _compensated_totals(
    builder: StreamBuilder, before: Node, in_call: Node, signal: Signal
) -> Node:
    """``before + in_call`` by Kahan's method, which keeps what rounding added.

    A plain float32 total stops growing after 2 ** 24 equal terms.
    """
    zeros = torch.zeros_like(dag.example(before))
    excess = builder.history(zeros, "rounding error in the running total")
    terms = builder.add(aten.sub.Tensor, in_call, excess)
    totals = builder.add(aten.add.Tensor, before, terms)

    total = builder.slice(totals, signal.axis, -1)
    really_added = builder.add(aten.sub.Tensor, total, before)
    term = builder.slice(terms, signal.axis, -1)
    new_excess = builder.add(aten.sub.Tensor, really_added, term)
    # An infinite total has no rounding error, and must not turn into NaN.
    is_infinite = builder.add(aten.isinf.default, total)
    zero = builder.constant(zeros.new_zeros(()))
    new_excess = builder.add(aten.where.self, is_infinite, zero, new_excess)
    builder.add(dag.update, excess, new_excess)
    return totals
