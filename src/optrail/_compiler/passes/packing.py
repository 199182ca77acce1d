"""Stores the constant weights of each product in the order that they are read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optrail._compiler import layouts
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Op, walk
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.weighted import change_product, is_product, product_of
from optrail._compiler.layouts import Section
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.cells import sections_of, table_steps


def pack_weights(program: Program) -> None:
    builder = Builder(program, [])
    for weight, users in packable_weights(program):
        factor, parts = table_steps(users[0].name, FLOAT), sections(users[0])
        if users[0].options.get("tiled"):
            groups = [layouts.pack_for_tiles(w) for w in weight.numbers()]
        else:
            groups = [layouts.pack_floats(factor * w, parts) for w in weight.numbers()]
        tensor = packed(weight, np.stack(groups), FLOAT)
        for op in users:
            bias = scaled(builder, product_of(op).bias, factor)
            change_product(op, weights=tensor, bias=bias)


def packable_weights(program: Program) -> Iterator[tuple[Tensor, list[Op]]]:
    """Each weight that is not packed yet, with the products that use it.

    A weight is left out if packing it would mean storing it twice.
    """
    users: dict[Buffer, dict[Tensor, list[Op]]] = defaultdict(dict)
    read_unpacked: set[Buffer] = set()
    for node in walk(program.run):
        weight = None
        if is_product(node):
            weight = product_of(node).weights
            if weight.is_constant and weight.size and not weight.buffer.packed:
                users[weight.buffer].setdefault(weight, []).append(node)
        read_unpacked.update(each.buffer for each in node.reads if each is not weight)
    for buffer, views in users.items():
        views_overlap = sum(view.size for view in views) > buffer.size
        would_be_doubled = views_overlap or buffer in read_unpacked
        for view, ops in views.items():
            # Only a matmul has a kernel for weights as they are.
            if not would_be_doubled or ops[0].name != "matmul":
                yield view, ops


def sections(op: Op) -> list[Section]:
    product = product_of(op)
    _, depth, width = product.weights.shape
    return sections_of(op.name, product.x, depth, width)


def packed(weight: Tensor, groups: np.ndarray, number_format: str) -> Tensor:
    """The tensor that takes the place of ``weight``, with a row for each group."""
    dtype, data = str(groups.dtype), groups.ravel()
    buffer = replace(
        weight.buffer, dtype=dtype, size=data.size, data=data, packed=number_format
    )
    return Tensor.whole(buffer, groups.shape)


def scaled(builder: Builder, bias: Tensor | None, factor: int) -> Tensor | None:
    """A cell's bias, times the `table_steps` that its weights were multiplied by."""
    if bias is None or factor == 1:
        return bias
    return builder.constant(factor * bias.numbers(), bias.symbol)
