"""Recognises the equations of an LSTM, a GRU or a plain RNN.

It goes by structure alone, so a cell that was written by hand is found too, with its
gates in any order. Each pattern starts from a tensor ``h`` that may be the new state.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from optrail._compiler.ir.elements import Elements
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.tensors import Buffer, Symbol
from optrail._compiler.ir.weighted import product_of
from optrail._compiler.literals import FLOAT


class Term(NamedTuple):
    """``x`` times constant weights."""

    x: Elements
    weights: np.ndarray
    #: The model's weight of which these are some columns.
    symbol: Symbol


@dataclass(frozen=True)
class Affine:
    """A bias plus some terms: the argument of a gate."""

    terms: list[Term]
    bias: np.ndarray
    #: The model's constant that the bias is named after.
    bias_symbol: Symbol | None = None


class Match(NamedTuple):
    #: One of `CELLS`.
    name: str
    #: The cell takes the place of the last one's definition.
    results: list[Buffer]
    #: In the order of their columns.
    gates: list[Affine]
    #: How many of the first gates take turns, unit by unit.
    interleaved: int
    #: The old state that the gates blend with the new, if they do.
    state: Elements | None


def lstm_matches(h: Elements) -> Iterator[Match]:
    """c = f * old + i * tanh(g); h = o * tanh(c)"""
    for o, _, squashed in _gated(h):
        for c in squashed.operands("tanh"):
            if not isinstance(c, Elements):
                continue
            c = c.original()
            if not np.array_equal(c.positions, h.positions):
                continue
            for i, f, g, old in _lstm_updates(c):
                gates = [i, f, _doubled(g), o]
                yield Match("lstm_cell", [h.buffer, c.buffer], gates, 4, old)


def _lstm_updates(c: Elements) -> Iterator[tuple[Affine, Affine, Affine, Elements]]:
    """i, f, g and old, for c = f * old + i * tanh(g)."""
    for kept, added in _in_either_order(c, "add"):
        for i, _, new in _gated(added):
            for f, _, old in _gated(kept):
                if g := _argument_of(new, "tanh"):
                    yield i, f, g, old


def gru_matches(h: Elements) -> Iterator[Match]:
    """n = tanh(of_x + r * of_h); h = (1 - z) * n + z * old"""
    for z, n, old in _blends(h):
        for total in n.operands("tanh"):
            for first, second in _in_either_order(total, "add"):
                for r, _, other in _gated(second):
                    of_x, of_h = _affine(first), _affine(other)
                    if of_x and of_h and len(of_x.terms) == len(of_h.terms) == 1:
                        gates = [r, z, _doubled(of_x), _doubled(of_h)]
                        yield Match("gru_cell", [h.buffer], gates, 2, old)


def _blends(h: Elements) -> Iterator[tuple[Affine, Elements, Elements]]:
    """z, n and old, for h = n + z * (old - n) or h = (1 - z) * n + z * old."""
    for first, second in _in_either_order(h, "add"):
        for z, sigmoid, other in _gated(second):
            match _operands(other, "sub"):
                case [Elements() as old, Elements() as n] if n.same_as(first):
                    yield z, n, old
            for complement, n in _in_either_order(first, "mul"):
                if isinstance(n, Elements) and _is_one_minus(complement, sigmoid):
                    yield z, n, other


def _is_one_minus(value: Any, share: Elements) -> bool:
    match _operands(value, "sub"):
        case [1, subtracted]:
            return share.same_as(subtracted)
    return False


def rnn_matches(h: Elements) -> Iterator[Match]:
    """h = tanh(of_x + of_h), or the same with a sigmoid or ReLU

    A GRU that resets its state before the product is two of these: its sigmoid gates,
    and then its candidate.
    """
    gate = _argument_of(h, "tanh")
    if gate and len(gate.terms) == 2:
        yield Match("rnn_cell", [h.buffer], [_doubled(gate)], 1, None)
    gate = _argument_of(h, "sigmoid")
    # Over several rows, plain products are faster, since they reuse each weight.
    if gate and len(gate.terms) == 2 and h.shape[0] == 1:
        yield Match("sigmoid_cell", [h.buffer], [gate], 1, None)
    gate = _argument_of(h, "relu")
    if gate and len(gate.terms) == 2:
        yield Match("relu_cell", [h.buffer], [gate], 1, None)


def _operands(value: Any, name: str) -> list[Any]:
    """What the operator ``name`` made the value from; nothing if it did not."""
    return value.operands(name) if isinstance(value, Elements) else []


def _in_either_order(value: Any, name: str) -> list[list[Any]]:
    pair = _operands(value, name)
    return [pair, pair[::-1]] if pair else []


def _argument_of(value: Any, activation: str) -> Affine | None:
    """The gate, if the value is that activation of one."""
    operands = _operands(value, activation)
    gate = _affine(operands[0]) if operands else None
    return gate if gate and gate.terms else None


def _gated(value: Any) -> Iterator[tuple[Affine, Elements, Elements]]:
    """For sigmoid(gate) * other: the gate, its sigmoid and the other."""
    for factor, other in _in_either_order(value, "mul"):
        if not isinstance(other, Elements):
            continue
        if gate := _argument_of(factor, "sigmoid"):
            yield gate, factor, other


def _doubled(gate: Affine) -> Affine:
    """The kernels compute tanh(x) from sigmoid(2x)."""
    terms = [term._replace(weights=2 * term.weights) for term in gate.terms]
    return replace(gate, terms=terms, bias=2 * gate.bias)


def _affine(value: Any) -> Affine | None:
    """The value as a bias plus at most two terms, if it is that."""
    if not isinstance(value, Elements):
        return Affine([], np.array([value or 0], FLOAT))
    value = value.original()
    if value.buffer.dtype != FLOAT:
        return None
    if value.buffer.data is not None:
        rows = value.buffer.data[value.positions].reshape(-1, value.shape[-1])
        bits = rows.view(np.int32)  # So that NaN equals NaN.
        is_one_row = (bits == bits[0]).all()
        return Affine([], rows[0], value.buffer.symbol) if is_one_row else None
    if addends := value.operands("add"):
        first, second = addends
        return _sum(_affine(first), _affine(second))
    op = value.definition
    return _affine_of_matmul(op, value) if op and op.name == "matmul" else None


def _affine_of_matmul(matmul: Op, y: Elements) -> Affine | None:
    """``y`` must be the same columns of each of some rows of the result."""
    x, weights, bias, _ = product_of(matmul)
    groups, depth, width = weights.shape
    if groups != 1 or not weights.is_constant or not depth:
        return None
    rows, columns = np.divmod(y.positions, width)
    first_rows, first_columns = rows[..., :1], columns.reshape(-1, y.shape[-1])[0]
    if (rows != first_rows).any() or (columns != first_columns).any():
        return None
    inputs = y.operand(matmul, x, first_rows * depth + np.arange(depth))
    term = Term(inputs, weights.numbers()[0][:, first_columns], weights.symbol)
    product = Affine([term], np.zeros(len(first_columns), FLOAT))
    return _sum(_affine(y.operand(matmul, bias) if bias else None), product)


def _sum(a: Affine | None, b: Affine | None) -> Affine | None:
    if a is None or b is None or len(a.terms) + len(b.terms) > 2:
        return None
    return Affine(a.terms + b.terms, a.bias + b.bias, a.bias_symbol or b.bias_symbol)
