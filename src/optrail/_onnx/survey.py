"""A first run of a graph that goes on past a failing node, to name all of them."""

import contextlib
import copy
import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import torch
from onnx import ModelProto
from torch import Tensor

from optrail._base.errors import summary
from optrail._onnx import folding
from optrail._onnx.calls import UnsupportedNode
from optrail._onnx.graph import Graph, Node
from optrail._onnx.inputs import Input
from optrail._onnx.interpreter import Interpreter, Scope
from optrail._onnx.operators import CONVERTERS
from optrail._onnx.protos import DTYPES, all_graphs, shown

_LARGEST_STAND_IN = 1 << 24


class _Missing(enum.Enum):
    """Stands for a value that a failing node did not give."""

    DATA = enum.auto()
    #: It follows from shapes alone, so any operator could work on it.
    CONSTANT = enum.auto()


class _BodyFailed(Exception):
    """Ends a loop whose body has a failing node."""


@dataclass
class Survey(Interpreter):
    model: ModelProto
    inputs: Sequence[Input]
    #: Why each node is refused. The reason is empty for an unknown operator.
    unsupported: dict[Node, str] = field(default_factory=dict)
    #: The error of each node that is supported, but fails on these inputs.
    failures: dict[Node, str] = field(default_factory=dict)
    has_branch_on_data: bool = False
    _inferred: Mapping[str, Any] | None = None

    def results(self, node: Node, scope: Scope) -> Sequence[Any]:
        missing = {
            scope[name] for name in node.reads if isinstance(scope[name], _Missing)
        }
        if missing:
            return self._after_a_failure(node, scope, missing)
        try:
            return super().results(node, scope)
        except _BodyFailed:  # The node in the body is listed already.
            pass
        except UnsupportedNode as reason:
            self.unsupported[node] = shown(str(reason))
        except Exception as error:  # Such as sizes that do not agree.
            self.failures[node] = shown(summary(error))
        return self._stand_ins(node)

    def iteration(
        self, body: Graph, scope: Scope, number: int, inputs: list[Any]
    ) -> list[Any]:
        outputs = super().iteration(body, scope, number, inputs)
        if any(isinstance(output, _Missing) for output in outputs):
            raise _BodyFailed
        return outputs

    def branch_on_data(
        self, condition: Tensor, arms: Sequence[Graph], scope: Scope
    ) -> Sequence[Any]:
        self.has_branch_on_data = True
        first, second = (self.output_tensors(arm, scope) for arm in arms)
        for one, other in zip(first, second, strict=True):
            if isinstance(one, list) or isinstance(other, list):
                raise UnsupportedNode("its branches give a sequence")
            are_tensors = isinstance(one, Tensor) and isinstance(other, Tensor)
            if are_tensors and one.shape != other.shape:
                raise UnsupportedNode(
                    f"its branches give the shapes {list(one.shape)} and "
                    f"{list(other.shape)}, and the data chooses between them"
                )
        return first

    def _after_a_failure(
        self, node: Node, scope: Scope, missing: set[_Missing]
    ) -> Sequence[Any]:
        """Judge a node by its operator alone, since an input is missing."""
        present = [
            scope[it] for it in node.reads if not isinstance(scope[it], _Missing)
        ]
        on_data = _Missing.DATA in missing or not all(map(folding.is_known, present))
        if node.operator in ("Shape", "Size") or (
            folding.can_fold(node) and not on_data
        ):
            return [_Missing.CONSTANT] * len(node.outputs)
        if node.operator in ("If", "Loop"):
            for inner in node.subgraphs:
                # A body's first two inputs are its counter and its condition.
                given = dict.fromkeys(inner.inputs, _Missing.DATA)
                given |= dict.fromkeys(inner.inputs[:2], _Missing.CONSTANT)
                self.outputs(inner, {**scope, **given})
        elif node.operator not in CONVERTERS:
            self.unsupported[node] = ""
        return self._stand_ins(node)

    def _stand_ins(self, node: Node) -> list[Any]:
        """Zeros for each result whose shape ONNX can infer."""
        if self._inferred is None:
            self._inferred = _inferred_types(self.model, self.inputs)
        return [_zeros(self._inferred.get(name)) for name in node.outputs]


def _inferred_types(model: ModelProto, inputs: Sequence[Input]) -> dict[str, Any]:
    model, shapes = copy.deepcopy(model), {port.name: port.shape for port in inputs}
    for port in model.graph.input:
        if port.name in shapes:
            element_type = port.type.tensor_type.elem_type
            port.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(element_type, shapes[port.name])
            )
    with contextlib.suppress(Exception):  # Then later nodes go by their operators.
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return {
        value.name: value.type.tensor_type
        for graph in all_graphs(model.graph)
        for value in (*graph.value_info, *graph.output)
    }


def _zeros(tensor_type: Any) -> Tensor | _Missing:
    if tensor_type is None or not tensor_type.HasField("shape"):
        return _Missing.DATA
    sizes = [axis.dim_value for axis in tensor_type.shape.dim]
    is_usable = min(sizes, default=1) > 0 and math.prod(sizes) <= _LARGEST_STAND_IN
    if is_usable and tensor_type.elem_type in DTYPES:
        return torch.zeros(sizes, dtype=DTYPES[tensor_type.elem_type])
    return _Missing.DATA
