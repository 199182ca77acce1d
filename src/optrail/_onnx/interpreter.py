"""Running an ONNX graph as PyTorch calls, in eager or under export.

Whatever follows from weights and shapes alone is worked out as NumPy arrays, so only
the work on the data becomes PyTorch calls.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optrail._onnx import folding, loops
from optrail._onnx.calls import NodeCall, TensorMaker, UnsupportedNode
from optrail._onnx.graph import Graph, Node
from optrail._onnx.operators import CONVERTERS
from optrail._torch.provenance import in_module

Scope = Mapping[str, Any]
#: Results, by their node and the iterations of the loops around it.
Folded = dict[tuple[Node, tuple[int, ...]], list[Any]]


@dataclass
class Interpreter:
    make_tensor: TensorMaker
    #: The results of the nodes that were folded so far, for inputs of these shapes.
    folded: Folded
    #: The iteration that each loop around the present node is in.
    iterations: list[int] = field(default_factory=list, kw_only=True)

    def outputs(self, graph: Graph, outer: Scope) -> list[Any]:
        """The graph's outputs, given the values that it reads."""
        scope = {**outer, **graph.initializers}
        for node in graph.nodes:
            with in_module(node.label):
                results = self.results(node, scope)
            scope.update(zip(node.outputs, results, strict=False))
        return [scope[name] for name in graph.outputs]

    def output_tensors(self, graph: Graph, outer: Scope) -> list[Tensor]:
        """The same, with a tensor also for an output that is a constant."""
        values = zip(graph.outputs, self.outputs(graph, outer), strict=True)
        return [
            self.make_tensor(name, value).clone()
            if isinstance(value, np.ndarray)
            else value
            for name, value in values
        ]

    def results(self, node: Node, scope: Scope) -> Sequence[Any]:
        values = [scope[name] if name else None for name in node.inputs]
        if node.operator == "If":
            return self._branch(node, values[0], scope)
        if node.operator == "Loop":
            run_body = functools.partial(self.iteration, node.attributes["body"], scope)
            return loops.unrolled(node, values, run_body, self.make_tensor)
        if folding.can_fold(node) and all(map(folding.is_known, values)):
            key = node, tuple(self.iterations)
            if key not in self.folded:
                self.folded[key] = folding.folded(node, values)
            return self.folded[key]
        if node.operator not in CONVERTERS:
            raise UnsupportedNode("")
        call = NodeCall(node, values, self.make_tensor)
        results = CONVERTERS[node.operator](call)
        call.require_all_attributes_read()
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise UnsupportedNode(
                f"the model uses its output {len(results)}, counted from 0"
            )
        return results

    def iteration(
        self, body: Graph, scope: Scope, number: int, inputs: list[Any]
    ) -> list[Any]:
        self.iterations.append(number)
        given = dict(zip(body.inputs, inputs, strict=True))
        outputs = self.outputs(body, {**scope, **given})
        self.iterations.pop()
        return outputs

    def _branch(self, node: Node, condition: Any, scope: Scope) -> Sequence[Any]:
        arms = node.attributes["then_branch"], node.attributes["else_branch"]
        if isinstance(condition, np.ndarray):
            return self.outputs(arms[0] if condition.item() else arms[1], scope)
        return self.branch_on_data(condition, arms, scope)

    def branch_on_data(
        self, condition: Tensor, arms: Sequence[Graph], scope: Scope
    ) -> Sequence[Any]:
        if not torch.compiler.is_exporting():
            return self.output_tensors(arms[0] if condition.item() else arms[1], scope)
        # An arm of `cond` must get each tensor as an argument, and no two may share
        # memory. A first run, whose results nothing reads, collects the weights.
        names = dict.fromkeys(name for arm in arms for name in arm.outer_names)
        varying = [name for name in names if isinstance(scope[name], Tensor)]
        operands = [scope[name].clone() for name in varying]
        functions = [self._arm(arm, scope, varying, operands) for arm in arms]
        return torch.ops.higher_order.cond(condition, *functions, tuple(operands))

    def _arm(
        self, arm: Graph, scope: Scope, varying: list[str], operands: list[Tensor]
    ) -> Callable[..., tuple[Tensor, ...]]:
        """The arm as a function of ``operands``, to which its weights are added."""
        positions: list[int] = []

        def collect(name: str, array: np.ndarray) -> Tensor:
            weight = self.make_tensor(name, array)
            if not any(weight is operand for operand in operands):
                operands.append(weight)
            positions.append([weight is operand for operand in operands].index(True))
            return weight

        replace(self, make_tensor=collect).output_tensors(arm, scope)

        def function(*given: Tensor) -> tuple[Tensor, ...]:
            weights = (given[position] for position in positions)
            inside = replace(self, make_tensor=lambda name, array: next(weights))
            values = {**scope, **dict(zip(varying, given, strict=False))}
            return tuple(
                result.clone(memory_format=torch.contiguous_format)
                for result in inside.output_tensors(arm, values)
            )

        return function
