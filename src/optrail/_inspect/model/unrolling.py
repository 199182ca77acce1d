"""The layers and loops of an exported graph that lowering will unroll."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from optrail._base import opnames
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.findings.pte_hazards import MANY_STEPS
from optrail._inspect.model import loops
from optrail._torch.capture import arguments_of, call_nodes, node_origin, operator_name
from optrail._torch.job import Entry
from optrail._torch.steps import CELLS, LAYERS, Tally

#: The kinds of finding for a dynamic size that took only one value.
FROZEN = ("frozen-length", "frozen-batch")
_LAYERS = {f"aten::{name}.input" for name in LAYERS}
_CELLS = {f"aten::{name}.default" for name in CELLS}


class Loop(NamedTuple):
    origin: Origin
    tally: Tally


def is_layer(origin: Origin) -> bool:
    return opnames.base(origin.operator).removeprefix("aten::") in LAYERS


def _layers(exported: Any) -> Iterator[tuple[Origin, int, Any, Any]]:
    """For each recurrent layer: its count of cells, its length and its batch size."""
    for node in call_nodes(exported):
        if operator_name(node.target) in _LAYERS:
            given = arguments_of(node)
            sizes = given["input"].meta["val"].shape[:2]
            length, batch = sizes[::-1] if given["batch_first"] else sizes
            cells = given["num_layers"] * (1 + given["bidirectional"])
            yield node_origin(node), cells, length, batch


def loops_of(exported: Any) -> list[Loop]:
    layers: Counter[Origin] = Counter()
    for origin, count, length, _ in _layers(exported):
        length = length if type(length) is int else length.node.hint or 1
        layers[origin] += count * length
    calls = (n for n in call_nodes(exported) if operator_name(n.target) in _CELLS)
    cells = Counter(map(node_origin, calls))
    found = [Loop(origin, Tally(layers=n)) for origin, n in layers.items()]
    found += [Loop(origin, Tally(cells=n)) for origin, n in cells.items()]
    return found + ([] if cells else list(_by_hand(exported)))


def _by_hand(exported: Any) -> Iterator[Loop]:
    """A hand-written loop shows as one weight matrix, or one input, read many times."""
    weights = exported.graph_signature.inputs_to_parameters
    readers = []
    for node in exported.graph.find_nodes(op="placeholder"):
        users = [u for u in node.users if operator_name(u.target) not in _LAYERS]
        if node.name in weights and node.meta["val"].dim() >= 2:
            readers.append(users)
    for node in exported.graph.nodes:
        if node.name not in weights:
            readers.append([user for user in node.users if _takes_a_row(user)])
    if len(most := max(readers, key=len, default=[])) >= MANY_STEPS:
        yield Loop(node_origin(most[0]), Tally(iterations=len(most)))


def _takes_a_row(node: Any) -> bool:
    name = operator_name(node.target)
    if name == "getitem":
        return operator_name(node.args[0].target) == "aten::unbind.int"
    return name == "aten::select.int"


def total(found: list[Loop], exported: Any) -> Tally:
    return Tally(
        sum(loop.tally.layers for loop in found),
        sum(loop.tally.cells for loop in found),
        sum(loop.tally.iterations for loop in found),
        len(exported.graph.nodes),
    )


def warnings(found: list[Loop], entry: Entry) -> Iterator[Finding]:
    for origin, tally in found:
        if tally.steps >= MANY_STEPS:
            is_bare = tally.iterations and not origin.module
            what = "A loop" if is_bare else f"`{origin.module or origin.operator}`"
            times, loop = f"{tally.steps:,} times", loops.way_out(entry, tally)
            yield finding("unrolled", (), [origin], what=what, times=times, loop=loop)


def frozen_lengths(exported: Any, entry: Entry) -> Iterator[Finding]:
    """Under a while-loop decomposition, export keeps a length that lowering fixes."""
    for origin, _, length, _ in _layers(exported):
        if type(length) is not int:
            yield finding(
                "frozen-length",
                origins=[origin],
                dimensions="The length of a recurrent layer's input",
                fixer="lowering",
                loop=loops.advice(entry, Tally(layers=1)),
            )


def frozen_batches(exported: Any) -> Iterator[Finding]:
    """Ask after `to_edge`, which fixes a size in the exported graph's symbols too."""
    for origin, _, _, batch in _layers(exported):
        if type(batch) is not int and batch.node.expr.is_number:
            yield finding("frozen-batch", origins=[origin])


def decomposed(found: list[Loop], kept: list[str]) -> Iterator[Finding]:
    layers = {loop.origin.operator for loop in found} & _LAYERS
    for operator in sorted(layers.difference(kept)):
        yield finding("decomposed", [operator])
