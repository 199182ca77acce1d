"""Faults that every stage lets through, found in the exported graph."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim
from torch.fx import Node

from optrail._base import opnames
from optrail._display.values import code_list
from optrail._graph.records import Origin
from optrail._model.job import Entry
from optrail._report.advice import finding
from optrail._report.pte_report import MANY_STEPS
from optrail._report.records import Finding
from optrail._torch.capture import arguments_of, call_nodes, node_origin, operator_name

_RECURRENT = {f"aten::{name}.input" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def _user_inputs(exported: Any) -> list[Node]:
    """One placeholder for each leaf of the inputs."""
    nodes = exported.graph.find_nodes(op="placeholder")
    specs = exported.graph_signature.input_specs
    return [n for n, s in zip(nodes, specs, strict=True) if s.kind.name == "USER_INPUT"]


def random_numbers(exported: Any) -> Iterator[Finding]:
    for node in call_nodes(exported):
        seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        # Dropout, attention and recurrent layers have the tag in eval mode too.
        if seeded and not {"train", "training", "dropout_p"} & set(arguments_of(node)):
            yield finding("random", [operator_name(node.target)], [node_origin(node)])


def unrolled_layers(exported: Any) -> list[tuple[Origin, int]]:
    """Each recurrent layer or Python loop, with how many steps it will unroll to."""
    layers = []
    for node in call_nodes(exported):
        if operator_name(node.target) in _RECURRENT:
            given = arguments_of(node)
            length = given["input"].meta["val"].shape[int(given["batch_first"])]
            copies = given["num_layers"] * (1 + given["bidirectional"])
            layers.append(
                (node_origin(node), copies * (length if type(length) is int else 1))
            )
    # A hand-written loop shows as one weight matrix with many readers.
    weights = exported.graph_signature.inputs_to_parameters
    readers = [
        [user for user in node.users if operator_name(user.target) not in _RECURRENT]
        for node in exported.graph.find_nodes(op="placeholder")
        if node.name in weights and node.meta["val"].dim() >= 2
    ]
    if len(most := max(readers, key=len, default=[])) >= MANY_STEPS:
        layers.append((node_origin(most[0]), len(most)))
    return layers


def unrolling(layers: list[tuple[Origin, int]]) -> Iterator[Finding]:
    totals: dict[Origin, int] = defaultdict(int)
    for origin, steps in layers:
        totals[origin] += steps
    for origin, steps in totals.items():
        if steps >= MANY_STEPS:
            what = f"`{origin.module or origin.operator}`"
            yield finding("unrolled", origins=[origin], what=what, steps=steps)


def decomposed(layers: list[tuple[Origin, int]]) -> Iterator[Finding]:
    for operator in sorted({origin.operator for origin, _ in layers} & _RECURRENT):
        yield finding("decomposed", [operator])


def aliased_inputs(entry: Entry, exported: Any) -> Iterator[Finding]:
    names = defaultdict(list)
    for leaf, node in zip(entry.leaves, _user_inputs(exported), strict=False):
        if isinstance(leaf, torch.Tensor):
            names[id(leaf)].append(node.name)
    for aliases in names.values():
        if len(aliases) > 1:
            inputs = " and ".join(f"`{name}`" for name in aliases)
            yield finding("aliased-inputs", inputs=inputs)


def dynamic_lengths(entry: Entry, exported: Any) -> Iterator[Finding]:
    declared = _declared_dimensions(entry)
    ranges = exported.range_constraints.items()
    unbounded = {size for size, bounds in ranges if not bounds.upper.is_Integer}
    found = defaultdict(list)
    for leaf, node in zip(entry.leaves, _user_inputs(exported), strict=False):
        for index, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            label = f"Dimension {index} of `{node.name}`"
            if isinstance(size, int) or size.node.expr.is_number:
                if (id(leaf), index) in declared:
                    found["frozen-length"].append(label)
            elif size.node.expr in unbounded:
                found["unbounded-length"].append(label)
    for kind, labels in found.items():
        yield from (finding(kind, dimensions=label) for label in labels)


def _declared_dimensions(entry: Entry) -> set[tuple[int, int]]:
    """The tensor identity and index of each dimension that was declared dynamic."""
    if entry.dynamic_shapes is None or entry.is_exported:
        return set()
    signature = inspect.signature(entry.model.forward)
    inputs = signature.bind(*entry.args or (), **entry.kwargs).arguments

    def walk(value: Any, spec: Any) -> Iterator[tuple[int, int]]:
        items: Any = ()
        if isinstance(spec, Mapping):
            items = spec.items()
        elif isinstance(spec, tuple | list):
            items = enumerate(spec)
            value = list(value.values()) if isinstance(value, Mapping) else value
        for key, inner in items:
            if not isinstance(value, torch.Tensor):
                if isinstance(value, Mapping):
                    yield from walk(value.get(key), inner)
                elif isinstance(value, tuple | list) and key < len(value):
                    yield from walk(value[key], inner)
            elif inner not in (None, Dim.STATIC) and not isinstance(inner, int):
                yield id(value), key % value.dim()

    return set(walk(inputs, entry.plain_shapes))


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
            origins = [o for name, o in buffer_writes(aten) if name in lost]
            # The pass matches the placeholder's name, which has no dots.
            yield finding(
                kind, (), origins, buffers=code_list(lost.values()), patterns=list(lost)
            )


def buffer_writes(aten: Any) -> Iterator[tuple[str, Origin]]:
    buffers = aten.graph_signature.inputs_to_buffers
    for node in call_nodes(aten):
        in_place = opnames.base(operator_name(node.target)).endswith("_")
        target = node.args[0] if in_place and node.args else None
        while getattr(getattr(target, "target", None), "is_view", False):
            target = target.args[0]  # type: ignore[union-attr]
        if (name := getattr(target, "name", "")) in buffers:
            yield name, node_origin(node)
