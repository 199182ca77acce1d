"""Finds the products whose input has a large offset, from their weights and bias.

A layer that takes raw readings, such as 101,325 ± 3, cancels their offset with a huge
bias. Rounded to 16 bits, such an input has no digits left for the ± 3, and the error of
each rounded weight is multiplied by the offset. So a cell has the offset subtracted
first, and any other product stays in float: its bias might be an offset of its output.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Node, Op, rewrite
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.weighted import CELLS, change_product, product_of
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.broadcast import apply
from optrail._compiler.operators.cells import inputs_of, replace_inputs

#: An activation is of size 1 or so. An offset that adds more than this to the product,
#: as a root mean square, would cost that format about a hundredth of an activation.
LARGEST_OFFSET = {"int16": 16, "int8": 4}
#: With weights that are worse conditioned, the bias does not tell the offset.
_WORST_CONDITION = 30


class Offset(NamedTuple):
    """The input at which a product comes closest to cancelling its bias."""

    centre: np.ndarray
    #: What that input adds to each output, as a root mean square. What any bias would
    #: give by chance is left out.
    size: float
    #: Whether the weights and the bias allow no other centre.
    is_certain: bool


def offset_shown_by(weights: np.ndarray, bias: np.ndarray) -> Offset:
    """``weights`` has a row for each input, and a column for each output."""
    depth, width = weights.shape
    lengths = np.linalg.norm(weights.astype(float), axis=1)
    used = lengths > 0
    centre = np.zeros(depth)
    if not used.any() or not np.isfinite(bias).all():
        return Offset(centre, 0, False)
    # Rows of one length, so that the units of the inputs do not matter.
    directions = (weights[used] / lengths[used, None]).T
    solution, _, rank, singular_values = np.linalg.lstsq(directions, -bias, rcond=1e-6)
    centre[used] = solution / lengths[used]
    cancelled = directions @ solution
    left_over = np.square(bias + cancelled).sum()
    by_chance = left_over * rank / (width - rank) if rank < width else 0
    size = np.sqrt(max(np.square(cancelled).sum() - by_chance, 0) / width)
    is_certain = (
        2 * used.sum() <= width
        and singular_values[0] <= _WORST_CONDITION * singular_values[-1]
        and np.sqrt(left_over / width) < size / 2
    )
    return Offset(centre, float(size), bool(is_certain))


def cancels_an_offset(uses: Uses, op: Op, bias: np.ndarray, largest: float) -> bool:
    """Whether the product's bias, or what is done to its result, cancels an offset.

    ``bias`` has a row for each group of the weights.
    """
    if _later_shift(uses, op) > largest:
        return True
    if _root_mean_square(bias) <= largest:
        return False
    groups = zip(product_of(op).weights.numbers(), bias, strict=True)
    return any(offset_shown_by(*group).size > largest for group in groups)


def _root_mean_square(numbers: np.ndarray) -> float:
    return float(np.sqrt(np.square(numbers, dtype=float).mean()))


def _later_shift(uses: Uses, op: Op, steps: int = 3) -> float:
    """The size of a constant that a sum or a batch norm soon adds to the result.

    It looks ahead through so many ``steps`` of copies and sums.
    """
    if op.name in CELLS or not steps:
        return 0
    shifts = [0.0]
    for reader in uses.readers[op.result.buffer]:
        if not isinstance(reader, Op):
            continue
        if reader.name in ("copy", "add", "sub"):
            shifts.append(_later_shift(uses, reader, steps - 1))
        if reader.name in ("add", "sub"):
            shifts += [_root_mean_square(_constant(each)) for each in reader.operands]
        elif reader.name == "normalize":
            _, mean, scale, _ = reader.operands
            shifts.append(_root_mean_square(_constant(mean) * _constant(scale)))
    return max(shifts)


def _constant(operand: Tensor | float) -> np.ndarray:
    """An operand's numbers, or 0 if they are not known yet."""
    if not isinstance(operand, Tensor):
        return np.asarray(operand)
    return operand.numbers() if operand.is_constant else np.zeros(())


def centre_inputs(program: Program, cells: list[Op], bias: np.ndarray) -> bool:
    """Subtract the offset from the input of cells that share their weights and bias.

    The bias changes to suit, so the cells compute what they did. If the weights do not
    tell the offset, this changes nothing, and returns false.
    """
    (weights,) = product_of(cells[0]).weights.numbers()
    starts = np.cumsum([0, *(each.shape[1] for each in inputs_of(cells[0]))])
    parts = [weights[start:end] for start, end in pairwise(starts)]
    offsets = [offset_shown_by(part, bias) for part in parts]
    certain = [number for number, offset in enumerate(offsets) if offset.is_certain]
    if not certain:
        return False
    chosen = max(certain, key=lambda number: offsets[number].size)
    centre = offsets[chosen].centre.astype(FLOAT)
    new_bias = (bias + centre.astype(float) @ parts[chosen]).astype(FLOAT)
    subtractions: dict[Node, list[Node]] = {}
    for cell in cells:
        builder, product = Builder.in_place_of(cell, program), product_of(cell)
        assert product.bias
        inputs = inputs_of(cell)
        raw, offset = inputs[chosen], builder.constant(centre, product.bias.symbol)
        inputs[chosen] = apply(builder, "sub", raw.shape, FLOAT, raw, offset)
        replace_inputs(cell, inputs)
        change_product(cell, bias=builder.constant(new_bias, product.bias.symbol))
        subtractions[cell] = builder.block
    rewrite(program.run, lambda node: [*subtractions.get(node, []), node])
    return True
