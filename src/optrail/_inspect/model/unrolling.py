"""The layers and loops of an exported graph that lowering will unroll."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.fx import Node

from optrail._base import opnames
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.pte_hazards import MANY_STEPS
from optrail._inspect.model import loop_advice
from optrail._torch.capture import arguments_of, call_nodes, node_origin, operator_name
from optrail._torch.job import Entry
from optrail._torch.steps import CELLS, LAYERS, Tally

#: The kinds of finding for a dynamic size that took only one value.
FROZEN_KINDS = ("frozen-length", "frozen-batch")
_LAYER_OPERATORS = {f"aten::{name}.input" for name in LAYERS}
_CELL_OPERATORS = {f"aten::{name}.default" for name in CELLS}


class LoopToUnroll(NamedTuple):
    """A recurrent layer, the calls of a cell, or a loop that is written by hand."""

    origin: Origin
    tally: Tally


class _LayerCall(NamedTuple):
    """One call of `nn.LSTM`, `nn.GRU` or `nn.RNN`."""

    origin: Origin
    #: How many cells it runs at each time step, over its layers and directions.
    cells: int
    #: Each of these two is an `int`, or a `SymInt` if it is dynamic.
    length: Any
    batch: Any


def is_recurrent_layer(origin: Origin) -> bool:
    return opnames.base(origin.operator).removeprefix("aten::") in LAYERS


def _layer_calls(exported: Any) -> Iterator[_LayerCall]:
    """Yield each call of a recurrent layer in a graph, with its sizes."""
    for node in call_nodes(exported):
        if operator_name(node.target) not in _LAYER_OPERATORS:
            continue
        arguments = arguments_of(node)
        shape = arguments["input"].meta["val"].shape
        if arguments["batch_first"]:
            batch, length = shape[:2]
        else:
            length, batch = shape[:2]
        directions = 2 if arguments["bidirectional"] else 1
        cells = arguments["num_layers"] * directions
        yield _LayerCall(node_origin(node), cells, length, batch)


def _is_dynamic(size: Any) -> bool:
    return not isinstance(size, int)


def _in_example(size: Any) -> int:
    """A size's value in the example inputs; 1 if it depends on their data."""
    if _is_dynamic(size):
        return size.node.hint or 1
    return size


def loops_of(exported: Any) -> list[LoopToUnroll]:
    """Everything in a graph that lowering unrolls, with its number of steps."""
    layer_steps: Counter[Origin] = Counter()
    for layer in _layer_calls(exported):
        layer_steps[layer.origin] += layer.cells * _in_example(layer.length)
    cell_calls = Counter(
        node_origin(node)
        for node in call_nodes(exported)
        if operator_name(node.target) in _CELL_OPERATORS
    )
    loops = []
    for origin, steps in layer_steps.items():
        loops.append(LoopToUnroll(origin, Tally(layers=steps)))
    for origin, calls in cell_calls.items():
        loops.append(LoopToUnroll(origin, Tally(cells=calls)))
    # A loop around a cell has been counted as the calls of that cell.
    if not cell_calls and (by_hand := _longest_loop_by_hand(exported)):
        loops.append(by_hand)
    return loops


def _longest_loop_by_hand(exported: Any) -> LoopToUnroll | None:
    """Find a Python loop, which shows as many reads of one matrix or one tensor."""
    weights = exported.graph_signature.inputs_to_parameters
    reader_groups = []
    for node in exported.graph.find_nodes(op="placeholder"):
        if node.name in weights and node.meta["val"].dim() >= 2:
            reader_groups.append([user for user in node.users if not _is_layer(user)])
    for node in exported.graph.nodes:
        if node.name not in weights:
            reader_groups.append([user for user in node.users if _takes_a_row(user)])
    readers = max(reader_groups, key=len, default=[])
    if len(readers) < MANY_STEPS:
        return None
    return LoopToUnroll(node_origin(readers[0]), Tally(iterations=len(readers)))


def _is_layer(node: Node) -> bool:
    return operator_name(node.target) in _LAYER_OPERATORS


def _takes_a_row(node: Any) -> bool:
    """Whether a node is what `x[t]` or `for row in x` exports as."""
    name = operator_name(node.target)
    if name == "getitem":
        sequence, _index = node.args
        return operator_name(sequence.target) == "aten::unbind.int"
    return name == "aten::select.int"


def total_tally(loops: list[LoopToUnroll], exported: Any) -> Tally:
    """The steps of all of a graph's loops together."""
    return Tally(
        layers=sum(loop.tally.layers for loop in loops),
        cells=sum(loop.tally.cells for loop in loops),
        iterations=sum(loop.tally.iterations for loop in loops),
        calls=len(exported.graph.nodes),
    )


def warnings(loops: list[LoopToUnroll], entry: Entry) -> Iterator[Finding]:
    """A warning for each loop that unrolls to many steps."""
    for origin, tally in loops:
        if tally.steps < MANY_STEPS:
            continue
        if tally.iterations and not origin.module:
            what = "A loop"
        else:
            what = f"`{origin.module or origin.operator}`"
        yield finding(
            "unrolled",
            origins=[origin],
            what=what,
            times=f"{tally.steps:,} times",
            loop=loop_advice.converters_or_fit(entry, tally),
        )


def frozen_lengths(exported: Any, entry: Entry) -> Iterator[Finding]:
    """A warning for each recurrent layer whose length export left dynamic.

    Export does so under a while-loop decomposition, and lowering then fixes the length.
    """
    for layer in _layer_calls(exported):
        if _is_dynamic(layer.length):
            yield finding(
                "frozen-length",
                origins=[layer.origin],
                dimensions="The length of a recurrent layer's input",
                fixer="lowering",
                loop=loop_advice.converters(entry, Tally(layers=1)),
            )


def frozen_batches(exported: Any) -> Iterator[Finding]:
    """A warning for each recurrent layer whose dynamic batch size `to_edge` has fixed.

    Call it after `to_edge`, which fixes the size in the exported graph's symbols too.
    """
    for layer in _layer_calls(exported):
        if _is_dynamic(layer.batch) and layer.batch.node.expr.is_number:
            yield finding("frozen-batch", origins=[layer.origin])


def decomposed_layers(
    loops: list[LoopToUnroll], edge_operators: list[str]
) -> Iterator[Finding]:
    """A note for each recurrent layer's operator that is gone from the Edge graph."""
    layer_operators = {loop.origin.operator for loop in loops} & _LAYER_OPERATORS
    for operator in sorted(layer_operators.difference(edge_operators)):
        yield finding("decomposed", [operator])
