"""A model to a graph: export it with loops for recurrent layers, and flatten it."""

import operator
import re
from collections.abc import Hashable, Sequence
from dataclasses import astuple, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Interpreter, Node, map_arg
from torch.fx import traceback as fx_traceback

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.first_call import FirstCall, aligned
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.state import DataAsDetach, State, state_of
from optrail._graph.stages import Origin
from optrail._recurrent.intercept import LEAN_CELLS, LayersAsLoops
from optrail._torch.capture import arguments_of, node_origin
from optrail._torch.job import flatten, tensors_in
from optrail._torch.ports import WRAPPED
from optrail._torch.provenance import ORIGIN
from optrail._torch.snapshots import fingerprint
from optrail._torch.upstream import remove_effect_tokens


class _Pure(nn.Module):
    """The model as a function from inputs and state to outputs and the next state."""

    def __init__(self, original: Original, state: State) -> None:
        super().__init__()
        self.model, self.original, self.state = state.model, original, state

    def forward(self, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        with self.state.replaced(state), LayersAsLoops(), DataAsDetach():
            return [*tensors_in(self._call(inputs)), *self.state.left()]

    def _call(self, inputs: list[Tensor]) -> Any:
        if not self.original.is_exported:
            return self.original.call(self.model, inputs)
        # A saved graph has no layers left to call, but its nodes remember theirs.
        for node in self.model.graph.nodes:
            node.meta["custom"] = {ORIGIN: astuple(node_origin(node))}
        leaves = flatten(self.original.arguments_from(inputs))
        with fx_traceback.preserve_node_meta():
            return Interpreter(self.model).run(*leaves, enable_io_processing=False)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """One product for all rows, whatever the strides of ``x``."""
    rows, columns = x.reshape(-1, x.shape[-1]), weight.reshape(-1, x.shape[-1]).t()
    y = rows.mm(columns) if bias is None else torch.addmm(bias, rows, columns)
    return y.reshape(*x.shape[:-1], *weight.shape[:-1])


def _decompositions() -> Any:
    table = torch.export.default_decompositions()
    # Left whole, `out[:, t] = y` can be recognised as a loop's output.
    table.pop(aten.select_scatter.default)
    table.update(LEAN_CELLS)
    table[aten.linear.default] = _linear
    return table


def trace(original: Original) -> Graph:
    original.check_ports()
    state, starts_otherwise = state_of(original)
    later = _export(original, state)
    start = state.on(original.copy())
    first = _export(original, start) if starts_otherwise else None

    graph, inputs, kept = Graph(), [], []
    for name, value in zip(original.input_names, original.example, strict=True):
        inputs.append(graph.placeholder("input"))
        inputs[-1].meta.update(val=value, name=name)
    for name, value in zip(state.names, (state if first else start).given, strict=True):
        value = torch.zeros_like(value) if first else value
        node = dag.add(graph, Origin(), dag.carry, _constant(graph, value, name), None)
        kept.append(dag.named(node, name))
    weights = _Weights(graph)
    with torch.no_grad():
        made = weights.arguments(later, [*inputs, *kept])
        if first:
            given = [_constant(graph, value, "") for value in start.given]
            made |= weights.arguments(first, [*inputs, *given])
        choice = FirstCall(graph)
        results = _merged(choice, first or later, later, made)
        count = len(results) - len(kept)
        for pair in zip(kept, results[count:], strict=True):
            dag.add(graph, Origin(), dag.update, *pair)
        graph.output(results[:count])
        choice.settle()
    _give_layers_to_stored(graph)
    return graph


def _give_layers_to_stored(graph: Graph) -> None:
    """Give each weight and each kept state the layer that reads it.

    Of several, that is the first that is a module, since ``forward`` itself often
    only hands state on.
    """
    for node in [*dag.kept_state(graph), *dag.marked(graph, dag.constant)]:
        origins = [dag.origin(reader) for reader in node.users]
        in_modules = [where for where in origins if where.module]
        if origins:
            node.meta["origin"] = (in_modules or origins)[0]
        if node.target is dag.carry:
            dag.update_of(node).meta["origin"] = dag.origin(node)


def _export(original: Original, state: State) -> Any:
    pure = _Pure(original, state).requires_grad_(False)
    # Clones, since export takes one tensor given twice for one input.
    given = [[t.clone() for t in some] for some in (original.example, state.given)]
    with torch.no_grad():
        program = torch.export.export(pure, tuple(given))
        # A check that gives no result, as in `linalg.inv`, would add a token input.
        return remove_effect_tokens(program.run_decompositions(_decompositions()))


def _results(program: Any) -> list[Node]:
    nodes = program.graph.output_node().args[0]
    results = []
    for node, spec in zip(nodes, program.graph_signature.output_specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(node)
        elif spec.kind != OutputKind.USER_INPUT_MUTATION:
            raise Refused(
                f"The model writes to `{_unwrapped(spec.target)}` only when it is "
                "exported, so firmware could not be checked. Treat both cases alike."
            )
    return results


def _unwrapped(name: str) -> str:
    return re.sub(rf"^model(\.{WRAPPED})?(\.| \(.*)", "", name)


def _origin(node: Node) -> Origin:
    found = node_origin(node)
    if ORIGIN in node.meta.get("custom", {}):  # It is from before the wrapping.
        return found
    return replace(found, module=_unwrapped(found.module))


def _constant(graph: Graph, value: Any, name: str) -> Node:
    return dag.named(dag.add(graph, Origin(), dag.constant, value), name)


class _Weights:
    """One node for each weight, however many programs use it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: dict[Hashable, Node] = {}

    def arguments(self, program: Any, given: Sequence[Node]) -> dict[Node, Any]:
        stored, rest = {**program.state_dict, **program.constants}, iter(given)
        nodes = (
            next(rest)
            if spec.kind == InputKind.USER_INPUT
            else self._node(stored[spec.target].detach(), _unwrapped(spec.target))
            for spec in program.graph_signature.input_specs
        )
        return dict(zip(dag.inputs_of(program.graph), nodes, strict=True))

    def _node(self, value: Tensor, name: str) -> Node:
        key = name, value.shape, value.dtype, fingerprint(value)
        if key not in self.nodes:
            self.nodes[key] = _constant(self.graph, value, name)
        return self.nodes[key]


def _calls(module: GraphModule) -> list[Node]:
    """Without the picks from a call's results, which ``_made`` looks up."""
    nodes = (node for node in module.graph.nodes if node.op != "placeholder")
    return [n for n in nodes if n.users and n.target is not operator.getitem]


def _made(made: dict[Node, Any], tree: Any) -> Any:
    def find(node: Node) -> Any:
        if node.target is operator.getitem:
            return find(node.args[0])[node.args[1]]
        return made[node]

    return map_arg(tree, find)


def _inline(
    graph: Graph, module: GraphModule, arguments: Sequence[Any], inside: Origin | None
) -> list[Node]:
    """Copy a module's calls; ``inside`` is the origin of the loop that it is in."""
    made = dict(zip(dag.inputs_of(module.graph), arguments, strict=True))
    for node in _calls(module):
        args, kwargs = _made(made, (node.args, node.kwargs))
        made[node] = _copy(graph, node, args, kwargs, inside)
    return list(_made(made, module.graph.output_node().args[0]))


def _merged(
    choice: FirstCall, first: Any, later: Any, made: dict[Node, Any]
) -> list[Node]:
    """Both programs in one graph, where a call that both make is made once."""
    for one, other in aligned(_calls(first.graph_module), _calls(later.graph_module)):
        nodes = [node for node in (one, other) if node]
        given = [_made(made, (node.args, node.kwargs)) for node in nodes]
        args, kwargs = choice.between(given[0], given[-1])
        made.update(dict.fromkeys(nodes, _copy(choice.graph, nodes[-1], args, kwargs)))
    return list(choice.between(*(_made(made, _results(p)) for p in (first, later))))


def _copy(
    graph: Graph, node: Node, args: Any, kwargs: Any, inside: Origin | None = None
) -> Any:
    where, value = inside or _origin(node), node.meta.get("val")
    if node.op == "get_attr":
        part = operator.attrgetter(node.target)(node.graph.owning_module)
        return _constant(graph, part, node.target)
    if node.target is torch.ops.higher_order.scan and inside is None:
        return _loop(graph, where, *args[:4])
    if not all(type(n) is int for t in tensors_in(value) for n in t.shape):
        raise Refused(
            f"The shape of a tensor in {dag.layer_name(where)} depends on the "
            "data, but the firmware's buffers have fixed sizes. Keep the shape, "
            "and mask the values with torch.where."
        )
    if node.target is aten.as_strided.default:
        # In the graph each tensor is dense, and starts its own memory.
        source, offset = node.args[0].meta["val"], arguments_of(node)["storage_offset"]
        is_offset = source.storage_offset() and offset is not None
        if is_offset or not source.is_contiguous():
            raise Refused(
                f"{dag.layer_name(where)} reads a view of a tensor by its strides, "
                "which firmware does not keep. Give it "
                "`.clone(memory_format=torch.contiguous_format)` of that view."
            )
    if not isinstance(value, tuple | list):
        return dag.add(graph, where, node.target, *args, **kwargs)
    return {
        item: dag.add(graph, where, dag.Pick(node.target, item), *args, **kwargs)
        for item in dict.fromkeys(user.args[1] for user in node.users)
    }


def _loop(
    graph: Graph,
    where: Origin,
    body: Node,
    first: Sequence[Node],
    windows: Sequence[Node],
    others: Sequence[Any],
) -> list[Node]:
    def add(target: Any, *args: Any) -> Node:
        return dag.add(graph, where, target, *args)

    def iteration(state: Sequence[Node], samples: Sequence[Node]) -> tuple[Any, Any]:
        xs = [add(aten.view.default, x, dag.shape_of(x)[1:]) for x in samples]
        results = _inline(graph, dag.example(body), [*state, *xs, *others], where)
        ys = results[len(state) :]
        ys = [add(aten.view.default, y, [1, *dag.shape_of(y)]) for y in ys]
        return results[: len(state)], ys

    loop = dag.Loop(dag.shape_of(windows[0])[0], where)
    if loop.length == 1:
        after, ys = iteration(first, windows)
        return [*after, *ys]
    state = [add(dag.carry, value, loop) for value in first]
    after, ys = iteration(
        state, [add(dag.sample, x, loop, dag.example(x)[0].numel()) for x in windows]
    )
    for pair in zip(state, after, strict=True):
        add(dag.update, *pair)
    results = [add(dag.last, value, loop) for value in after]
    for y in ys:
        shape = dag.scaled(dag.shape_of(y), 0, loop.length)
        results.append(add(dag.stacked, y, loop, dag.example(y).numel(), shape))
    return results
