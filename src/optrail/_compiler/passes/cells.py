"""Finds the equations of an LSTM, a GRU or a plain RNN, and makes each one operator.

It goes by structure alone, so a cell that was written by hand is found too, with its
gates in any order. A product that export took out of the time loop goes back in.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Node, Note, Op, Program, rewrite, walk
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.tracing import Elements, Uses
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.cells import cell
from optrail._compiler.passes.dead_code import eliminate_dead_code, live_nodes

_FUSED = "fused into a cell"


class Term(NamedTuple):
    x: Elements
    weights: np.ndarray
    #: The constant that they are some columns of.
    source: Buffer


@dataclass(frozen=True)
class Affine:
    """A bias plus products with constant weights: the argument of a gate."""

    terms: list[Term]
    bias: np.ndarray
    #: The value of the .pte that the bias is named after.
    index: int | None = None


class Match(NamedTuple):
    name: str
    #: The cell takes the place of the last one's definition.
    results: list[Buffer]
    #: In the order of their columns; the first few take turns, unit by unit.
    gates: list[Affine]
    interleaved: int
    state: Elements | None


def fuse_cells(program: Program) -> None:
    # A gated cell holds a plain one, and so goes first.
    for patterns in ((_lstm, _gru), (_rnn,)):
        uses, builder = Uses(program), Builder(program, [])
        cells: dict[Op, tuple[Op, list[Op]]] = {}
        for node in uses.nodes:
            if isinstance(node, Op) and uses.definition(node.results[0].buffer) is node:
                h = Elements.result_of(uses, node)
                matches = (m for find in patterns for m in find(h))
                fused = (_fused(builder, h, match) for match in matches)
                if found := next(filter(None, fused), None):
                    cells[node] = found
        _replace(program, list(cells.values()))


def _replace(program: Program, cells: list[tuple[Op, list[Op]]]) -> None:
    """All but the cells whose weights would then be stored twice."""
    while cells:
        swaps: dict[Node, list[Node]] = {
            olds[0]: [Note(olds[0].instruction, _FUSED)] for _, olds in cells
        }
        swaps |= {olds[-1]: [new] for new, olds in cells}
        nodes = [new for node in walk(program.run) for new in swaps.get(node, [node])]
        forms = defaultdict(set)
        for buffer in (b for node in live_nodes(nodes) for b in node.buffers):
            for index in buffer.sources if buffer.kind == "weight" else ():
                forms[index].add(buffer)
        kept = [
            (new, olds)
            for new, olds in cells
            if all(len(forms[i]) == 1 for i in new.operands[1].buffer.sources)
        ]
        if len(kept) == len(cells):
            break
        cells = kept
    if cells:
        rewrite(program.run, lambda node: swaps.get(node, [node]))
        eliminate_dead_code(program, _FUSED)


def _operands(value: Any, name: str) -> list[Any]:
    """None of a number, or of what another operator made."""
    return value.operands(name) if isinstance(value, Elements) else []


def _either_way(value: Any, name: str) -> list[Sequence[Any]]:
    pair = _operands(value, name)
    return [pair, pair[::-1]] if pair else []


def _gate(value: Any, name: str) -> Affine | None:
    """The argument of the activation ``name``."""
    operands = _operands(value, name)
    found = _affine(operands[0]) if operands else None
    return found if found and found.terms else None


def _gated(value: Any) -> Iterator[tuple[Affine, Elements, Elements]]:
    """For sigmoid(gate) * other: the gate, its sigmoid and the other."""
    for factor, other in _either_way(value, "mul"):
        if isinstance(other, Elements) and (gate := _gate(factor, "sigmoid")):
            yield gate, factor, other


def _doubled(gate: Affine) -> Affine:
    terms = [term._replace(weights=2 * term.weights) for term in gate.terms]
    return replace(gate, terms=terms, bias=2 * gate.bias)


def _lstm(h: Elements) -> Iterator[Match]:
    """c = f * old + i * tanh(g); h = o * tanh(c)"""
    for o, _, squashed in _gated(h):
        for c in squashed.operands("tanh"):
            c = c.original() if isinstance(c, Elements) else None
            if not c or not np.array_equal(c.positions, h.positions):
                continue
            results = [h.buffer, c.buffer]
            for kept, added in _either_way(c, "add"):
                for i, _, new in _gated(added):
                    for f, _, old in _gated(kept):
                        if g := _gate(new, "tanh"):
                            gates = [i, f, _doubled(g), o]
                            yield Match("lstm_cell", results, gates, 4, old)


def _blends(h: Elements) -> Iterator[tuple[Affine, Elements, Elements]]:
    """z, n and old, for h = n + z * (old - n) or h = (1 - z) * n + z * old."""
    for first, second in _either_way(h, "add"):
        for z, share, other in _gated(second):
            old, n = _operands(other, "sub") or [0, 0]
            if all(isinstance(it, Elements) for it in (old, n)) and n.same_as(first):
                yield z, n, old
            for rest, n in _either_way(first, "mul"):
                one, taken = _operands(rest, "sub") or [0, 0]
                if one == 1 and share.same_as(taken) and isinstance(n, Elements):
                    yield z, n, other


def _gru(h: Elements) -> Iterator[Match]:
    """n = tanh(of_x + r * of_h)"""
    for z, n, old in _blends(h):
        for total in n.operands("tanh"):
            for first, second in _either_way(total, "add"):
                for r, _, other in _gated(second):
                    of_x, of_h = _affine(first), _affine(other)
                    if of_x and of_h and len(of_x.terms) == len(of_h.terms) == 1:
                        gates = [r, z, _doubled(of_x), _doubled(of_h)]
                        yield Match("gru_cell", [h.buffer], gates, 2, old)


def _rnn(h: Elements) -> Iterator[Match]:
    if (gate := _gate(h, "tanh")) and len(gate.terms) == 2:
        yield Match("rnn_cell", [h.buffer], [_doubled(gate)], 1, None)
    if (gate := _gate(h, "relu")) and len(gate.terms) == 2:
        yield Match("relu_cell", [h.buffer], [gate], 1, None)


def _affine(value: Any) -> Affine | None:
    if not isinstance(value, Elements):
        return Affine([], np.array([value or 0], FLOAT))
    value = value.original()
    if value.buffer.dtype != FLOAT:
        return None
    if value.buffer.data is not None:
        rows = value.buffer.data[value.positions].reshape(-1, value.positions.shape[-1])
        same = (rows.view(np.int32) == rows[0].view(np.int32)).all()
        return Affine([], rows[0], value.buffer.index) if same else None
    if addends := value.operands("add"):
        return _sum(*map(_affine, addends))
    op = value.definition
    return _product(op, value) if op and op.name == "matmul" else None


def _product(op: Op, y: Elements) -> Affine | None:
    x, w, bias = op.operands
    groups, depth, width = w.shape
    rows, columns = np.divmod(y.positions, width)
    used = columns.reshape(-1, columns.shape[-1])
    if not (groups == 1 and w.is_constant and depth):
        return None
    if (rows != rows[..., :1]).any() or (used != used[0]).any():
        return None
    inputs = y.operand(op, x, rows[..., :1] * depth + np.arange(depth))
    term = Term(inputs, w.numbers()[0][:, used[0]], w.buffer)
    product = Affine([term], np.zeros(len(used[0]), FLOAT))
    return _sum(_affine(bias and y.operand(op, bias)), product)


def _sum(a: Affine | None, b: Affine | None) -> Affine | None:
    if not (a and b and len(a.terms) + len(b.terms) <= 2):
        return None
    index = b.index if a.index is None else a.index
    return Affine(a.terms + b.terms, a.bias + b.bias, index)


def _fused(p: Builder, h: Elements, match: Match) -> tuple[Op, list[Op]] | None:
    """The cell, and the operators whose results it gives."""
    uses, shape = h.uses, h.positions.shape[-2:]
    olds = [op for buffer in match.results if (op := uses.definition(buffer))]
    place = olds[-1]
    is_beside = uses.scope[place] == uses.scope[h.origin]
    if not is_beside or place.results[0].size != h.buffer.size:
        return None
    # A GRU's last two gates tell x from h. Otherwise x is what is multiplied first.
    terms = [t for gate in match.gates[2:] for t in gate.terms][:2]
    if match.name != "gru_cell":
        terms = sorted(match.gates[0].terms, key=lambda term: uses.time[term.x.user])
    inputs = [term.x.view(place) for term in terms]
    state = match.state and match.state.view(place)
    if not all(inputs) or len(set(inputs)) < len(inputs) or (match.state and not state):
        return None
    ends = np.cumsum([0, *(len(term.weights) for term in terms)])
    joined = np.zeros((ends[-1] + 1, len(match.gates), shape[1]), FLOAT)
    for number, gate in enumerate(match.gates):
        joined[-1, number] = gate.bias
        for term in gate.terms:
            if (view := term.x.view(place)) not in inputs:
                return None
            part = inputs.index(view)
            joined[ends[part] : ends[part + 1], number] += term.weights
    mixed, plain = np.split(joined, [match.interleaved], axis=1)
    parts = mixed.swapaxes(1, 2), plain
    joined = np.hstack([each.reshape(len(joined), -1) for each in parts])
    sources = {term.source.index for gate in match.gates for term in gate.terms}
    w = p.constant(joined[None, :-1], terms[-1].source.index)
    w.buffer.joins = tuple(sorted(sources - {w.buffer.index}))
    named = next((g.index for g in match.gates if g.index is not None), w.buffer.index)
    bias = p.constant(joined[-1], named) if joined[-1].any() else None
    results = [Tensor.whole(buffer, shape) for buffer in match.results]
    x, old_h = [*inputs, None][:2]
    return cell(match.name, place.instruction, results, x, w, bias, old_h, state), olds
