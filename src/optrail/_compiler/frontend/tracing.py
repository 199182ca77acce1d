"""A model to the front end's graph, with its inputs, its weights and its kept state."""

import re
from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.first_call import FirstCallChooser, paired_calls
from optrail._compiler.frontend.first_export import export_call, results_of, users_name
from optrail._compiler.frontend.inlining import Copies, calls_in, copies_of, copy_call
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.state import find_state
from optrail._graph.stages import Origin
from optrail._torch.snapshots import fingerprint

_MADE_UP_NAME = re.compile(r"lifted_tensor_\d+$")


def trace(original: Original) -> Graph:
    """One graph that does what every call of the model does, the first included."""
    original.check_ports()
    state, first_call_differs = find_state(original)
    later_program = export_call(original, state)
    first_state = state.in_model(original.copy())
    if first_call_differs:
        first_program = export_call(original, first_state)
        # The first call reads its own constants, so any value will do here.
        initial_values = [torch.zeros_like(tensor) for tensor in state.tensors]
    else:
        first_program = later_program
        initial_values = first_state.tensors

    graph = Graph()
    inputs = _add_inputs(graph, original)
    kept = _add_kept_state(graph, state.names, initial_values)
    weights = _Weights(graph)
    with torch.no_grad():
        copies = weights.placeholders(later_program, [*inputs, *kept])
        if first_call_differs:
            constants = [dag.add_constant(graph, it) for it in first_state.tensors]
            copies |= weights.placeholders(first_program, [*inputs, *constants])
        chooser = FirstCallChooser(graph)
        results = _copy_programs(chooser, first_program, later_program, copies)
        output_count = len(results) - len(kept)
        for carried, value in zip(kept, results[output_count:], strict=True):
            dag.add(graph, Origin(), dag.update, carried, value)
        graph.output(results[:output_count])
        chooser.drop_needless_choices()
    _give_layers_to_stored(graph)
    return graph


def _add_inputs(graph: Graph, original: Original) -> list[Node]:
    for name, value in zip(original.input_names, original.example, strict=True):
        graph.placeholder("input").meta.update(val=value, name=name)
    return dag.inputs_of(graph)


def _add_kept_state(
    graph: Graph, names: Sequence[str], initial_values: Sequence[Tensor]
) -> list[Node]:
    for name, value in zip(names, initial_values, strict=True):
        initial = dag.add_constant(graph, value, name)
        dag.named(dag.add(graph, Origin(), dag.carry, initial, None), name)
    return dag.kept_state(graph)


class _Weights:
    """One constant node for each weight, however many programs use it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: dict[Hashable, Node] = {}

    def placeholders(self, program: ExportedProgram, given: Sequence[Node]) -> Copies:
        """Our node for each of a program's: a weight, or the next of ``given``."""
        stored = {**program.state_dict, **program.constants}
        user_inputs = iter(given)
        nodes = []
        for spec in program.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                nodes.append(next(user_inputs))
            else:
                weight = stored[spec.target].detach()
                nodes.append(self._node(weight, _name_of(spec.target, stored)))
        return dict(zip(dag.inputs_of(program.graph), nodes, strict=True))

    def _node(self, weight: Tensor, name: str) -> Node:
        key = name, weight.shape, weight.dtype, fingerprint(weight)
        if key not in self._nodes:
            self._nodes[key] = dag.add_constant(self._graph, weight, name)
        return self._nodes[key]


def _name_of(target: str, stored: Mapping[str, Tensor]) -> str:
    """The user's name for a program's weight, or "" if the model has none for it.

    Export makes up a new name each time that `forward` reads a tensor from a plain
    dict or a list. The steps of a loop would then seem to have different weights.
    """
    if not _MADE_UP_NAME.search(target):
        return users_name(target)
    weight = stored[target]
    for name, other in stored.items():
        if not _MADE_UP_NAME.search(name) and other.is_set_to(weight):
            return users_name(name)
    return ""


def _copy_programs(
    chooser: FirstCallChooser,
    first: ExportedProgram,
    later: ExportedProgram,
    copies: Copies,
) -> list[Node]:
    """Copy both programs, and return their results. What both do is done once."""
    pairs = paired_calls(calls_in(first.graph_module), calls_in(later.graph_module))
    for in_first, in_later in pairs:
        args, kwargs = chooser.between(
            copies_of(copies, (in_first.args, in_first.kwargs)),
            copies_of(copies, (in_later.args, in_later.kwargs)),
        )
        copy = copy_call(chooser.graph, in_later, args, kwargs)
        copies[in_first] = copies[in_later] = copy
    first_results = copies_of(copies, results_of(first))
    later_results = copies_of(copies, results_of(later))
    return list(chooser.between(first_results, later_results))


def _give_layers_to_stored(graph: Graph) -> None:
    """Give each weight and each kept state the layer that reads it.

    Of several, that is the first that is a module, since ``forward`` itself often
    only hands state on.
    """
    for node in [*dag.kept_state(graph), *dag.marked(graph, dag.constant)]:
        origins = [dag.origin(reader) for reader in node.users]
        in_modules = [where for where in origins if where.module]
        if origins:
            node.meta["origin"] = (in_modules or origins)[0]
        if node.target is dag.carry:
            dag.update_of(node).meta["origin"] = dag.origin(node)
