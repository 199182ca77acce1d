"""The operators that multiply by weights, and the names of their operands."""

from typing import Any, NamedTuple, TypeGuard

from optrail._compiler.ir.nodes import Node, Op
from optrail._compiler.ir.tensors import Tensor

CELLS = ("lstm_cell", "gru_cell", "rnn_cell", "relu_cell")
PRODUCTS = ("matmul", "convolution", *CELLS)


class Product(NamedTuple):
    """The operands of one of `PRODUCTS`."""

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
