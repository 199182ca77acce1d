"""Moving whatever works sample by sample into the loops, and joining the loops.

Each move saves a window's worth of RAM.
"""

import math

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import Loop, aten, beside, shape_of
from optrail._compiler.frontend.passes import time_axis
from optrail._compiler.frontend.passes.folding import name_of
from optrail._compiler.frontend.passes.pooling import running_pool
from optrail._compiler.frontend.passes.rerolling import span_of
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.time_axis import Strides, is_elementwise
from optrail._compiler.frontend.schedule import constant_value

_BOUNDS = (*dag.ENTRIES, *dag.EXITS)


def _after(graph: Graph, loop: Loop, but: Loop | None = None) -> set[Node]:
    """What has to wait until a loop ends, except for loop ``but`` reading windows."""

    def waiting(node: Node) -> list[Node]:
        # All of a loop waits if any of it does.
        other = node.args[1] if node.target in _BOUNDS else None
        whole = dag.marks(graph, other, *_BOUNDS) if other not in (None, loop) else []
        return dag.readers(node) + whole

    exits = dag.marks(graph, loop, *dag.EXITS)
    starts = [u for n in exits for u in n.users if not _passes_on(u, but)]
    return dag.reachable(starts, waiting) | set(exits)


def _passes_on(node: Node, loop: Loop | None) -> bool:
    """Whether ``loop`` reads here, sample by sample, what another wrote so."""
    if not loop or node.target is not dag.sample or node.args[1] is not loop:
        return False
    window = node.args[0]
    return window.target is dag.stacked and (
        (window.args[1].length, window.args[2]) == (node.args[1].length, node.args[2])
    )


def _is_window(node: Node, loop: Loop, stride: int | None) -> bool:
    return node.target is dag.stacked and node.args[1:3] == (loop, stride)


def _one_sample(node: Node, loop: Loop, strides: Strides) -> Node:
    """The call of ``node`` for one iteration of the loop."""

    def part(argument: Node) -> Node:
        if argument not in strides:
            return argument
        if _is_window(argument, loop, strides[argument]):
            return argument.args[0]
        return beside(node, dag.sample, argument, loop, strides[argument])

    shape = dag.step_shape(shape_of(node), strides[node], loop.length)
    return time_axis.on_fewer_samples(node, part, shape)


def _movable(node: Node, known: Node, loop: Loop, stride: int) -> Strides | None:
    """Reading a product's weights by the sample would copy them to RAM."""
    strides = time_axis.strides_in(node, known, stride, loop.length)
    if strides and (is_elementwise(node) or strides.keys() <= dag.varying(node.graph)):
        return strides
    return None


def _from_last_iteration(node: Node, window: Node) -> Node | None:
    """``out[:, -1]``, which needs no window."""
    value, loop, stride, shape = window.args
    axis = dag.axis_of(shape, stride, loop.length)
    span = span_of(node)
    if axis is None or not span or span[0] != axis:
        return None
    inner = stride // math.prod(shape[axis + 1 :])
    first, (_, start, stop) = shape[axis] - inner, span
    if inner * loop.length != shape[axis] or start < first:
        return None
    final = beside(node, dag.last, value, loop)
    part = beside(node, aten.slice.Tensor, final, axis, start - first, stop - first)
    return dag.reshaped_as(node, part)


def _fuse_consumer(graph: Graph, window: Node) -> bool:
    """Move a call that follows a loop into it."""
    _, loop, stride, _ = window.args
    for node in list(window.users):
        if final := _from_last_iteration(node, window) or running_pool(node, window):
            node.replace_all_uses_with(final)
            return True
        strides = _movable(node, window, loop, stride)
        if strides is None:
            continue
        late = _after(graph, loop).intersection(node.all_input_nodes)
        if all(_is_window(a, loop, strides.get(a)) for a in late):
            value = _one_sample(node, loop, strides)
            made = beside(node, dag.stacked, value, loop, strides[node], shape_of(node))
            node.replace_all_uses_with(made)
            return True
    return False


def _fuse_producer(graph: Graph, sample: Node) -> bool:
    """Move a call that comes before a loop into it."""
    window, loop, stride = sample.args
    if _passes_on(sample, loop) and window.args[1] is loop:
        better = dag.reshaped_as(sample, window.args[0])
    elif window not in dag.varying(graph):
        samples = dag.split_time(constant_value(window), stride, loop.length)
        if not (samples == samples[0]).all():
            return False
        better = dag.constant_beside(sample, samples[0], name_of(window))
    elif len(window.users) == 1 and (strides := _movable(window, window, loop, stride)):
        better = _one_sample(window, loop, strides)
    else:
        return False
    sample.replace_all_uses_with(better)
    return True


def _fuse_loops(graph: Graph, first: Loop, second: Loop) -> bool:
    for one, other in ((first, second), (second, first)):
        if _after(graph, one, but=other) & {*dag.marks(graph, other, *_BOUNDS)}:
            return False
    for node in dag.marks(graph, second, *_BOUNDS):
        node.update_arg(1, first)
    # At once, since a loop cannot read a window that it is still writing.
    for node in dag.marks(graph, first, dag.sample):
        if _passes_on(node, first) and node.args[0].args[1] is first:
            node.replace_all_uses_with(dag.reshaped_as(node, node.args[0].args[0]))
    return True


def _fuse_once(graph: Graph) -> bool:
    loops = dag.loops_of(graph)
    pairs = ((a, b) for i, b in enumerate(loops) for a in loops[:i])
    return (
        any(_fuse_loops(graph, a, b) for a, b in pairs if a.length == b.length)
        or any(_fuse_consumer(graph, n) for n in dag.marked(graph, dag.stacked))
        or any(_fuse_producer(graph, n) for n in dag.marked(graph, dag.sample))
    )


def fuse(graph: Graph) -> None:
    while _fuse_once(graph):
        simplify(graph)
