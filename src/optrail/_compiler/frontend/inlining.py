"""Copying an exported program's calls into the flat graph, each ``scan`` as a loop."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.first_export import users_origin
from optrail._compiler.frontend.time_layout import with_size
from optrail._graph.stages import Origin
from optrail._torch.capture import arguments_of
from optrail._torch.job import tensors_in

#: For each exported node, its copy. A call with several results has one for each.
Copies = dict[Node, Any]


def calls_in(module: GraphModule) -> list[Node]:
    """The nodes to copy: all that are used, but for inputs and ``getitem``."""
    return [
        node
        for node in module.graph.nodes
        if node.users and node.op != "placeholder" and not _is_getitem(node)
    ]


def _is_getitem(node: Node) -> bool:
    return node.target is operator.getitem


def items_used(call: Node) -> list[int]:
    """Which of a call's several results are read."""
    return [user.args[1] for user in call.users if _is_getitem(user)]


def copies_of(copies: Copies, exported: Any) -> Any:
    """A nest of exported nodes, such as a call's arguments, as their copies."""

    def find(node: Node) -> Any:
        if _is_getitem(node):
            call, item = node.args
            return find(call)[item]
        return copies[node]

    return map_arg(exported, find)


def copy_call(
    graph: Graph, node: Node, args: Any, kwargs: Any, loop_origin: Origin | None = None
) -> Any:
    """Add the exported call to ``graph``, with new arguments.

    A call inside a loop belongs to that loop's layer, ``loop_origin``.
    """
    where = loop_origin or users_origin(node)
    if node.op == "get_attr":
        attribute = operator.attrgetter(node.target)(node.graph.owning_module)
        return dag.add_constant(graph, attribute, node.target)
    if node.target is torch.ops.higher_order.scan and loop_origin is None:
        body, initial, windows, others = args[:4]
        return _copy_scan(graph, where, dag.example(body), initial, windows, others)
    value = node.meta.get("val")
    _require_fixed_shapes(value, where)
    if node.target is aten.as_strided.default:
        _require_dense_source(node, where)
    if not isinstance(value, tuple | list):
        return dag.add(graph, where, node.target, *args, **kwargs)
    return {
        item: dag.add(graph, where, dag.Pick(node.target, item), *args, **kwargs)
        for item in dict.fromkeys(items_used(node))
    }


def _require_fixed_shapes(value: Any, where: Origin) -> None:
    sizes = (size for tensor in tensors_in(value) for size in tensor.shape)
    if any(type(size) is not int for size in sizes):
        raise Refused(
            f"The shape of a tensor in {dag.layer_name(where)} depends on the "
            "data, but the firmware's buffers have fixed sizes. Keep the shape, "
            "and mask the values with torch.where."
        )


def _require_dense_source(as_strided: Node, where: Origin) -> None:
    """Refuse strides into a view: in the graph, each tensor has memory of its own."""
    source = dag.example(dag.source_of(as_strided))
    names_an_offset = arguments_of(as_strided)["storage_offset"] is not None
    if (names_an_offset and source.storage_offset()) or not source.is_contiguous():
        raise Refused(
            f"{dag.layer_name(where)} reads a view of a tensor by its strides, "
            "which firmware does not keep. Give it "
            "`.clone(memory_format=torch.contiguous_format)` of that view."
        )


def _copy_body(
    graph: Graph, body: GraphModule, arguments: Sequence[Any], where: Origin
) -> list[Node]:
    """Copy the calls of a loop's body, and return its results."""
    copies = dict(zip(dag.inputs_of(body.graph), arguments, strict=True))
    for node in calls_in(body):
        args, kwargs = copies_of(copies, (node.args, node.kwargs))
        copies[node] = copy_call(graph, node, args, kwargs, where)
    return list(copies_of(copies, dag.outputs_of(body.graph)))


def _copy_scan(
    graph: Graph,
    where: Origin,
    body: GraphModule,
    initial: Sequence[Node],
    windows: Sequence[Node],
    others: Sequence[Any],
) -> list[Node]:
    """The results of a ``scan``: its last state, and then its stacked outputs."""

    def add(target: Any, *args: Any) -> Node:
        return dag.add(graph, where, target, *args)

    def step(state: Sequence[Node], samples: Sequence[Node]) -> tuple[Any, Any]:
        # Our samples keep a time axis of length 1, which those of `scan` lack.
        xs = [add(aten.view.default, x, dag.shape_of(x)[1:]) for x in samples]
        results = _copy_body(graph, body, [*state, *xs, *others], where)
        next_state, ys = results[: len(state)], results[len(state) :]
        ys = [add(aten.view.default, y, [1, *dag.shape_of(y)]) for y in ys]
        return next_state, ys

    loop = dag.StepLoop(dag.shape_of(windows[0])[0], where)
    if loop.length == 1:
        next_state, ys = step(initial, windows)
        return [*next_state, *ys]
    state = [add(dag.carry, value, loop) for value in initial]
    samples = [add(dag.sample, x, loop, dag.size_of(x) // loop.length) for x in windows]
    next_state, ys = step(state, samples)
    for carried, value in zip(state, next_state, strict=True):
        add(dag.update, carried, value)
    results = [add(dag.last, value, loop) for value in next_state]
    for y in ys:
        shape = with_size(dag.shape_of(y), 0, loop.length)
        results.append(add(dag.stacked, y, loop, dag.size_of(y), shape))
    return results
