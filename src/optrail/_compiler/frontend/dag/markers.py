"""The nodes that mark constants, loops and state, and their named parts.

A marker is a call of one of the functions here. Calling it gives an example of its
value, and the interpreter gives it its meaning. A loop of ``h = cell(x[t], h)`` is::

    h = carry(h0, loop)
    new = cell(sample(x, loop, stride), h)
    update(h, new)
    outputs, final = stacked(new, loop, stride, shape), last(new, loop)
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from optrail._compiler.frontend.time_layout import join_time, split_time
from optrail._graph.stages import Origin


@dataclasses.dataclass(eq=False)
class StepLoop:
    """What the markers of one loop share."""

    #: The number of steps.
    length: int
    origin: Origin


def constant(value: Any) -> Any:
    """A weight, or a branch of ``cond``."""
    return value


def sample(window: Tensor, loop: StepLoop, stride: int) -> Tensor:
    """The part of a window that belongs to the loop's present step."""
    return split_time(window, stride, loop.length)[0]


def carry(initial: Tensor, loop: StepLoop | None) -> Tensor:
    """State from the step before. With no loop, *kept* state from the call before."""
    return initial


def update(state: Tensor, value: Tensor) -> Tensor:
    """Says that the ``carry`` node ``state`` is ``value`` next time."""
    return value


def stacked(value: Tensor, loop: StepLoop, stride: int, shape: Sequence[int]) -> Tensor:
    """The window of all steps' values."""
    return join_time(value.expand(loop.length, *value.shape), stride, shape)


def last(value: Tensor, loop: StepLoop) -> Tensor:
    """The value in the loop's last step."""
    return value


#: The markers through which a value enters a loop, and leaves it.
ENTRIES = (sample, carry)
EXITS = (stacked, last)
BOUNDS = (*ENTRIES, *EXITS)
MARKERS = (*BOUNDS, update)


def loop_of(marker: Node) -> StepLoop:
    """The loop that a marker enters or leaves. Kept state has none."""
    return marker.args[1]


def move_to_loop(marker: Node, loop: StepLoop) -> None:
    marker.update_arg(1, loop)


def stride_of(marker: Node) -> int:
    """Time's stride in the window of a ``sample`` or a ``stacked``."""
    return marker.args[2]


def window_of(marker: Node) -> Node:
    """The window that a ``sample`` reads, or that a ``stacked`` is."""
    return marker.args[0] if marker.target is sample else marker


def step_value(marker: Node) -> Node:
    """The value inside the loop that a ``stacked`` or a ``last`` collects."""
    return marker.args[0]


def initial_value(state: Node) -> Node:
    """What a ``carry`` is the first time."""
    return state.args[0]


def next_value(state: Node) -> Node:
    """What a ``carry`` is next time."""
    return update_of(state).args[1]


def updated_state(marker: Node) -> Node:
    """The ``carry`` that an ``update`` renews."""
    return marker.args[0]


def updates_of(state: Node) -> list[Node]:
    """The ``update`` nodes of a ``carry``. A sound graph has exactly one."""
    updates = (user for user in state.users if user.target is update)
    return [marker for marker in updates if updated_state(marker) is state]


def update_of(state: Node) -> Node:
    """The ``update`` that renews a ``carry``."""
    return updates_of(state)[0]


def is_kept_state(node: Node) -> bool:
    """Whether the node is state between calls, not between a loop's steps."""
    return node.target is carry and loop_of(node) is None


def marked(graph: Graph, *targets: Any) -> list[Node]:
    """The calls of these markers or operators, in the graph's order."""
    return [node for node in graph.nodes if node.target in targets]


def markers_of(graph: Graph, loop: StepLoop, *markers: Any) -> list[Node]:
    """The calls of these markers that belong to one loop."""
    return [node for node in marked(graph, *markers) if loop_of(node) is loop]


def kept_state(graph: Graph) -> list[Node]:
    """The ``carry`` nodes that hold state between calls."""
    return [node for node in graph.nodes if is_kept_state(node)]


def loops_of(graph: Graph) -> list[StepLoop]:
    """Each loop once, in the graph's order."""
    markers = (node for node in marked(graph, *BOUNDS) if not is_kept_state(node))
    return list(dict.fromkeys(map(loop_of, markers)))
