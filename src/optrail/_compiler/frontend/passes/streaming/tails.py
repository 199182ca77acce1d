"""The last columns of a signal that a model only returns, as it does a cache.

Such an output has the same size for a window of any length. So it is no sequence, but
the state after the latest time step, as ``h_n`` is.
"""

from typing import NamedTuple

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._graph.stages import Origin

#: What a model may do to its tails on their way out, to pack them into one tensor.
_PACKING = dag.operator_families(
    "_to_copy cat constant_pad_nd expand flip permute select select_scatter slice "
    "slice_scatter view"
)


class ReturnedEnd(NamedTuple):
    """A slice up to the end of an axis. In a longer window, a tail has an equal one."""

    origin: Origin
    axis: int
    shape: tuple[int, ...]


def returned_end(node: Node) -> ReturnedEnd | None:
    """The node's record, if it is such a slice and nothing computes with it."""
    span = dag.span_of(node)
    if span is None or span.stop != dag.shape_of(dag.source_of(node))[span.axis]:
        return None
    readers = dag.downstream(node.users) - {node.graph.output_node()}
    if any(dag.family_of(reader) not in _PACKING for reader in readers):
        return None
    return ReturnedEnd(dag.origin(node), span.axis, tuple(dag.shape_of(node)))


def returned_ends(graph: Graph) -> set[ReturnedEnd]:
    return {end for node in graph.nodes if (end := returned_end(node))}
