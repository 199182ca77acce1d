"""One call's columns of a value that has a time axis, but is no signal.

Its columns must repeat, as those of ``gain.repeat(1, length)`` do, or count.
"""

from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.axis_rules import is_elementwise
from optrail._compiler.frontend.passes.streaming.builder import StreamBuilder
from optrail._compiler.frontend.passes.streaming.counts import (
    Count,
    counted_columns,
    settled_columns,
)
from optrail._compiler.frontend.passes.streaming.refusals import refuse_position
from optrail._compiler.frontend.passes.streaming.signals import Signal
from optrail._compiler.frontend.passes.time_axis import on_fewer_samples, strides_in
from optrail._compiler.frontend.schedule import constant_value


class NarrowedState(NamedTuple):
    """State of a loop along another axis, cut down to one call's columns."""

    old: Node
    new: Node
    #: Time's stride in it, and a signal that has its timing.
    stride: int
    timing: Signal


class UntimedColumns:
    """Adds the columns of such values, and notes what they rely on."""

    def __init__(self, graph: Graph, builder: StreamBuilder) -> None:
        self._builder = builder
        self.varying = dag.varying(graph)
        #: After a refusal, the inputs that might have to run along time too.
        self.suspected_inputs: list[Node] = []
        #: The narrowed state whose ``update`` is still to be added.
        self.unfinished_state: list[NarrowedState] = []
        #: The constants that count time steps, for `check_counts`.
        self.counts: list[Count] = []
        self._inputs = dag.inputs_of(graph)
        #: The results so far, by the node, time's stride, the width and the lag.
        self._columns: dict[tuple[Node, int, int, int], Node] = {}

    def of(self, node: Node, stride: int, timing: Signal) -> Node:
        """The node's columns that go with those of ``timing``, or a refusal."""
        key = node, stride, timing.width, timing.lag
        if key in self._columns:
            return self._columns[key]
        if node not in self.varying:
            columns = self._of_constant(node, stride, timing)
        elif node.target is dag.carry and self._builder.is_in_loop:
            initial = self.of(dag.initial_value(node), stride, timing)
            columns = dag.add_beside(node, dag.carry, initial, dag.loop_of(node))
            self.unfinished_state.append(NarrowedState(node, columns, stride, timing))
        else:
            columns = self._computed(node, stride, timing) or self._refuse_input(node)
        self._columns[key] = columns
        return columns

    def _of_constant(self, node: Node, stride: int, timing: Signal) -> Node:
        builder, names = self._builder, dag.weight_names(node)
        shape = timing.chunk_shape_of(node, stride)
        columns = constant_value(node).reshape(-1, timing.length, stride)
        if _repeats_in_every_call(columns, timing.width):
            places = (torch.arange(timing.width) - timing.lag) % timing.width
            return builder.constant(columns[:, places].reshape(shape), names)

        where, subject = dag.origin(builder.node), f"`{names}`" if names else "a table"
        # A lookup by a count, as in an embedding of positions, would run off its table.
        is_reshape = node.target in (aten.view.default, aten.permute.default)
        chunk = None
        if is_reshape or is_elementwise(node):
            chunk = self._computed(node, stride, timing)
        chunk = chunk or counted_columns(builder, node, columns, timing)
        # The columns that met the padding at the window's end are in no stream.
        columns = columns[:, : max(timing.known, 2)]
        chunk = chunk or settled_columns(builder, columns, timing)
        if chunk is None:
            refuse_position(where, subject)
        builder.depends_on_start(timing)
        self.counts.append(Count(where, subject, columns, node.target is dag.constant))
        return builder.view(chunk, shape)

    def _computed(self, node: Node, stride: int, timing: Signal) -> Node | None:
        """The node's call on its arguments' columns. None if it mixes columns."""
        strides = strides_in(node, node, stride, timing.length)
        if strides is None:
            return None
        chunks = {
            source: self.of(source, strides[source], timing)
            for source in node.all_input_nodes
            if source in strides
        }
        return call_on_chunks(node, chunks, stride, timing)

    def _refuse_input(self, node: Node) -> NoReturn:
        """Refuse a value whose columns differ, and suspect the inputs behind it."""
        needed = dag.upstream([node])
        self.suspected_inputs = [x for x in self._inputs if x in needed]
        names = [f"`{dag.name_of(x)}`" for x in self.suspected_inputs]
        refuse_position(dag.origin(self._builder.node), (names or ["a value"])[0])


def _repeats_in_every_call(columns: Tensor, width: int) -> bool:
    """``columns`` has time in the middle. A period counts once it has come twice."""
    period = width if columns.shape[1] >= 2 * width else 1
    return torch.equal(columns[:, period:], columns[:, :-period])


def call_on_chunks(
    node: Node, chunks: Mapping[Node, Node], stride: int, timing: Signal
) -> Node:
    """Add the node's call again, with ``chunks`` for its arguments along time."""
    shape = timing.chunk_shape_of(node, stride)
    return on_fewer_samples(node, lambda source: chunks.get(source, source), shape)
