"""Stores large weights as integers, with a scale for each output channel."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from optrail._compiler import layouts
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.locations import Layer
from optrail._compiler.ir.nodes import Node, Op
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Symbol, Tensor
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.weighted import (
    CELLS,
    change_product,
    fixed_bias,
    is_product,
    product_of,
)
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.cells import table_steps
from optrail._compiler.operators.indexing import table_of
from optrail._compiler.passes import offsets, packing

#: A smaller weight would save less flash than the integer kernels take.
SMALLEST_WEIGHT = 1024
#: With fewer weights to a channel, its scale takes back most of the saving.
SHORTEST_CHANNEL = 4


class Rounding(NamedTuple):
    #: ``float32``, ``int16`` or ``int8``.
    weights: str = FLOAT
    #: The layers that it is for; None for all.
    only: Collection[Layer] | None = None


def quantize_weights(program: Program, rounding: Rounding) -> None:
    if rounding.weights == FLOAT:
        return
    uses, builder = Uses(program), Builder(program, [])
    needed_as_float = _read_as_float(uses.nodes)

    def is_wanted(weight: Tensor, user: Op) -> bool:
        is_chosen = rounding.only is None or user.layer in rounding.only
        is_only_weight = needed_as_float.isdisjoint(weight.buffer.symbols)
        return is_chosen and is_only_weight and _is_large_and_finite(weight)

    for weight, users in list(packing.packable_weights(program)):
        if not is_wanted(weight, users[0]) or not _suits_kernels(users[0], rounding):
            continue
        if _keeps_its_digits(program, uses, users, rounding.weights):
            _quantize_product(builder, weight, users, rounding.weights)

    lookups: dict[Tensor, list[Op]] = {}
    for op in uses.ops:
        if op.name == "embedding":
            lookups.setdefault(table_of(op), []).append(op)
    for table, users in lookups.items():
        if is_wanted(table, users[0]):
            _quantize_table(builder, table, users, rounding.weights)


def _read_as_float(nodes: list[Node]) -> set[Symbol]:
    """Whatever is read otherwise than as a product's weights or as a table."""
    symbols = set()
    for node in nodes:
        weight = None
        if is_product(node):
            weight = product_of(node).weights
        elif isinstance(node, Op) and node.name == "embedding":
            weight = table_of(node)
        symbols |= {tensor.symbol for tensor in node.reads if tensor is not weight}
    return symbols


def _is_large_and_finite(weight: Tensor) -> bool:
    return (
        weight.is_constant
        and weight.dtype == FLOAT
        # A transposed convolution's weights come in parts.
        and max(weight.size, weight.symbol.type.size) >= SMALLEST_WEIGHT
        and weight.shape[1] >= SHORTEST_CHANNEL
        and bool(np.isfinite(weight.numbers()).all())
    )


def _suits_kernels(op: Op, rounding: Rounding) -> bool:
    """Whether the integer kernels can do this product, and in less flash."""
    _, depth, width = product_of(op).weights.shape
    sections = packing.sections(op)
    words = depth + sum(section.words(rounding.weights) for section in sections)
    return (
        all(len(section.outputs) >= layouts.INTEGER_BLOCK for section in sections)
        and depth <= layouts.MOST_INPUTS
        and words < depth * width
    )


def _keeps_its_digits(
    program: Program, uses: Uses, users: list[Op], weights: str
) -> bool:
    """False if an offset in the input rules integers out. It centres what it can."""
    largest = offsets.LARGEST_OFFSET[weights]

    def cancels_an_offset(op: Op) -> bool:
        return offsets.cancels_an_offset(uses, op, _constant_bias(op), largest)

    if not any(map(cancels_an_offset, _distinct(users))):
        return True
    first, bias = users[0], _shared_bias(users)
    is_centred = (
        first.name in CELLS
        and bias is not None
        and offsets.centre_inputs(program, users, bias[0])
        and not cancels_an_offset(first)  # Its other input may have one too.
    )
    noted = program.centred_layers if is_centred else program.layers_kept_in_float
    if first.layer and first.layer not in noted:
        noted.append(first.layer)
    return is_centred


def _distinct(users: list[Op]) -> list[Op]:
    """One user for each bias, so that the steps of an unrolled loop count once."""
    return list({product_of(op).bias: op for op in users}.values())


def _constant_bias(op: Op) -> np.ndarray:
    """The `fixed_bias`, or zeros if the bias is not fixed."""
    groups, _, width = product_of(op).weights.shape
    bias = fixed_bias(op)
    return np.zeros((groups, width)) if bias is None else bias


def _shared_bias(users: list[Op]) -> np.ndarray | None:
    """The bias, if all users have the same fixed one."""
    first, *others = map(fixed_bias, users)
    if first is None or not all(np.all(first == other) for other in others):
        return None
    return first


def _quantize_product(
    builder: Builder, weight: Tensor, users: list[Op], weights: str
) -> None:
    """A bias that the users share is stored among the weights."""
    groups, _, width = weight.shape
    sections, factor = packing.sections(users[0]), table_steps(users[0].name, weights)
    shared_bias = _shared_bias(users)
    stored_bias = np.zeros((groups, width)) if shared_bias is None else shared_bias
    parts = [
        layouts.pack_integers(factor * w.astype(float), factor * b, sections, weights)
        for w, b in zip(weight.numbers(), stored_bias, strict=True)
    ]
    words, gains = map(np.stack, zip(*parts, strict=True))
    tensor = packing.packed(weight, words, weights)
    tensor.buffer.scales = builder.constant(gains, weight.symbol)
    for op in users:
        own_bias = product_of(op).bias if shared_bias is None else None
        own_bias = packing.scaled(builder, own_bias, factor)
        change_product(op, weights=tensor, bias=own_bias)


def _quantize_table(
    builder: Builder, table: Tensor, users: list[Op], weights: str
) -> None:
    """Round an embedding's table, with a scale for each row."""
    numbers, most = table.numbers(), np.iinfo(weights).max
    scales = np.abs(numbers).max(1, keepdims=True) / np.float32(most)
    levels = np.rint(numbers / np.where(scales > 0, scales, 1)).clip(-most, most)
    data = levels.astype(weights).ravel()
    buffer = Buffer("weight", weights, data.size, table.symbol, data)
    buffer.scales = builder.constant(scales, table.symbol)
    for op in users:
        rows, _ = op.operands
        op.operands = rows, Tensor.whole(buffer, table.shape)
