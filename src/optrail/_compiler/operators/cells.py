"""One step of a recurrent cell: a product over joined weights, then its gates.

No operator of a .pte is a cell. `passes.cells` finds them.
"""

from functools import partial
from typing import Any

from optrail._compiler import gate_tables
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import At, Op
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.layouts import Section
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.packed import multiply

#: The operands of each are x, the weights, the bias, h, and the state that it updates.
#: A gate is an argument of the sigmoid or of ReLU, so that of a tanh has been doubled.
CELLS = ("lstm_cell", "gru_cell", "rnn_cell", "relu_cell")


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
    return gate_tables.CUBIC_STEPS if weights == FLOAT else gate_tables.LINE_STEPS


def _cell(name: str, p: Builder, *tensors: Any) -> None:
    *results, x, w, bias, h, state = tensors
    (rows, units), scales = results[0].shape, w.buffer.scales
    inputs = [x, h] if h else [x]
    width = units * (4 if state else 1)
    sections = sections_of(name, x, sum(each.shape[1] for each in inputs), width)
    is_rough = bool(scales) and name != "relu_cell"
    kernel = f"op_{name.removesuffix('_cell')}_gates" + "_rough" * is_rough
    with p.loop("sample", rows) as row:
        gates, vectors = p.empty([width]), [each[row] for each in inputs]
        multiply(p, gates, vectors, w[0], bias, sections, scales and scales[0])
        first, *rest = (At(each[row], written=True) for each in results)
        old = [state[row]] if state else []
        p.call(kernel, first, *rest, gates, *old, units, reusable=old)
