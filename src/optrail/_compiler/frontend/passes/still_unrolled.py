"""The Python loops that could not be rolled up, and why, to tell the user."""

from collections import defaultdict
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.unrolled_loops import reasons_by_sample
from optrail._compiler.frontend.schedule import enclosing_loops
from optrail._graph.stages import Origin

_READS_OTHERWISE = "it does not read one position in each step, and each position once"


class StillUnrolled(NamedTuple):
    #: The line that takes each step's part of a tensor.
    origin: Origin
    length: int
    #: Continues "the loop stays unrolled, because".
    reason: str


def still_unrolled(graph: Graph, fewest_steps: int) -> list[StillUnrolled]:
    """The loops of so many steps or more, in a graph that `reroll` has finished."""
    loops = [parts for parts in _parts_read_alike(graph) if len(parts) >= fewest_steps]
    reasons = reasons_by_sample(graph) if loops else {}
    found = []
    for parts in loops:
        reason = reasons.get(parts[0], _READS_OTHERWISE)
        found.append(StillUnrolled(dag.origin(parts[0]), len(parts), reason))
    return list(dict.fromkeys(found))


def _parts_read_alike(graph: Graph) -> list[list[Node]]:
    """The sets of one tensor's parts that one line takes, and one operator reads."""
    parts: dict[Any, list[Node]] = defaultdict(list)
    in_a_loop = enclosing_loops(graph)
    for node in graph.nodes:
        span = None if node in in_a_loop else dag.span_of(node)
        if span and node.users:
            reader = min(node.users)
            taker = dag.source_of(node), span.axis, span.size, dag.origin(node)
            parts[taker, reader.target, dag.origin(reader)].append(node)
    return list(parts.values())
