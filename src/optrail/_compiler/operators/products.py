"""Matrix products."""

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.broadcast import apply
from optrail._compiler.operators.packed import multiply
from optrail._compiler.operators.registry import operator, require_float
from optrail._pte.program import Value


def product(p: Builder, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """[batch, rows, depth] by [batch, depth, width]. A bias has whole rows."""
    require_float(x, w, bias)
    if x.is_constant and not w.is_constant and not bias:
        # The kernel is fastest, and can use integers, with the weight on the right.
        x, w = p.dense(w.swapped(1, 2)), p.dense(x.swapped(1, 2))
        return product(p, x, w).swapped(1, 2)
    (batch, rows, depth), width = x.shape, w.shape[2]
    y = p.empty((batch, rows, width))
    w, bias = w.reshaped(batch, depth, width), bias and bias.expanded(y.shape)
    return p.op("matmul", _matmul, y, x, w, bias)


def _matmul(p: Builder, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None) -> None:
    (batch, rows, depth), width, scales = x.shape, y.shape[2], w.buffer.scales
    if not w.buffer.packed:
        vectors = (t and At(t, t.strides[:2]) for t in (bias, x))
        result, weights = At(y, y.strides[:2]), At(w, (depth * width, 0))
        p.call("op_addmm", result, *vectors, weights, depth, width, loops=(batch, rows))
        return
    with p.loop("matrix", batch) as matrix, p.loop("sample", rows) as row:
        start, gains = bias and bias[matrix][row], scales and scales[matrix]
        multiply(p, y[matrix][row], [x[matrix][row]], w[matrix], start, gains=gains)


@operator("bmm.out")
def bmm(p: Builder, out: Value, x: Tensor, w: Tensor) -> Tensor:
    return product(p, x, w)


@operator("mm.out")
def mm(p: Builder, out: Value, x: Tensor, w: Tensor) -> Tensor:
    return product(p, x.reshaped(1, *x.shape), w.reshaped(1, *w.shape))[0]


@operator("addmm.out")
def addmm(
    p: Builder,
    out: Value,
    bias: Tensor,
    x: Tensor,
    w: Tensor,
    beta: float,
    alpha: float,
) -> Tensor:
    if (beta, alpha) == (1, 1) and bias.shape[-1:] == w.shape[1:]:
        return product(p, x.reshaped(1, *x.shape), w.reshaped(1, *w.shape), bias)
    start = bias if beta else 0.0  # ATen then ignores a NaN in it.
    return apply(p, "blend", out.shape, FLOAT, start, mm(p, out, x, w), beta, alpha)
