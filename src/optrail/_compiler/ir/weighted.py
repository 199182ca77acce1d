"""The operators that multiply by weights, and the names of their operands."""

from typing import Any, NamedTuple, TypeGuard

import numpy as np

from optrail._compiler.ir.nodes import Node, Op
from optrail._compiler.ir.tensors import Tensor

CELLS = ("lstm_cell", "gru_cell", "rnn_cell", "sigmoid_cell", "relu_cell")
PRODUCTS = ("matmul", "convolution", *CELLS)
#: Those whose result is a sum of weighted inputs, and which can take an activation.
WEIGHTED = ("matmul", "convolution", "depthwise")


class Product(NamedTuple):
    """The operands of one of `PRODUCTS` or `WEIGHTED`."""

    x: Tensor
    #: [groups, depth, width], until a pass packs them.
    weights: Tensor
    bias: Tensor | None
    #: A convolution's window; or a cell's h, and the state that it updates.
    rest: tuple[Any, ...]


def is_product(node: Node) -> TypeGuard[Op]:
    return isinstance(node, Op) and node.name in PRODUCTS


def product_of(op: Op) -> Product:
    x, weights, bias, *rest = op.operands
    return Product(x, weights, bias, tuple(rest))


def change_product(op: Op, **changes: Any) -> None:
    """Replace some of a product's operands, which go by their names in `Product`."""
    x, weights, bias, rest = product_of(op)._replace(**changes)
    op.operands = x, weights, bias, *rest


def fixed_bias(op: Op) -> np.ndarray | None:
    """The bias as [groups, width], unless it differs from row to row."""
    product = product_of(op)
    groups, _, width = product.weights.shape
    if product.bias is None:
        return np.zeros((groups, width))
    if not product.bias.is_constant:
        return None
    return _if_rows_agree(product.bias.numbers().reshape(groups, -1, width))


def by_output(op: Op, numbers: np.ndarray) -> np.ndarray | None:
    """An array of the result's shape as [groups, width], unless its rows differ."""
    groups, _, width = product_of(op).weights.shape
    if op.name != "matmul":  # It is [batch, channels, down, across].
        numbers = numbers.swapaxes(0, 1).reshape(groups, width, -1).swapaxes(1, 2)
    return _if_rows_agree(numbers)


def _if_rows_agree(matrices: np.ndarray) -> np.ndarray | None:
    return matrices[:, 0] if (matrices == matrices[:, :1]).all() else None


def with_bias_shape(op: Op, bias: Tensor) -> Tensor:
    """A bias of [groups, width], as the operator takes it."""
    if op.name != "matmul":
        return bias
    groups, width = bias.shape
    return bias.reshaped(groups, 1, width).expanded(op.result.shape)
