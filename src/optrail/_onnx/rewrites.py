"""Copies of an ONNX model that compute the same in another form."""

import copy
from collections.abc import Iterator

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from optrail._onnx.protos import OTHER_FLOATS, all_graphs, all_nodes, all_tensors

#: The attributes that choose the element type of a node's result.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")
#: The inputs of a recurrent node that have a batch axis: X, initial_h and initial_c.
_BATCHED_INPUTS = (0, 5, 6)


def floats_computed_in(model: ModelProto) -> list[str]:
    """The float types other than float32 that the model's ports or casts have."""
    ports = *model.graph.input, *model.graph.output
    stored = {tensor.name for tensor in model.graph.initializer}
    types = {it.type.tensor_type.elem_type for it in ports if it.name not in stored}
    for node in all_nodes(model.graph):
        types |= {it.i for it in node.attribute if it.name in _TYPE_ATTRIBUTES}
    return [
        name for element_type, name in OTHER_FLOATS.items() if element_type in types
    ]


def in_float32(model: ModelProto) -> ModelProto:
    """With float32 in place of every other float."""
    model = copy.deepcopy(model)
    for tensor in all_tensors(model.graph):
        if tensor.data_type in OTHER_FLOATS:
            with np.errstate(over="ignore"):
                numbers = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(numbers, tensor.name))
    for graph in all_graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type in OTHER_FLOATS:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in all_nodes(model.graph):
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in OTHER_FLOATS:
                attribute.i = TensorProto.FLOAT
    return model


def with_time_first(model: ModelProto) -> ModelProto:
    """With transposes around each recurrent node in place of its ``layout=1``."""
    model = copy.deepcopy(model)
    # The innermost first, since a graph's new nodes are copies.
    for graph in reversed(list(all_graphs(model.graph))):
        nodes = [new for node in graph.node for new in _time_first(node)]
        del graph.node[:]
        graph.node.extend(nodes)
    return model


def _time_first(node: NodeProto) -> Iterator[NodeProto]:
    node = copy.deepcopy(node)
    layout = next((it for it in node.attribute if it.name == "layout"), None)
    if node.op_type not in ("LSTM", "GRU", "RNN") or layout is None or layout.i == 0:
        yield node
        return
    layout.i, prefix = 0, " ".join(node.output)
    for position, name in enumerate(list(node.input)):
        if name and position in _BATCHED_INPUTS:
            node.input[position] = swapped = f"{prefix}: time-first input {position}"
            yield helper.make_node("Transpose", [name], [swapped], perm=[1, 0, 2])
    afterwards = []
    for position, name in enumerate(list(node.output)):
        if name:
            node.output[position] = swapped = f"{prefix}: time-first output {position}"
            order = [2, 0, 1, 3] if position == 0 else [1, 0, 2]
            afterwards.append(
                helper.make_node("Transpose", [swapped], [name], perm=order)
            )
    yield node
    yield from afterwards
