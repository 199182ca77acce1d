"""Running a graph, in eager PyTorch or under export. Each loop is a ``scan``."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.traceback import annotate

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten, frozen
from optrail._compiler.frontend.schedule import Body, schedule
from optrail._graph.stages import Origin
from optrail._torch.provenance import ORIGIN
from optrail._torch.upstream import scan_op

Values = dict[Any, Any]
_PLAIN_READERS = (aten.cat.default, aten.flip.default, aten.addmm.default)


def in_layer(where: Origin) -> Any:
    """What is exported meanwhile has the layer's name as its origin's module."""
    return annotate({ORIGIN: ("", dag.layer_name(where))})


def _compute(node: Node, values: Values) -> None:
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    with in_layer(dag.origin(node)):
        if isinstance(node.target, dag.Pick):
            key = node.target.operator, frozen((node.args, node.kwargs))
            if key not in values:
                values[key] = node.target.operator(*args, **kwargs)
            values[node] = values[key][node.target.item]
        else:
            values[node] = dag.call(node.target, args, kwargs)


def _own(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _is_dense(tensor: Tensor) -> bool:
    """Stricter than ``is_contiguous``: ``scan`` compares the strides of short axes."""
    shape = tensor.shape
    return all(s == shape[a + 1 :].numel() for a, s in enumerate(tensor.stride()))


def memory_of(node: Node) -> Node:
    """The node whose memory it shares, as export sees it."""
    while getattr(node.target, "is_view", False):
        node = node.args[0]
    return node


def _is_time_first(window: Node) -> bool:
    return dag.example(window).numel() == window.args[1].length * window.args[2]


def _window(node: Node, iterations: Tensor) -> Tensor:
    """The value of a ``stacked`` node."""
    is_ready = list(iterations.shape) == dag.shape_of(node) and _is_time_first(node)
    # The emitter makes a loop's output dynamic, and then rejects a view of it.
    readers = [user for user in node.users if user.op != "output"]
    is_safe = all(is_ready and user.target in _PLAIN_READERS for user in readers)
    if not (is_safe and _is_time_first(node)):
        iterations = _own(iterations)
    return iterations if is_ready else dag.join_time(iterations, *node.args[2:])


class _Looping:
    """One loop, in the terms of ``scan``."""

    def __init__(self, body: Body, values: Values) -> None:
        self.body, inside = body, set(body.nodes)
        self.state, self.samples = body.marked(dag.carry), body.marked(dag.sample)
        self.windows = body.marked(dag.stacked)
        self.next = [dag.next_value(state) for state in self.state]
        # A last value that is no state is carried as if it were.
        finals = dict.fromkeys(node.args[0] for node in body.marked(dag.last))
        self.next += [node for node in finals if node not in self.next]
        self.results = [*self.next, *(node.args[0] for node in self.windows)]
        self.calls = [node for node in body.nodes if node.target not in dag.MARKERS]
        needed = [a for node in self.calls for a in node.all_input_nodes] + self.results
        outer = [node for node in dict.fromkeys(needed) if node not in inside]
        self.passed = [node for node in outer if isinstance(values[node], Tensor)]
        self.known = {node: values[node] for node in outer if node not in self.passed}

    def iteration(self, *given: Tensor) -> list[Tensor]:
        count = len(self.next)
        values = {**self.known, **dict(zip(self.state, given, strict=False))}
        values.update(zip(self.samples, given[count:], strict=False))
        values.update(zip(reversed(self.passed), reversed(given), strict=False))
        taken = set(values)
        for node in self.calls:
            if node.target is aten.view.default and node.args[0] in self.state:
                # ExecuTorch would point a view of the state at the wrong memory.
                values[node] = _own(values[node.args[0]]).view(node.args[1])
            else:
                _compute(node, values)
        results = []
        for node in self.results:
            # No result may share its memory with an argument or another result.
            value = values[node]
            shared = memory_of(node) in taken or not _is_dense(value)
            results.append(_own(value) if shared else value)
            taken.add(memory_of(node))
        for index, node in enumerate(self.windows, count):
            shape = dag.shape_of(node)
            if shape[0] == self.body.loop.length and _is_time_first(node):
                results[index] = results[index].view(shape[1:])
        return results

    def _arguments(self, values: Values) -> list[list[Tensor]]:
        length = self.body.loop.length
        first = [values[node.args[0]] for node in self.state]
        first += [
            torch.zeros(dag.shape_of(node), dtype=dag.example(node).dtype)
            for node in self.next[len(first) :]
        ]
        windows = [
            dag.split_time(values[node.args[0]], node.args[2], length)
            for node in self.samples
        ] or [torch.zeros(length, 1)]
        groups = [first, windows, [values[node] for node in self.passed]]
        # Nor may two arguments share theirs.
        nodes = [node.args[0] for node in self.state], self.samples, self.passed
        taken: set[Node] = set()
        for group, sources in reversed(list(zip(groups, nodes, strict=True))):
            for index, node in enumerate(sources):
                base = memory_of(node.args[0] if node.target is dag.sample else node)
                if base in taken or not _is_dense(group[index]):
                    group[index] = _own(group[index])
                taken.add(base)
        return groups

    def run(self, values: Values) -> None:
        state, windows, passed = self._arguments(values)
        results = scan_op(self.iteration, state, windows, tuple(passed))
        state, ys = results[: len(state)], results[len(state) :]
        for node in self.body.marked(dag.last):
            values[node] = state[self.next.index(node.args[0])]
        for node, window in zip(self.windows, ys, strict=True):
            values[node] = _window(node, window)


def evaluate(
    graph: Graph, inputs: Sequence[Tensor], stored: Mapping[Node, Any]
) -> Values:
    """Every value outside the loops.

    ``stored`` stands in for constants, and has the state from the call before.
    """
    values: Values = {**dict(zip(dag.inputs_of(graph), inputs, strict=True)), **stored}
    for unit in schedule(graph):
        if isinstance(unit, Body):
            with in_layer(unit.loop.origin):
                _Looping(unit, values).run(values)
        elif unit not in values and unit.op != "output":
            _compute(unit, values)
    return values
