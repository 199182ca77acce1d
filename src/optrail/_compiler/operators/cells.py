"""One step of a recurrent cell: a product over joined weights, then its gates.

No operator of a .pte is a cell. `passes.cells` finds them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial, chebyshev

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import At, Op
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.layouts import Section
from optrail._compiler.literals import FLOAT, initializer
from optrail._compiler.operators.packed import multiply

#: The operands of each are x, the weights, the bias, h, and the state that it updates.
#: A gate is an argument of the sigmoid or of ReLU, so that of a tanh has been doubled.
CELLS = ("lstm_cell", "gru_cell", "rnn_cell", "relu_cell")
#: The entries of each table of kernels/cells.c to a unit of the sigmoid's argument.
_CUBIC_STEPS, _LINE_STEPS = 4, 12


def cell(name: str, instruction: int, results: list[Tensor], *operands: Any) -> Op:
    """Each tensor but the weights and the bias is a matrix, with a row to a sample."""
    return Op(instruction, name, tuple(results), operands, partial(_cell, name))


def sections_of(name: str, x: Tensor, depth: int, width: int) -> list[Section]:
    """A GRU keeps the input's share of its new gate apart from the state's."""
    inputs, outputs, units = range(depth), range(width), width // 4
    if name != "gru_cell":
        return [Section(inputs, outputs)]
    return [
        Section(inputs, outputs[: 2 * units]),
        Section(inputs[: x.shape[-1]], outputs[2 * units : 3 * units]),
        Section(inputs[x.shape[-1] :], outputs[3 * units :]),
    ]


def table_steps(name: str, weights: str) -> int:
    """What an operator's weights are multiplied by, to save its kernel that work."""
    if name not in CELLS or name == "relu_cell":
        return 1
    return _CUBIC_STEPS if weights == FLOAT else _LINE_STEPS


def _cell(name: str, p: Builder, *tensors: Any) -> None:
    *results, x, w, bias, h, state = tensors
    (rows, units), scales = results[0].shape, w.buffer.scales
    inputs = [x, h] if h else [x]
    width = units * (4 if state else 1)
    sections = sections_of(name, x, sum(each.shape[1] for each in inputs), width)
    table, fitted = ("sigmoid_lines", _lines) if scales else ("sigmoid_cubics", _cubics)
    if table not in p.program.definitions:
        entries = initializer(fitted().astype(FLOAT), 4)
        p.program.definitions[table] = f"static const float {table}[512] = {entries};"
    is_rough = bool(scales) and name != "relu_cell"
    kernel = f"op_{name.removesuffix('_cell')}_gates" + "_rough" * is_rough
    with p.loop("sample", rows) as row:
        gates, vectors = p.empty([width]), [each[row] for each in inputs]
        multiply(p, gates, vectors, w[0], bias, sections, scales and scales[0])
        first, *rest = (At(each[row], written=True) for each in results)
        old = [state[row]] if state else []
        p.call(kernel, first, *rest, gates, *old, units, reusable=old)


def _fit(function: Callable[..., Any], degree: int, radius: float = 0.5) -> np.ndarray:
    """Nearly the best polynomial around zero, from its constant term up."""
    points = radius * chebyshev.chebpts1(degree + 1)
    return Polynomial.fit(points, function(points), degree).convert().coef


def _sigmoid(t: np.ndarray, centre: int, steps: int) -> np.ndarray:
    return 1 / (1 + np.exp(-(t + centre) / steps))


def _cubics() -> np.ndarray:
    """Around each whole number from -64 to 63, as a function of the remainder."""
    entries = (partial(_sigmoid, centre=n, steps=_CUBIC_STEPS) for n in range(-64, 64))
    table = np.array([_fit(entry, 3) for entry in entries])
    table[0], table[-1], table[64, ::2] = 0, (1, 0, 0, 0), (0.5, 0)
    return table


def _lines() -> np.ndarray:
    """Around each whole number from -128 to 127, as a function of the argument."""
    centres = np.arange(-128, 128)
    entries = (partial(_sigmoid, centre=n, steps=_LINE_STEPS) for n in centres)
    table = np.array([_fit(entry, 1) for entry in entries])
    table[:, 0] -= 0.5 + centres * table[:, 1]
    table[0], table[-1], table[128, 0] = (-0.5, 0), (0.5, 0), 0
    return table
