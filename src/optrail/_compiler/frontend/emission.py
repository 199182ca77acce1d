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
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.interpreter import evaluate, in_layer
from optrail._compiler.frontend.scans import memory_of
from optrail._recurrent import ScanPlanningPass
from optrail._recurrent.stateful import keeping_state


def export(graph: Graph) -> ExportedProgram:
    """The second export: of the rewritten graph, as the interpreter runs it."""
    inputs = [dag.example(x).contiguous().clone() for x in dag.inputs_of(graph)]
    with torch.no_grad(), torch.fx.traceback.preserve_node_meta():
        return torch.export.export(_GraphAsModule(graph), tuple(inputs))


def as_edge(program: ExportedProgram, edge_config: Any) -> Any:
    """Lower the program to ExecuTorch's Edge dialect."""
    # Firmware needs a kernel for each operator, not that it is Core ATen.
    config = replace(edge_config or EdgeCompileConfig(), _check_ir_validity=False)
    edge = to_edge(program, compile_config=config)
    if any(map(_is_history, dag.inputs_of(program.graph))):
        # Without it, a write of one column would copy the whole of its ring.
        reinplace_pass(edge.exported_program())
    return edge


def as_executorch(edge: Any) -> Any:
    """Lower it further, and return ExecuTorch's manager, which holds the .pte."""
    return keeping_state(edge, _HistoryPlanningPass())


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


def _is_history(placeholder: Node) -> bool:
    """Whether an exported input is the buffer of a streamed layer's past samples."""
    return placeholder.name.startswith("b_history_")


class _GraphAsModule(nn.Module):
    """A graph with its weights as parameters and its kept state as buffers."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.source = graph
        self.attributes = attribute_names(graph)
        for node, name in self.attributes.items():
            if node.target is dag.carry:
                initial = dag.example(dag.initial_value(node))
                self.register_buffer(name, initial.contiguous().clone())
            else:
                weight = dag.example(node).contiguous().clone()
                self.register_parameter(name, nn.Parameter(weight, requires_grad=False))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        stored = {node: getattr(self, name) for node, name in self.attributes.items()}
        values = evaluate(self.source, inputs, stored)
        state = dag.kept_state(self.source)

        def unshared(node: Node, taken: Container[Node]) -> Tensor:
            """The node's value, in memory that is not the state's or ``taken``."""
            base = dag.source_of(node) if node.target is aten.view.default else node
            # Export follows any view of the state, and would give its new contents.
            if base not in taken and memory_of(node) not in state:
                return values[node]
            with in_layer(dag.origin(node)):
                return values[node].clone()

        # Each output is a tensor of its own, which writing the state cannot change.
        taken = {*stored, *dag.inputs_of(self.source)}
        outputs = []
        for node in dag.outputs_of(self.source):
            outputs.append(unshared(node, taken).contiguous())
            taken.add(node)
        next_values = [unshared(dag.next_value(node), stored) for node in state]
        for node, value in zip(state, next_values, strict=True):
            stored[node].copy_(value)
        return tuple(outputs)


class _HistoryPlanningPass(ScanPlanningPass):
    """Plans memory after moving each history's write-back as early as it can go.

    Lowering puts them all at the end, where every history would be in RAM twice.
    """

    def run(self, graph_module: GraphModule, graph_signature: Any = None) -> Any:
        for write in dag.marked(graph_module.graph, aten.copy_.default):
            history, value = write.args[:2]
            if _is_history(history):
                readers = _readers_through_views(history) - {write}
                # Nodes compare by their place in the graph, and `append` moves one.
                latest = max([value, *readers])
                latest.append(write)
        return super().run(graph_module, graph_signature)


def _readers_through_views(buffer: Node) -> set[Node]:
    def views_of(node: Node) -> list[Node]:
        return [user for user in node.users if user.target is memory.view]

    return {user for view in dag.reachable([buffer], views_of) for user in view.users}
