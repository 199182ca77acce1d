"""One step of a recurrent cell: a product over joined weights, then its gates.

No operator of a .pte is a cell: `passes.cell_fusion` finds them. The operands of a cell
are x, the weights, the bias, h, and the state that it updates. A gate is an argument of
the sigmoid or of ReLU, so that of a tanh has been doubled.
"""

from functools import partial
from typing import Any

from optrail._compiler import gate_tables
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.locations import Location
from optrail._compiler.ir.nodes import Op, Pointer
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.ir.weighted import CELLS, product_of
from optrail._compiler.layouts import Section
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.packed import multiply


def cell(name: str, location: Location, results: list[Tensor], *operands: Any) -> Op:
    """A cell's node. All but the weights and bias have a row for each batch item."""
    return Op(location, name, tuple(results), operands, partial(_select_cell, name))


def inputs_of(cell: Op) -> list[Tensor]:
    """What the weights multiply, in the order of their rows: x, and any h."""
    product = product_of(cell)
    h, _ = product.rest
    return [product.x, h] if h else [product.x]


def replace_inputs(cell: Op, inputs: list[Tensor]) -> None:
    product = product_of(cell)
    _, state = product.rest
    h = inputs[1] if len(inputs) > 1 else None
    cell.operands = inputs[0], product.weights, product.bias, h, state


def sections_of(name: str, x: Tensor, depth: int, width: int) -> list[Section]:
    """The parts of an operator's weights that are not zero by construction."""
    inputs, outputs = range(depth), range(width)
    if name != "gru_cell":
        return [Section(inputs, outputs)]
    # A GRU keeps the input's share of its new gate apart from the state's.
    units, x_size = width // 4, x.shape[-1]
    return [
        Section(inputs, outputs[: 2 * units]),
        Section(inputs[:x_size], outputs[2 * units : 3 * units]),
        Section(inputs[x_size:], outputs[3 * units :]),
    ]


def table_steps(name: str, weights: str) -> int:
    """What an operator's weights are multiplied by, to save its kernel that work."""
    if name not in CELLS or name == "relu_cell":
        return 1
    return gate_tables.CUBIC_STEPS if weights == FLOAT else gate_tables.LINE_STEPS


def _select_cell(name: str, builder: Builder, *tensors: Any) -> None:
    *results, x, w, bias, h, state = tensors
    rows, units = results[0].shape
    scales = w.buffer.scales
    inputs = [x, h] if h else [x]
    depth = sum(each.shape[1] for each in inputs)
    width = 4 * units if name in ("lstm_cell", "gru_cell") else units
    sections = sections_of(name, x, depth, width)
    for table, entry_bytes in gate_tables.ENTRY_BYTES.items():
        builder.program.lookup_tables[table] = entry_bytes
    kernel = f"op_{name.removesuffix('_cell')}_gates"
    if scales and name != "relu_cell":
        kernel += "_rough"
    with builder.loop("item", rows) as row:
        gates, vectors = builder.empty([width]), [each[row] for each in inputs]
        gains = scales[0] if scales else None
        multiply(builder, gates, vectors, w[0], bias, sections, gains)
        new_h, *new_c = (Pointer(each[row], written=True) for each in results)
        old = [state[row]] if state else []
        builder.call(kernel, new_h, *new_c, gates, *old, units, reusable=old)
