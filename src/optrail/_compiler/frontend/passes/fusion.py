"""Moving whatever works sample by sample into the loops, and joining the loops.

Each move saves a window's worth of RAM.
"""

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import (
    StepLoop,
    add_beside,
    aten,
    loop_of,
    shape_of,
    stride_of,
)
from optrail._compiler.frontend.passes.axis_rules import is_elementwise
from optrail._compiler.frontend.passes.pooling import running_pool
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.time_axis import (
    Strides,
    on_fewer_samples,
    strides_in,
)
from optrail._compiler.frontend.schedule import constant_value
from optrail._compiler.frontend.time_layout import (
    find_time_axis,
    sample_shape,
    split_time,
    stride_along,
)


def fuse(graph: Graph) -> None:
    """Join loops and move calls into them, until no move is left."""
    while _fuse_once(graph):
        simplify(graph)


def _fuse_once(graph: Graph) -> bool:
    """Make the first move that is possible, and return whether there was one."""
    loops = dag.loops_of(graph)
    for position, later in enumerate(loops):
        for earlier in loops[:position]:
            if _can_join(graph, earlier, later):
                _join(graph, earlier, later)
                return True
    for window in dag.marked(graph, dag.stacked):
        for reader in list(window.users):
            if better := _moved_back_into_loop(reader, window):
                reader.replace_all_uses_with(better)
                return True
    for sample in dag.marked(graph, dag.sample):
        if better := _computed_in_loop(sample):
            sample.replace_all_uses_with(better)
            return True
    return False


def _can_join(graph: Graph, one: StepLoop, other: StepLoop) -> bool:
    """Whether two loops can run in step, since neither needs the other to end."""

    def must_wait(waiter: StepLoop, awaited: StepLoop) -> bool:
        waiting = _waiting_for(graph, awaited, in_step=waiter)
        return bool(waiting.intersection(dag.markers_of(graph, waiter, *dag.BOUNDS)))

    if one.length != other.length:
        return False
    return not must_wait(other, one) and not must_wait(one, other)


def _join(graph: Graph, kept: StepLoop, absorbed: StepLoop) -> None:
    """Make the body of ``absorbed`` part of the loop ``kept``."""
    for marker in dag.markers_of(graph, absorbed, *dag.BOUNDS):
        dag.move_to_loop(marker, kept)
    # At once, since a loop cannot read a window that it is still writing.
    for sample in dag.markers_of(graph, kept, dag.sample):
        if value := _own_step_value(sample):
            sample.replace_all_uses_with(value)


def _waiting_for(
    graph: Graph, loop: StepLoop, in_step: StepLoop | None = None
) -> set[Node]:
    """What has to wait until a loop ends.

    The loop ``in_step`` need not wait to read its windows sample by sample.
    """

    def waits_too(node: Node) -> list[Node]:
        # All of another loop waits if any of it does.
        is_bound = node.target in dag.BOUNDS and not dag.is_kept_state(node)
        if is_bound and loop_of(node) is not loop:
            return dag.readers(node) + dag.markers_of(graph, loop_of(node), *dag.BOUNDS)
        return dag.readers(node)

    def reads_in_step(node: Node) -> bool:
        return _reads_steps(node) and loop_of(node) is in_step

    exits = dag.markers_of(graph, loop, *dag.EXITS)
    readers = [user for node in exits for user in node.users if not reads_in_step(user)]
    return dag.reachable(readers, waits_too) | set(exits)


def _reads_steps(node: Node) -> bool:
    """Whether the node is a ``sample`` that takes apart just what a loop stacked."""
    if node.target is not dag.sample:
        return False
    window = dag.window_of(node)
    return (
        window.target is dag.stacked
        and loop_of(window).length == loop_of(node).length
        and stride_of(window) == stride_of(node)
    )


def _own_step_value(sample: Node) -> Node | None:
    """The value behind a ``sample``, if that reads a window of its own loop."""
    window = dag.window_of(sample)
    if _reads_steps(sample) and loop_of(window) is loop_of(sample):
        return dag.reshaped_as(sample, dag.step_value(window))
    return None


def _moved_back_into_loop(reader: Node, window: Node) -> Node | None:
    """What ``reader`` gives, computed within the loop that stacks ``window``."""
    if result := _from_last_step(reader, window) or running_pool(reader, window):
        return result
    loop = loop_of(window)
    strides = _strides_if_movable(reader, window, loop, stride_of(window))
    if strides is None:
        return None
    late = _waiting_for(reader.graph, loop).intersection(reader.all_input_nodes)
    if not all(_is_window_of(it, loop, strides.get(it)) for it in late):
        return None
    value = _for_one_step(reader, loop, strides)
    return add_beside(
        reader, dag.stacked, value, loop, strides[reader], shape_of(reader)
    )


def _from_last_step(reader: Node, window: Node) -> Node | None:
    """``out[:, -1]`` as the loop's last value, which needs no window."""
    loop, stride, shape = loop_of(window), stride_of(window), shape_of(window)
    axis = find_time_axis(shape, stride, loop.length)
    span = dag.span_of(reader)
    if span is None or span.axis != axis:
        return None
    step_size = stride // stride_along(shape, span.axis)
    last_start = shape[span.axis] - step_size
    if step_size * loop.length != shape[span.axis] or span.start < last_start:
        return None
    last = add_beside(reader, dag.last, dag.step_value(window), loop)
    start, stop = span.start - last_start, span.stop - last_start
    part = add_beside(reader, aten.slice.Tensor, last, axis, start, stop)
    return dag.reshaped_as(reader, part)


def _computed_in_loop(sample: Node) -> Node | None:
    """What ``sample`` gives, without computing its whole window before the loop."""
    window, loop, stride = dag.window_of(sample), loop_of(sample), stride_of(sample)
    if value := _own_step_value(sample):
        return value
    if window not in dag.varying(sample.graph):
        samples = split_time(constant_value(window), stride, loop.length)
        if not (samples == samples[0]).all():
            return None
        return dag.constant_beside(sample, samples[0], dag.weight_names(window))
    if len(window.users) > 1:
        return None
    strides = _strides_if_movable(window, window, loop, stride)
    return _for_one_step(window, loop, strides) if strides else None


def _strides_if_movable(
    node: Node, known: Node, loop: StepLoop, stride: int
) -> Strides | None:
    """Time's strides in a call, if it can and should work on one step at a time."""
    strides = strides_in(node, known, stride, loop.length)
    # Reading a product's weights by the sample would copy them to RAM.
    if strides and (is_elementwise(node) or strides.keys() <= dag.varying(node.graph)):
        return strides
    return None


def _is_window_of(node: Node, loop: StepLoop, stride: int | None) -> bool:
    """Whether the node is what ``loop`` stacks, with time at this stride."""
    return (
        node.target is dag.stacked
        and loop_of(node) is loop
        and stride_of(node) == stride
    )


def _for_one_step(node: Node, loop: StepLoop, strides: Strides) -> Node:
    """Add the call of ``node`` to the loop's body."""

    def step_of(argument: Node) -> Node:
        if argument not in strides:
            return argument
        if _is_window_of(argument, loop, strides[argument]):
            return dag.step_value(argument)
        return add_beside(node, dag.sample, argument, loop, strides[argument])

    shape = sample_shape(shape_of(node), strides[node], loop.length)
    return on_fewer_samples(node, step_of, shape)
