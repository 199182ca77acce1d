"""Matrix products."""

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators import rows
from optrail._compiler.operators.broadcast import apply
from optrail._compiler.operators.registry import operator, require_float
from optrail._compiler.operators.rows import Row


def product(
    builder: Builder, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Multiply [batch, rows, depth] by [batch, depth, width]. A bias has whole rows."""
    require_float(x, w, bias)
    if x.is_constant and not w.is_constant and not bias:
        # The kernel is fastest, and can use integers, with the weight on the right.
        x, w = builder.dense(w.swapped(1, 2)), builder.dense(x.swapped(1, 2))
        return product(builder, x, w).swapped(1, 2)
    batch, count, depth = x.shape
    y = builder.empty((batch, count, w.shape[2]))
    return product_into(builder, y, x, w.reshaped(batch, depth, w.shape[2]), bias)


def product_into(
    builder: Builder, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None
) -> Tensor:
    """The same, where ``y`` and ``x`` may have any strides."""
    bias = bias.expanded(y.shape) if bias else None
    return builder.op("matmul", _select_matmul, y, x, w, bias)


def _select_matmul(
    builder: Builder,
    y: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    slope: float | None = None,
    tiled: bool = False,
) -> None:
    scales = w.buffer.scales
    with builder.loop("matrix", x.shape[0]) as matrix:

        def read_rows(row: Row, count: int) -> Tensor:
            wanted = row.of(x[matrix], count)
            return wanted if wanted[0].is_dense else builder.clone(wanted)

        start = bias[matrix] if bias else None
        gains = scales[matrix] if scales else None
        operands = y[matrix], read_rows, w[matrix], start, gains
        if tiled:
            rows.multiply_in_tiles(builder, *operands, slope)
        else:
            rows.multiply_singly(builder, *operands, "item")
    if not tiled:
        rows.activate(builder, y, slope)


@operator("bmm.out")
def bmm(builder: Builder, out: TensorType, x: Tensor, w: Tensor) -> Tensor:
    return product(builder, x, w)


@operator("mm.out")
def mm(builder: Builder, out: TensorType, x: Tensor, w: Tensor) -> Tensor:
    return product(builder, x.reshaped(1, *x.shape), w.reshaped(1, *w.shape))[0]


@operator("addmm.out")
def addmm(
    builder: Builder,
    out: TensorType,
    bias: Tensor,
    x: Tensor,
    w: Tensor,
    beta: float,
    alpha: float,
) -> Tensor:
    if (beta, alpha) == (1, 1) and bias.shape[-1:] == w.shape[1:]:
        return product(builder, x.reshaped(1, *x.shape), w.reshaped(1, *w.shape), bias)
    start = bias if beta else 0.0  # ATen then ignores a NaN in it.
    return apply(
        builder, "blend", out.shape, FLOAT, start, mm(builder, out, x, w), beta, alpha
    )
