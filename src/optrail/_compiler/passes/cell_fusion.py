"""Makes one operator of each LSTM, GRU or plain RNN cell that `cell_patterns` finds.

A product that export took out of the time loop goes back in.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.elements import Elements
from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.nodes import Node, Note, Op, rewrite, walk
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Symbol, Tensor
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.weighted import product_of
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.cells import cell
from optrail._compiler.passes.cell_patterns import (
    Match,
    Term,
    gru_matches,
    lstm_matches,
    rnn_matches,
)
from optrail._compiler.passes.dead_code import eliminate_dead_code, live_nodes

_FUSED = "done by the recurrent cell's kernels"
_Pattern = Callable[[Elements], Iterator[Match]]


class _Fusion(NamedTuple):
    cell: Op
    #: The operators whose results it gives. It takes the place of the last.
    replaced: list[Op]


def fuse_cells(program: Program) -> None:
    # A gated cell holds a plain one, and so goes first.
    for patterns in ((lstm_matches, gru_matches), (rnn_matches,)):
        fusions = _without_doubled_weights(program, _fusions(program, patterns))
        if fusions:
            _apply(program, fusions)


def _fusions(program: Program, patterns: Sequence[_Pattern]) -> list[_Fusion]:
    uses, builder, fusions = Uses(program), Builder(program, []), []
    for op in uses.ops:
        if uses.definition(op.result.buffer) is not op:
            continue
        h = Elements.result_of(uses, op)
        matches = (match for pattern in patterns for match in pattern(h))
        for match in matches:
            if fusion := _fusion_of(builder, h, match):
                fusions.append(fusion)
                break
    return fusions


def _replacements(fusions: list[_Fusion]) -> dict[Node, Node]:
    """What takes the place of each replaced operator: its cell, or else a note."""
    notes: dict[Node, Node] = {
        op: Note(op.location, _FUSED) for each in fusions for op in each.replaced
    }
    return notes | {fusion.replaced[-1]: fusion.cell for fusion in fusions}


def _apply(program: Program, fusions: list[_Fusion]) -> None:
    uses_before, replacements = Uses(program), _replacements(fusions)
    rewrite(program.run, lambda node: [replacements.get(node, node)])
    eliminate_dead_code(program, _FUSED)
    kept = {*walk(program.run), *(op for each in fusions for op in each.replaced)}
    for fusion in fusions:
        instruction = fusion.cell.location.instruction
        if instruction is not None:
            fused = _instructions_behind(fusion.replaced, uses_before, kept)
            program.fused_instructions[instruction] = fused - {instruction}


def _instructions_behind(ops: list[Op], uses: Uses, kept: set[Node]) -> set[int]:
    """The instructions of these operators, and of the dropped ones that fed them."""
    found: set[Node] = set(ops)
    waiting: list[Node] = list(ops)
    while waiting:
        for tensor in waiting.pop().reads:
            dropped = set(uses.writers[tensor.buffer]) - kept - found
            found |= dropped
            waiting += dropped
    instructions = (node.location.instruction for node in found)
    return {number for number in instructions if number is not None}


def _without_doubled_weights(program: Program, fusions: list[_Fusion]) -> list[_Fusion]:
    """Leave out each cell whose weights something else would still need unjoined."""
    while fusions:
        replacements = _replacements(fusions)
        nodes = [replacements.get(node, node) for node in walk(program.run)]
        forms = _stored_forms(live_nodes(nodes))
        kept = []
        for fusion in fusions:
            joined = product_of(fusion.cell).weights.buffer
            if all(len(forms[symbol]) == 1 for symbol in joined.symbols):
                kept.append(fusion)
        if len(kept) == len(fusions):
            break
        fusions = kept
    return fusions


def _stored_forms(nodes: set[Node]) -> dict[Symbol, set[Buffer]]:
    """For each weight of the model, the arrays that would hold it."""
    forms = defaultdict(set)
    for node in nodes:
        for buffer in node.buffers:
            if buffer.kind == "weight":
                for symbol in buffer.symbols:
                    forms[symbol].add(buffer)
    return forms


def _fusion_of(builder: Builder, h: Elements, match: Match) -> _Fusion | None:
    """None if the cell's inputs are not all at hand where it would stand."""
    uses = h.uses
    replaced = [op for buffer in match.results if (op := uses.definition(buffer))]
    place = replaced[-1]
    is_beside_h = uses.scope[place] == uses.scope[h.start]
    if not is_beside_h or place.result.size != h.buffer.size:
        return None
    terms = _x_and_h(uses, match)
    inputs = [view for term in terms if (view := term.x.view(place))]
    if len(set(inputs)) < len(terms):
        return None
    state = match.state.view(place) if match.state else None
    if match.state and not state:
        return None
    joined = _joined(match, inputs, place, units=h.shape[1])
    if joined is None:
        return None

    weights = builder.constant(joined[None, :-1], terms[-1].symbol)
    symbols = frozenset(term.symbol for gate in match.gates for term in gate.terms)
    weights.buffer.joined = symbols - {weights.symbol}
    bias = None
    if joined[-1].any():
        biases = [gate.bias_symbol for gate in match.gates if gate.bias_symbol]
        bias = builder.constant(joined[-1], biases[0] if biases else weights.symbol)
    results = [Tensor.whole(buffer, h.shape) for buffer in match.results]
    old_h = inputs[1] if len(inputs) > 1 else None
    location = place.location._replace(layer=_layer_of_weights(terms))
    operands = inputs[0], weights, bias, old_h, state
    return _Fusion(cell(match.name, location, results, *operands), replaced)


def _x_and_h(uses: Uses, match: Match) -> list[Term]:
    """A term for each of the cell's one or two inputs, with x first."""
    if match.name == "gru_cell":  # Its last two gates have one each.
        return [term for gate in match.gates[2:] for term in gate.terms]
    # Nothing else tells them apart, so x is what is multiplied first.
    return sorted(match.gates[0].terms, key=lambda term: uses.time[term.x.user])


def _layer_of_weights(terms: list[Term]) -> Layer | None:
    """The layer of the products. A cell that was written by hand may join two."""
    layers = [term.x.user.layer for term in terms if term.x.user.layer]
    if len(set(layers)) == 2:
        first, second = layers
        return second._replace(name=f"{first.name} and {second.name}")
    return layers[0] if layers else None


def _joined(
    match: Match, inputs: list[Tensor], place: Op, units: int
) -> np.ndarray | None:
    """One matrix for all gates: a row for each input, and a last row of biases.

    None if some gate reads another input than these.
    """
    starts = np.cumsum([0, *(each.shape[1] for each in inputs)])
    joined = np.zeros((starts[-1] + 1, len(match.gates), units), FLOAT)
    for number, gate in enumerate(match.gates):
        joined[-1, number] = gate.bias
        for term in gate.terms:
            view = term.x.view(place)
            if view is None or view not in inputs:
                return None
            part = inputs.index(view)
            joined[starts[part] : starts[part + 1], number] += term.weights
    interleaved, apart = np.split(joined, [match.interleaved], axis=1)
    parts = interleaved.swapaxes(1, 2), apart
    return np.hstack([each.reshape(len(joined), -1) for each in parts])
