"""Faults that every stage lets through, found in the exported graph."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch.fx import Node

from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.rewrites import recipe
from optrail._torch.capture import arguments_of, call_nodes, node_origin, operator_name
from optrail._torch.job import Entry


def user_inputs(exported: Any) -> list[Node]:
    """One placeholder for each leaf of the inputs."""
    nodes = exported.graph.find_nodes(op="placeholder")
    specs = exported.graph_signature.input_specs
    return [n for n, s in zip(nodes, specs, strict=True) if s.kind.name == "USER_INPUT"]


def random_numbers(exported: Any) -> Iterator[Finding]:
    for node in call_nodes(exported):
        seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        # Dropout, attention and recurrent layers have the tag in eval mode too.
        if seeded and not {"train", "training", "dropout_p"} & set(arguments_of(node)):
            name = operator_name(node.target)
            yield finding("random", [name], [node_origin(node)], recipe=recipe(name))


def aliased_inputs(entry: Entry, exported: Any) -> Iterator[Finding]:
    names = defaultdict(list)
    for leaf, node in zip(entry.leaves, user_inputs(exported), strict=False):
        if isinstance(leaf, torch.Tensor):
            names[id(leaf)].append(node.name)
    for aliases in names.values():
        if len(aliases) > 1:
            inputs = " and ".join(f"`{name}`" for name in aliases)
            yield finding("aliased-inputs", inputs=inputs)


def written_inputs(edge: Any, aten: Any) -> Iterator[Finding]:
    if names := list(edge.graph_signature.user_inputs_to_mutate.values()):
        origins = [origin for _, origin in writes(aten, names)]
        written = f"its input {code_list(names)}"
        yield finding("written-input", (), origins, written=written, input=names[0])


def written_buffers(edge: Any) -> dict[str, tuple[str, bool]]:
    """For each buffer that is read and written: its name, and if it starts non-zero."""
    signature, values = edge.graph_signature, edge.state_dict | edge.constants
    written = set(signature.buffers_to_mutate.values())
    return {
        node.name: (name, bool(values[name].any()))
        for node in edge.graph.find_nodes(op="placeholder")
        if (name := signature.inputs_to_buffers.get(node.name)) in written
        and node.users
    }


def lost_state(
    buffers: dict[str, tuple[str, bool]], final: Any, aten: Any
) -> Iterator[Finding]:
    nodes = final.graph.find_nodes(op="placeholder")
    kept = {node.name for node in nodes if node.meta.get("et_init_buffer")}
    for kind, nonzero in (("lost-initial-value", True), ("uninitialised-state", False)):
        lost = {
            p: b[0] for p, b in buffers.items() if b[1] == nonzero and p not in kept
        }
        if lost:
            origins = [origin for _, origin in writes(aten, lost)]
            # The pass matches the placeholder's name, which has no dots.
            yield finding(
                kind, (), origins, buffers=code_list(lost.values()), patterns=list(lost)
            )


def writes(aten: Any, placeholders: Collection[str]) -> Iterator[tuple[str, Origin]]:
    """Each in-place call on one of the placeholders, or on a view of it."""
    for node in call_nodes(aten):
        schema = getattr(node.target, "_schema", None)
        for argument in schema.arguments if schema and schema.is_mutable else ():
            if argument.alias_info and argument.alias_info.is_write:
                target = arguments_of(node)[argument.name]
                while isinstance(target, Node) and _is_view(target):
                    target = target.args[0]
                if (name := getattr(target, "name", "")) in placeholders:
                    yield name, node_origin(node)


def _is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target is operator.getitem
