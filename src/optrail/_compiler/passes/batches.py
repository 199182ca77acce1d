"""Undoes export's copying of one weight for each matrix of a batch."""

from optrail._compiler.ir.builder import Builder, source_of
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.weighted import change_product, product_of
from optrail._compiler.passes.dead_code import eliminate_dead_code


def merge_batches(program: Program) -> None:
    """Make each such batch one taller matrix, which reads the weight in flash."""
    uses, builder = Uses(program), Builder(program, [])
    for op in uses.ops:
        weight = _repeated_weight(uses, op) if op.name == "matmul" else None
        if weight:
            op.results = (_as_one_matrix(op.result),)
            weights = builder.dense(weight).reshaped(1, *weight.shape)
            change_product(op, x=_as_one_matrix(product_of(op).x), weights=weights)
    eliminate_dead_code(program, "every matrix reads the one weight")


def _repeated_weight(uses: Uses, matmul: Op) -> Tensor | None:
    """The constant matrix of which the product's weights are copies, if they are."""
    product = product_of(matmul)
    copy = uses.definition(product.weights.buffer)
    if product.bias or not product.weights.is_whole or not copy or copy.name != "copy":
        return None
    source = source_of(copy)
    if not source.is_constant or source.shape != product.weights.shape:
        return None
    is_repeated = source.strides[0] == 0
    return source[0] if is_repeated else None


def _as_one_matrix(matrices: Tensor) -> Tensor:
    batch, rows, columns = matrices.shape
    return matrices.reshaped(1, batch * rows, columns)
