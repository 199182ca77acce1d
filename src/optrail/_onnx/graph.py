"""An ONNX graph as plain records, with only the nodes that its outputs need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, helper, numpy_helper

from optrail._onnx.protos import is_standard, shown


@dataclass(frozen=True, eq=False)
class Node:
    proto: NodeProto
    opset: int
    #: With its domain in front, unless it is one of ONNX's own.
    operator: str
    #: An optional input that is left out has an empty name. So has an unused output.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    #: What ONNX says of the attributes that the file leaves out.
    defaults: dict[str, Any]

    @property
    def label(self) -> str:
        """As in ``/encoder/Conv (Conv)``. Without a name, it goes by its result's."""
        name = self.proto.name or next(filter(None, self.outputs))
        return f"{shown(name)} ({self.operator})"

    @property
    def subgraphs(self) -> list["Graph"]:
        return [it for it in self.attributes.values() if isinstance(it, Graph)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and the outer values that its branches or its body read."""
        inner = [name for graph in self.subgraphs for name in graph.outer_names]
        return [name for name in (*self.inputs, *inner) if name]


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: list[Node]
    initializers: dict[str, np.ndarray]
    inputs: list[str]
    outputs: list[str]
    #: The values that it reads from the graphs around it.
    outer_names: list[str]


def graph_of(proto: GraphProto, opset: int) -> Graph:
    outputs = [port.name for port in proto.output]
    needed, nodes = set(outputs), []
    for node_proto in reversed(proto.node):
        if needed.intersection(node_proto.output):
            nodes.append(_node(node_proto, opset, needed))
            needed.update(nodes[-1].reads)
    initializers = {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in proto.initializer
        if tensor.name in needed
    }
    inputs = [port.name for port in proto.input]
    own = {*initializers, *inputs}
    own.update(name for node in nodes for name in node.outputs)
    return Graph(nodes[::-1], initializers, inputs, outputs, sorted(needed - own))


def _node(proto: NodeProto, opset: int, needed: set[str]) -> Node:
    operator, defaults = shown(proto.op_type), {}
    if not is_standard(proto):
        operator = f"{shown(proto.domain)}.{operator}"
    elif onnx.defs.has(operator, opset):
        for name, declared in onnx.defs.get_schema(operator, opset).attributes.items():
            if declared.default_value.type:
                defaults[name] = _value(declared.default_value, opset)
    attributes = {it.name: _value(it, opset) for it in proto.attribute}
    outputs = tuple(name if name in needed else "" for name in proto.output)
    return Node(
        proto, opset, operator, tuple(proto.input), outputs, attributes, defaults
    )


def _value(attribute: AttributeProto, opset: int) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.GRAPH:
        return graph_of(value, opset)
    if attribute.type == AttributeProto.STRING:
        return shown(value)
    if attribute.type == AttributeProto.STRINGS:
        return list(map(shown, value))
    return value
