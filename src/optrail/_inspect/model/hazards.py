"""Faults that every stage lets through, found in the exported graph."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.rewrites import recipe
from optrail._torch.capture import arguments_of, call_nodes, node_origin, operator_name
from optrail._torch.job import Entry

_TRAINING_ARGUMENTS = {"train", "training", "dropout_p"}


class MutatedBuffer(NamedTuple):
    """A buffer that a method both reads and writes."""

    #: Its name in the graph, such as `b_inner_state`.
    placeholder: str
    #: Its name in the model, such as `inner.state`.
    name: str
    starts_nonzero: bool


def user_inputs(exported: Any) -> list[Node]:
    """One placeholder for each leaf of the inputs."""
    placeholders = exported.graph.find_nodes(op="placeholder")
    specs = exported.graph_signature.input_specs
    return [
        node
        for node, spec in zip(placeholders, specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]


def random_numbers(exported: Any) -> Iterator[Finding]:
    """An error for each call that draws random numbers whatever the model's mode."""
    for node in call_nodes(exported):
        if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
            continue
        # Dropout, attention and recurrent layers have the tag in eval mode too.
        if _TRAINING_ARGUMENTS.isdisjoint(arguments_of(node)):
            name = operator_name(node.target)
            yield finding("random", [name], [node_origin(node)], recipe=recipe(name))


def aliased_inputs(entry: Entry, exported: Any) -> Iterator[Finding]:
    """A warning for each example tensor that was given for several inputs."""
    names_by_tensor = defaultdict(list)
    for leaf, node in zip(entry.leaves, user_inputs(exported), strict=False):
        if isinstance(leaf, torch.Tensor):
            names_by_tensor[id(leaf)].append(node.name)
    for names in names_by_tensor.values():
        if len(names) > 1:
            inputs = " and ".join(f"`{name}`" for name in names)
            yield finding("aliased-inputs", inputs=inputs)


def written_inputs(edge: Any, aten: Any) -> Iterator[Finding]:
    """A warning if a method writes to its inputs. Its ATen graph gives the lines."""
    names = list(edge.graph_signature.user_inputs_to_mutate.values())
    if names:
        yield finding(
            "written-input",
            origins=[origin for _, origin in writes_to(aten, names)],
            written=f"its input {code_list(names)}",
            input=names[0],
        )


def state_buffers(edge: Any) -> list[MutatedBuffer]:
    """The buffers that a method's Edge program both reads and writes."""
    signature = edge.graph_signature
    initial_values = edge.state_dict | edge.constants
    written = set(signature.buffers_to_mutate.values())
    buffers = []
    for node in edge.graph.find_nodes(op="placeholder"):
        name = signature.inputs_to_buffers.get(node.name)
        if name in written and node.users:
            starts_nonzero = bool(initial_values[name].any())
            buffers.append(MutatedBuffer(node.name, name, starts_nonzero))
    return buffers


def lost_state(
    buffers: list[MutatedBuffer], final: Any, aten: Any
) -> Iterator[Finding]:
    """Warn of the buffers whose initial values `to_executorch` left out of the file."""
    placeholders = final.graph.find_nodes(op="placeholder")
    stored = {node.name for node in placeholders if node.meta.get("et_init_buffer")}
    lost = [buffer for buffer in buffers if buffer.placeholder not in stored]
    nonzero = [buffer for buffer in lost if buffer.starts_nonzero]
    zero = [buffer for buffer in lost if not buffer.starts_nonzero]
    if nonzero:
        yield _lost_state_warning("lost-initial-value", nonzero, aten)
    if zero:
        yield _lost_state_warning("uninitialised-state", zero, aten)


def _lost_state_warning(kind: str, buffers: list[MutatedBuffer], aten: Any) -> Finding:
    """One warning that names these buffers and the lines that write to them."""
    placeholders = [buffer.placeholder for buffer in buffers]
    return finding(
        kind,
        origins=[origin for _, origin in writes_to(aten, placeholders)],
        buffers=code_list(buffer.name for buffer in buffers),
        # The pass that the fix names matches a placeholder's name, which has no dots.
        patterns=placeholders,
    )


def writes_to(aten: Any, placeholders: Collection[str]) -> Iterator[tuple[str, Origin]]:
    """Each in-place call on a placeholder or its view: that name, and the origin."""
    for node in call_nodes(aten):
        for written in _written_arguments(node):
            name = _behind_views(written).name
            if name in placeholders:
                yield name, node_origin(node)


def _written_arguments(node: Node) -> Iterator[Node]:
    """The tensors that a call changes in place, by its operator's schema."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.is_mutable:
        return
    for parameter in schema.arguments:
        if parameter.alias_info and parameter.alias_info.is_write:
            argument = arguments_of(node)[parameter.name]
            if isinstance(argument, Node):
                yield argument


def _behind_views(node: Node) -> Node:
    """Follow a chain of views back to the node that owns the memory."""
    while getattr(node.target, "is_view", False) or node.target is operator.getitem:
        node = node.all_input_nodes[0]
    return node
