"""The user's names for the instructions and values of a .pte that a graph gave."""

from typing import Any

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.emission import attribute_names
from optrail._compiler.ir.locations import Layer
from optrail._compiler.origins import Origins
from optrail._graph import instruction_owners
from optrail._graph.stages import Origin
from optrail._pte.dataflow import COPY
from optrail._pte.program import Method
from optrail._torch.capture import stage


def origins_of(graph: Graph, manager: Any, method: Method) -> Origins:
    """Name the parts of ``method``, which ``manager`` emitted for ``graph``."""
    stored = _stored_nodes(graph, manager)
    owners = instruction_owners.owners(stage(manager), method)
    calls = {index: call.origin for index, call in owners.items()}
    layers = _layer_of_each_instruction(calls, method, stored)
    return Origins(
        {index: Layer(name, dag.layer_path(name)) for index, name in layers.items()},
        {
            index: dag.name_of(node)
            for index, node in stored.items()
            if dag.name_of(node)
        },
        calls,
    )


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
    calls: dict[int, Origin], method: Method, stored: dict[int, Node]
) -> dict[int, str]:
    names: dict[int, str] = {}
    for index, instruction in enumerate(method.body.instructions):
        if instruction.target == COPY and instruction.arguments[0] in stored:
            # Lowering adds the call that writes kept state back.
            names[index] = dag.layer_of(stored[instruction.arguments[0]])
        elif index in calls and (calls[index].module or calls[index].source):
            names[index] = dag.layer_name(calls[index])
        else:
            # Anything else that lowering adds serves the instruction before it.
            names[index] = names.get(index - 1, dag.WHOLE_MODEL)
    return names
