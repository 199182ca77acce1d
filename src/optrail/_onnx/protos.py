"""Walking ONNX's own records, and the names and element types in them."""

from collections.abc import Iterator

import torch
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

#: The element types that the importer computes with.
DTYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.BOOL: torch.bool,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}
#: These are computed as float32, the only float that a Cortex-M4's FPU has.
OTHER_FLOATS = {
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.DOUBLE: "float64",
}
_STANDARD_DOMAINS = ("", "ai.onnx")


def is_standard(node: NodeProto) -> bool:
    return node.domain in _STANDARD_DOMAINS


def opset_of(model: ModelProto) -> int:
    """The version of ONNX's own operators that the model uses; 0 if it names none."""
    versions = [
        it.version for it in model.opset_import if it.domain in _STANDARD_DOMAINS
    ]
    return max(versions, default=0)


def type_name(element_type: int) -> str:
    if element_type not in TensorProto.DataType.values():
        return f"type {element_type}"
    return TensorProto.DataType.Name(element_type).lower()


def shown(name: str | bytes) -> str:
    """Text from the file, without the characters that a terminal would act on."""
    if isinstance(name, bytes):  # Protobuf gives bytes for text that is not UTF-8.
        name = name.decode(errors="replace")
    return "".join(letter if letter.isprintable() else "?" for letter in name)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """A graph, and the branches and loop bodies inside it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for each in all_graphs(graph):
        yield from each.node


def all_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    """Every initializer, and every tensor in an attribute."""
    for each in all_graphs(graph):
        yield from each.initializer
        for node in each.node:
            yield from (it.t for it in node.attribute if it.HasField("t"))
