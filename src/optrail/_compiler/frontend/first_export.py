"""Exporting the user's model, with loops for recurrent layers and explicit state."""

import re
from dataclasses import astuple, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Interpreter, Node
from torch.fx import traceback as fx_traceback

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.state import DataAsDetach, ModelState
from optrail._graph.stages import Origin
from optrail._recurrent.intercept import LEAN_CELLS, LayersAsLoops
from optrail._torch.capture import node_origin
from optrail._torch.job import flatten, tensors_in
from optrail._torch.ports import WRAPPED
from optrail._torch.provenance import ORIGIN
from optrail._torch.upstream import remove_effect_tokens


class _Pure(nn.Module):
    """The model as a function from inputs and state to outputs and the next state."""

    def __init__(self, original: Original, state: ModelState) -> None:
        super().__init__()
        self.model = state.model
        self.original = original
        self.state = state

    def forward(self, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        with self.state.replaced(state), LayersAsLoops(), DataAsDetach():
            outputs = tensors_in(self._call_model(inputs))
            return [*outputs, *self.state.after_call()]

    def _call_model(self, inputs: list[Tensor]) -> Any:
        if not self.original.is_exported:
            return self.original.call(self.model, inputs)
        # A saved graph has no layers left to call, but its nodes remember theirs.
        for node in self.model.graph.nodes:
            node.meta["custom"] = {ORIGIN: astuple(node_origin(node))}
        leaves = flatten(self.original.arguments_from(inputs))
        with fx_traceback.preserve_node_meta():
            return Interpreter(self.model).run(*leaves, enable_io_processing=False)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear`` as one product for all rows, whatever the strides of ``x``."""
    features = x.shape[-1]
    rows = x.reshape(-1, features)
    columns = weight.reshape(-1, features).t()
    y = rows.mm(columns) if bias is None else torch.addmm(bias, rows, columns)
    return y.reshape(*x.shape[:-1], *weight.shape[:-1])


def decompositions() -> Any:
    """The table that takes an exported program to the front end's operators."""
    table = torch.export.default_decompositions()
    # Left whole, `out[:, t] = y` can be recognised as a loop's output.
    table.pop(aten.select_scatter.default)
    table.update(LEAN_CELLS)
    table[aten.linear.default] = _linear
    return table


def export_call(original: Original, state: ModelState) -> ExportedProgram:
    """The Core ATen program of a call that starts from ``state``."""
    pure = _Pure(original, state).requires_grad_(False)
    # Clones, since export takes one tensor given twice for one input.
    inputs = [tensor.clone() for tensor in original.example]
    state_tensors = [tensor.clone() for tensor in state.tensors]
    with torch.no_grad():
        program = torch.export.export(pure, (inputs, state_tensors))
        # A check that gives no result, as in `linalg.inv`, would add a token input.
        return remove_effect_tokens(program.run_decompositions(decompositions()))


def results_of(program: ExportedProgram) -> list[Node]:
    """The nodes of the model's outputs, and then those of its next state."""
    nodes, specs = dag.outputs_of(program.graph), program.graph_signature.output_specs
    results = []
    for node, spec in zip(nodes, specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(node)
        elif spec.kind != OutputKind.USER_INPUT_MUTATION:
            raise Refused(
                f"The model writes to `{users_name(spec.target)}` only when it is "
                "exported, so firmware could not be checked. Treat both cases alike."
            )
    return results


def users_name(name: str) -> str:
    """The name of a module or a weight, without what `_Pure` and `NamedPorts` add."""
    return re.sub(rf"^model(\.{WRAPPED})?(\.| \(.*)", "", name)


def users_origin(node: Node) -> Origin:
    """Where an exported call came from, in the user's own names."""
    found = node_origin(node)
    is_from_saved_graph = ORIGIN in node.meta.get("custom", {})
    if is_from_saved_graph:
        return found
    return replace(found, module=users_name(found.module))
