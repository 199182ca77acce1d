"""Working out a node whose inputs are all known, with ONNX's reference operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TypeProto, helper
from onnx.reference import ReferenceEvaluator

from optrail._onnx.graph import Node

#: These give other numbers on each call.
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def is_known(value: Any) -> bool:
    """Whether a value is the same for all data of these shapes."""
    if isinstance(value, list):
        return all(map(is_known, value))
    return value is None or isinstance(value, np.ndarray)


def can_fold(node: Node) -> bool:
    is_onnx_operator = "." not in node.operator
    is_random = node.operator.startswith(_RANDOM)
    return is_onnx_operator and not is_random and not node.subgraphs


def folded(node: Node, values: Sequence[Any]) -> list[Any]:
    """The node's results, with None for one that has no name."""
    feeds = {
        name: value for name, value in zip(node.inputs, values, strict=True) if name
    }
    inputs = [helper.make_value_info(name, _type(it)) for name, it in feeds.items()]
    names = [name for name in node.proto.output if name]
    outputs = [helper.make_value_info(name, TypeProto()) for name in names]
    graph = helper.make_graph([node.proto], "constant", inputs, outputs)
    evaluator = ReferenceEvaluator(graph, opsets={"": node.opset})
    with np.errstate(all="ignore"):
        results: Any = evaluator.run(None, feeds)
    by_name = {
        name: result if isinstance(result, list) else np.asarray(result)
        for name, result in zip(names, results, strict=True)
    }
    return [by_name.get(name) for name in node.proto.output]


def _type(value: Any) -> TypeProto:
    if isinstance(value, list):
        return TypeProto()
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element_type, value.shape)
