"""Matrix products."""

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.broadcast import apply
from optrail._compiler.operators.packed import multiply
from optrail._compiler.operators.registry import operator, require_float


def product(
    builder: Builder, x: Tensor, w: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Multiply [batch, rows, depth] by [batch, depth, width]. A bias has whole rows."""
    require_float(x, w, bias)
    if x.is_constant and not w.is_constant and not bias:
        # The kernel is fastest, and can use integers, with the weight on the right.
        x, w = builder.dense(w.swapped(1, 2)), builder.dense(x.swapped(1, 2))
        return product(builder, x, w).swapped(1, 2)
    batch, rows, depth = x.shape
    width = w.shape[2]
    y = builder.empty((batch, rows, width))
    w = w.reshaped(batch, depth, width)
    bias = bias.expanded(y.shape) if bias else None
    return builder.op("matmul", _select_matmul, y, x, w, bias)


def _select_matmul(
    builder: Builder, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None
) -> None:
    """Each row of ``x`` is multiplied by itself."""
    batch, rows, depth = x.shape
    width, scales = y.shape[2], w.buffer.scales
    if not w.buffer.packed:
        builder.call(
            "op_addmm",
            _row_by_row(y),
            _row_by_row(bias) if bias else None,
            _row_by_row(x),
            Pointer(w, (depth * width, 0)),
            depth,
            width,
            loops=(batch, rows),
        )
        return
    with builder.loop("matrix", batch) as matrix, builder.loop("sample", rows) as row:
        start = bias[matrix][row] if bias else None
        gains = scales[matrix] if scales else None
        multiply(
            builder, y[matrix][row], [x[matrix][row]], w[matrix], start, gains=gains
        )


def _row_by_row(matrices: Tensor) -> Pointer:
    return Pointer(matrices, matrices.strides[:2])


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
