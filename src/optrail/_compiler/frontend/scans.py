"""Running one loop of a graph as a ``scan``, in a form that ExecuTorch emits rightly.

``scan`` wants dense tensors, no two of which share their memory. Each clone here is a
copy in the firmware, so it is made only where one is needed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.schedule import LoopBody
from optrail._compiler.frontend.time_layout import join_time, split_time, stride_along
from optrail._torch.upstream import scan_op

#: The value of each node that has been computed.
Values = dict[Any, Any]
#: These read a loop's output as it is, and take no view of it.
_PLAIN_READERS = (aten.cat.default, aten.flip.default, aten.addmm.default)


def memory_of(node: Node) -> Node:
    """The node whose memory this one shares, as export sees it."""
    while getattr(node.target, "is_view", False):
        node = dag.source_of(node)
    return node


class LoopAsScan:
    """One loop, sorted into the state, samples and other arguments of ``scan``."""

    def __init__(
        self, body: LoopBody, values: Values, compute: Callable[[Node, Values], None]
    ) -> None:
        """``values`` has all that the loop reads, and ``compute`` runs one call."""
        self._body, self._values, self._compute = body, values, compute
        self._state = body.marked(dag.carry)
        self._samples = body.marked(dag.sample)
        self._windows = body.marked(dag.stacked)
        self._calls = [node for node in body.nodes if node.target not in dag.MARKERS]

        next_state = list(map(dag.next_value, self._state))
        last_values = dict.fromkeys(map(dag.step_value, body.marked(dag.last)))
        #: A last value that is no state is carried as if it were.
        self._also_carried = [node for node in last_values if node not in next_state]
        self._carried = [*next_state, *self._also_carried]
        self._results = [*self._carried, *map(dag.step_value, self._windows)]

        read = [source for node in self._calls for source in node.all_input_nodes]
        inside = set(body.nodes)
        outer = [it for it in dict.fromkeys(read + self._results) if it not in inside]
        #: Tensors from outside are arguments of `scan`. The body captures the rest.
        self._passed = [node for node in outer if isinstance(values[node], Tensor)]
        self._captured = {it: values[it] for it in outer if it not in self._passed}

    def run(self) -> None:
        """Add the values of the loop's ``last`` and ``stacked`` nodes."""
        initial, windows, passed = self._arguments()
        results = scan_op(self._step, initial, windows, tuple(passed))
        last_values, outputs = results[: len(initial)], results[len(initial) :]
        for node in self._body.marked(dag.last):
            self._values[node] = last_values[self._carried.index(dag.step_value(node))]
        for node, steps in zip(self._windows, outputs, strict=True):
            self._values[node] = _as_window(node, steps)

    def _arguments(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """The initial state, the windows with time first, and the other tensors."""
        values, length = self._values, self._body.loop.length
        initial_nodes = list(map(dag.initial_value, self._state))
        window_nodes = list(map(dag.window_of, self._samples))
        unread_state = [
            torch.zeros(dag.shape_of(node), dtype=dag.dtype_of(node))
            for node in self._also_carried
        ]
        windows = [
            split_time(values[dag.window_of(node)], dag.stride_of(node), length)
            for node in self._samples
        ]
        # `scan` counts its steps on a window, so it needs one.
        counter = [] if windows else [torch.zeros(length, 1)]

        # The first to claim some memory is not cloned, and weights are the largest.
        taken: set[Node] = set()
        passed = [_unshared(node, values[node], taken) for node in self._passed]
        windows = [
            _unshared(node, window, taken)
            for node, window in zip(window_nodes, windows, strict=True)
        ]
        initial = [_unshared(node, values[node], taken) for node in initial_nodes]
        return initial + unread_state, windows + counter, passed

    def _step(self, *given: Tensor) -> list[Tensor]:
        """The body of the ``scan``: from its arguments to its state and outputs."""
        carried_count = len(self._carried)
        state = given[: len(self._state)]
        samples = given[carried_count : carried_count + len(self._samples)]
        passed = given[len(given) - len(self._passed) :]
        values = dict(self._captured)
        values.update(zip(self._state, state, strict=True))
        values.update(zip(self._samples, samples, strict=True))
        values.update(zip(self._passed, passed, strict=True))
        taken = set(values)

        for node in self._calls:
            if node.target is aten.view.default and dag.source_of(node) in self._state:
                # ExecuTorch would point a view of the state at the wrong memory.
                source, shape = node.args
                values[node] = _dense_clone(values[source]).view(shape)
            else:
                self._compute(node, values)

        results = [_unshared(node, values[node], taken) for node in self._results]
        for index, window in enumerate(self._windows, carried_count):
            shape = dag.shape_of(window)
            if shape[0] == self._body.loop.length and _is_time_first(window):
                # Stacking these gives the window itself, which then needs no view.
                results[index] = results[index].view(shape[1:])
        return results


def _as_window(window: Node, steps: Tensor) -> Tensor:
    """The value of a ``stacked`` node, from the steps along a first axis."""
    shape = dag.shape_of(window)
    is_ready = list(steps.shape) == shape and _is_time_first(window)
    # The emitter makes a loop's output dynamic, and then rejects a view of it.
    readers = [user for user in window.users if user.op != "output"]
    if is_ready:
        needs_clone = any(user.target not in _PLAIN_READERS for user in readers)
    else:
        needs_clone = bool(readers) or not _is_time_first(window)
    if needs_clone:
        steps = _dense_clone(steps)
    return steps if is_ready else join_time(steps, dag.stride_of(window), shape)


def _is_time_first(window: Node) -> bool:
    """Whether the steps of a ``stacked`` node lie one after another in memory."""
    return dag.size_of(window) == dag.loop_of(window).length * dag.stride_of(window)


def _unshared(node: Node, value: Tensor, taken: set[Node]) -> Tensor:
    """The node's value, dense and in memory that is not ``taken``. It then is."""
    memory = memory_of(node)
    if memory in taken or not _is_dense(value):
        value = _dense_clone(value)
    taken.add(memory)
    return value


def _dense_clone(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _is_dense(tensor: Tensor) -> bool:
    """Whether it is contiguous along axes of size 1 too, which ``scan`` checks."""
    strides = enumerate(tensor.stride())
    return all(stride == stride_along(tensor.shape, axis) for axis, stride in strides)
