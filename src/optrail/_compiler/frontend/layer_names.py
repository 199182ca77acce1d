"""The user's names for the instructions and values of a .pte that a graph gave."""

from typing import Any

from torch.fx import Graph, Node

from optrail._compiler.codegen.names import Layers
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.emission import attribute_names
from optrail._compiler.origins import Origins
from optrail._graph import emission
from optrail._pte.dataflow import COPY, COPY_INDEX
from optrail._pte.program import Method
from optrail._torch.capture import stage


def names_in(graph: Graph, manager: Any, method: Method) -> tuple[Origins, Layers]:
    """Name the parts of ``method``, which ``manager`` emitted for ``graph``."""
    stored = _stored_nodes(graph, manager)
    layer_names = _layer_of_each_instruction(manager, method, stored)
    origins = Origins(
        layers={index: dag.layer_path(name) for index, name in layer_names.items()},
        weights={
            index: dag.name_of(node)
            for index, node in stored.items()
            if node.target is dag.constant and dag.name_of(node)
        },
    )
    return origins, Layers(layer_names, _labels(graph, method, stored, layer_names))


def _stored_nodes(graph: Graph, manager: Any) -> dict[int, Node]:
    """The graph's constants and kept state, by the index of their value in the file.

    The emitter starts a method's values with one for each placeholder, in order.
    """
    program = manager.exported_program()
    signature = program.graph_signature
    attributes = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    nodes = {attribute: node for node, attribute in attribute_names(graph).items()}
    return {
        index: nodes[attributes[placeholder.name]]
        for index, placeholder in enumerate(dag.inputs_of(program.graph))
        if attributes.get(placeholder.name) in nodes
    }


def _layer_of_each_instruction(
    manager: Any, method: Method, stored: dict[int, Node]
) -> dict[int, str]:
    owners = emission.owners(stage(manager), method)
    names: dict[int, str] = {}
    for index, instruction in enumerate(method._instructions):
        if instruction.target == COPY and instruction.arguments[0] in stored:
            # Lowering adds the call that writes kept state back.
            names[index] = dag.layer_of(stored[instruction.arguments[0]])
        elif index in owners and owners[index].origin.module:
            names[index] = owners[index].origin.module
        else:
            # Anything else that lowering adds serves the instruction before it.
            names[index] = names.get(index - 1, dag.WHOLE_MODEL)
    return names


def _labels(
    graph: Graph, method: Method, stored: dict[int, Node], layer_names: dict[int, str]
) -> dict[int, str]:
    """What to call each value in a report, such as ``output of lstm (LSTM)``."""
    labels = {
        index: f"input {dag.name_of(node)}"
        for index, node in zip(method._inputs, dag.inputs_of(graph), strict=True)
    }
    for index, node in stored.items():
        labels[index] = dag.name_of(node) or f"a constant of {dag.layer_of(node)}"
    for index, instruction in enumerate(method._instructions):
        if instruction.kind != "kernel":
            continue
        if instruction.target == COPY_INDEX:
            written = instruction.arguments[0]
        else:
            written = instruction.arguments[-1]
        labels.setdefault(written, f"output of {layer_names[index]}")
    return labels
