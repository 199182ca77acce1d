"""A graph to a .pte, with its state in buffers and no RAM reserved for weights."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, memory, to_edge
from executorch.exir.passes.reinplace import reinplace_pass
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.interpreter import evaluate, in_layer, memory_of
from optrail._recurrent import ScanPlanningPass
from optrail._recurrent.stateful import keeping_state


def attribute_names(graph: Graph) -> dict[Node, str]:
    """The attribute of the exported module that holds each state and each weight."""
    names: dict[Node, str] = {}
    for node in dag.kept_state(graph):
        kind = "history" if node.meta.get("is_history") else "state"
        names[node] = f"{kind}_{len(names)}"
    for node in dag.marked(graph, dag.constant):
        if isinstance(dag.example(node), Tensor):
            names[node] = f"weight_{len(names)}"
    return names


class _Exportable(nn.Module):
    """A graph as export wants it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.source = graph
        self.stored = attribute_names(graph)
        for node, name in self.stored.items():
            if node.target is dag.carry:
                first = dag.example(node.args[0])
                self.register_buffer(name, first.contiguous().clone())
            else:
                weight = dag.example(node).contiguous().clone()
                self.register_parameter(name, nn.Parameter(weight, requires_grad=False))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        stored = {node: getattr(self, name) for node, name in self.stored.items()}
        values = evaluate(self.source, inputs, stored)
        state = dag.kept_state(self.source)
        given = {*stored, *dag.inputs_of(self.source)}

        def apart(node: Node, from_these: Container[Node]) -> Tensor:
            base = node.args[0] if node.target is dag.aten.view.default else node
            # Export follows any view of the state, and would give its new contents.
            shared = base in from_these or memory_of(node) in state
            with in_layer(dag.origin(node)):
                return values[node].clone() if shared else values[node]

        # Each output is a tensor of its own, which writing the state cannot change.
        outputs = []
        for node in self.source.output_node().args[0]:
            outputs.append(apart(node, given).contiguous())
            given.add(node)
        after = [apart(dag.next_value(node), stored) for node in state]
        for node, value in zip(state, after, strict=True):
            stored[node].copy_(value)
        return tuple(outputs)


def _is_history(node: Node) -> bool:
    return node.name.startswith("b_history_")


class _Planner(ScanPlanningPass):
    """Writes each history back at once, or all would be in RAM twice at the end."""

    def run(self, graph_module: GraphModule, graph_signature: Any = None) -> Any:
        for write in dag.marked(graph_module.graph, dag.aten.copy_.default):
            history, value = write.args[:2]
            if _is_history(history):
                views = dag.reachable(
                    [history], lambda n: (u for u in n.users if u.target is memory.view)
                )
                readers = {user for view in views for user in view.users} - {write}
                max([value, *readers]).append(write)
        return super().run(graph_module, graph_signature)


def export(graph: Graph) -> ExportedProgram:
    inputs = [dag.example(x).contiguous().clone() for x in dag.inputs_of(graph)]
    with torch.no_grad(), torch.fx.traceback.preserve_node_meta():
        return torch.export.export(_Exportable(graph), tuple(inputs))


def emit(program: ExportedProgram, edge_config: Any) -> Any:
    # Firmware needs a kernel for each operator, not that it is Core ATen.
    config = replace(edge_config or EdgeCompileConfig(), _check_ir_validity=False)
    edge = to_edge(program, compile_config=config)
    if any(map(_is_history, dag.inputs_of(program.graph))):
        # Or a write of one column would copy the whole of its ring.
        reinplace_pass(edge.exported_program())
    return keeping_state(edge, _Planner())
