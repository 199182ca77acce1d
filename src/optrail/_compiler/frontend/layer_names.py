"""The user's names for the instructions and values of a .pte that a graph gave."""

from collections import defaultdict
from typing import Any

from torch import Tensor
from torch.fx import Graph

from optrail._compiler.codegen.names import Layers
from optrail._compiler.frontend import dag
from optrail._graph import emission
from optrail._pte.program import Method
from optrail._torch.capture import stage
from optrail._torch.snapshots import bytes_of


def layers_of(graph: Graph, program: Any, method: Method) -> Layers:
    instructions: dict[int, str] = {}
    values = {
        index: f"input {node.meta['name']}"
        for index, node in zip(method.body.inputs, dag.inputs_of(graph), strict=True)
    }
    state = dag.kept_state(graph)
    # Weights may be equal, as two biases of zeros are. The file has them in order.
    weights = defaultdict(list)
    for node in dag.marked(graph, dag.constant):
        if isinstance(dag.example(node), Tensor) and node.users.keys() - state:
            name = node.meta["name"] or f"a constant of {dag.layer_of(node)}"
            weights[bytes_of(dag.example(node)).tobytes()].append(name)
    for index, value in enumerate(method.body.values):
        if value.kind == "Tensor" and value.content is not None:
            if value.arena:
                values[index] = state.pop(0).meta["name"] if state else "state"
            elif names := weights[bytes(value.content)]:
                values[index] = names.pop(0)

    owners, layer = emission.owners(stage(program), method), "the model"
    for index, instruction in enumerate(method.body.instructions):
        # What export adds, such as the writing of state, belongs to what went before.
        layer = (owners[index].origin.module if index in owners else "") or layer
        instructions[index] = layer
        if instruction.kind == "kernel":
            window = "et_copy_index" in instruction.target
            written = instruction.arguments[0 if window else -1]
            values.setdefault(written, f"output of {layer}")
    return Layers(instructions, values)
