"""Exported, Edge and ExecuTorch programs to stage records."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from optrail._base import opnames
from optrail._base.errors import InputError
from optrail._graph.stages import Call, Delegate, Lineage, Origin, Stage
from optrail._torch.provenance import ancestors_of, origin_of

# The same on every node of a CPU graph, and long.
_UNSHOWN_KEYWORDS = {"device", "layout", "pin_memory"}


def stage(program: Any) -> Stage:
    """Take a snapshot of a program's graphs.

    ``program`` is what ``torch.export.export``, ``run_decompositions``, ``to_edge``
    or ``to_executorch`` returned. Take the Edge snapshot before calling
    ``to_executorch``, which rewrites that graph in place.
    """
    methods = methods_of(program)
    calls: list[Call] = []
    delegates: list[Delegate] = []
    for method, exported in methods.items():
        scope = "" if method == "forward" else method
        calls += _calls(exported.graph_module, method, scope)
        delegates += _delegates(exported.graph_module, method, scope)
    return Stage(_dialect(program, methods), tuple(calls), tuple(delegates))


def methods_of(program: Any) -> dict[str, Any]:
    """The ``ExportedProgram`` of each method."""
    if isinstance(program, torch.export.ExportedProgram):
        return {"forward": program}
    if isinstance(program, dict):
        return program
    if hasattr(program, "exported_program"):
        names = sorted(program.methods)
        return {name: program.exported_program(name) for name in names}
    raise InputError(f"expected an exported program, not a {type(program).__name__}")


def operator_name(target: Any) -> str:
    """The canonical name of what a node calls, or for plumbing its Python name."""
    schema = getattr(target, "_schema", None)
    if schema is None:
        return str(getattr(target, "__name__", target))
    return opnames.join(schema.name, schema.overload_name or "default")


def node_origin(node: Node) -> Origin:
    return origin_of(node, operator_name(node.target))


def arguments_of(node: Node) -> dict[str, Any]:
    """A call's arguments by the names in its schema, defaults included."""
    schema = getattr(node.target, "_schema", None)
    parameters = schema.arguments if schema else []
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    positional = dict(zip(defaults, node.args, strict=False))
    return defaults | positional | dict(node.kwargs)


def call_nodes(exported: Any) -> Iterator[Node]:
    """Every call of a program, those in branches and loop bodies included."""
    for _, module in _graph_modules(exported.graph_module, ""):
        yield from (node for node in module.graph.nodes if node.op == "call_function")


def dtypes_in(*programs: Any) -> set[torch.dtype]:
    """The dtype of every tensor that a call of these programs returns."""
    dtypes = set()
    for program in programs:
        for node in call_nodes(program):
            value = node.meta.get("val")
            if isinstance(value, torch.Tensor):
                dtypes.add(value.dtype)
    return dtypes


def _graph_modules(root: GraphModule, scope: str) -> Iterator[tuple[str, GraphModule]]:
    """A graph and the branches and loop bodies inside it, each with its scope."""
    yield scope, root
    for name, child in root.named_children():
        if isinstance(child, GraphModule):
            yield from _graph_modules(child, f"{scope}/{name}".lstrip("/"))


def _calls(root: GraphModule, method: str, scope: str) -> Iterator[Call]:
    for inner_scope, module in _graph_modules(root, scope):
        for node in module.graph.nodes:
            if node.op == "call_function":
                bodies = tuple(_bodies(node, module))
                identity = (id(node.graph), node.name)
                lineage = Lineage(method, identity, ancestors_of(node), bodies)
                yield _call(node, inner_scope, lineage)


def _is_delegate(module: object) -> bool:
    return hasattr(module, "backend_id")


def _delegates(root: GraphModule, method: str, scope: str) -> Iterator[Delegate]:
    for _, module in _graph_modules(root, scope):
        for child in filter(_is_delegate, module.children()):
            taken = _calls(child.original_module.graph_module, method, scope)
            yield Delegate(child.backend_id, tuple(taken))


def _bodies(node: Node, owner: GraphModule) -> Iterator[int]:
    """The ``id`` of each graph that a node calls: a body, or what a delegate took."""
    for source in node.all_input_nodes:
        if source.op == "get_attr":
            called: Any = getattr(owner, source.target, None)
            if _is_delegate(called):
                yield id(called.original_module.graph)
            elif isinstance(called, GraphModule):
                yield id(called.graph)


def _call(node: Node, scope: str, lineage: Lineage) -> Call:
    arguments = [_argument_text(argument) for argument in node.args]
    for keyword, argument in node.kwargs.items():
        if keyword not in _UNSHOWN_KEYWORDS:
            arguments.append(f"{keyword}={_argument_text(argument)}")
    return Call(
        name=node.name,
        operator=operator_name(node.target),
        inputs=tuple(source.name for source in node.all_input_nodes),
        arguments=tuple(arguments),
        result=_result_text(node.meta.get("val")),
        origin=node_origin(node),
        scope=scope,
        _lineage=lineage,
    )


def _argument_text(argument: object) -> str:
    if isinstance(argument, list | tuple):
        return f"[{', '.join(map(_argument_text, argument))}]"
    return repr(argument).removeprefix("torch.")


def _result_text(value: object) -> str:
    """A tensor's type and shape, as in ``f32[1, 3]``; empty for anything else."""
    if not isinstance(value, torch.Tensor):
        return ""
    dtype = str(value.dtype).removeprefix("torch.")
    dtype = dtype.replace("float", "f").replace("uint", "u").replace("int", "i")
    return f"{dtype}[{', '.join(map(str, value.shape))}]"


def _dialect(program: Any, methods: dict[str, Any]) -> str:
    """The name of the stage that a program is at."""
    if hasattr(program, "buffer"):
        return "ExecuTorch"
    if any(exported.dialect == "EDGE" for exported in methods.values()):
        return "Edge"
    if all(_is_core_aten(exported) for exported in methods.values()):
        return "Core ATen"
    return "ATen"


def _is_core_aten(exported: Any) -> bool:
    if exported.dialect == "TRAINING":
        return False
    return all(
        torch.Tag.core in node.target.tags
        for node in call_nodes(exported)
        if getattr(node.target, "namespace", "") == "aten"
    )
