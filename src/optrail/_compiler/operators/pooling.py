"""Max and average pooling."""

from math import prod

from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.slow_inputs import ORDERS, SPREADS, SlowInputs
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.operators.registry import operator, require_float
from optrail._compiler.operators.windows import Sizes, Window, by_position, window_of


def _pool_planes(
    builder: Builder,
    kernel: str,
    y: Tensor,
    x: Tensor,
    *rest: Argument,
    slow_inputs: SlowInputs = SPREADS,
) -> Tensor:
    """Call a kernel that pools the last two axes, once for each such plane."""
    require_float(x)
    planes = prod(x.shape[:-2])
    pointers = [Pointer(each, (prod(each.shape[-2:]),)) for each in (y, x)]
    builder.call(kernel, *pointers, *rest, loops=(planes,), slow_inputs=slow_inputs)
    return y


@operator("max_pool2d_with_indices.out")
def max_pool(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> list[Tensor]:
    sizes = x.shape[-2:], out.shape[-2:], kernel
    window = window_of(*sizes, stride or kernel, padding or [0], dilation or [1])
    indices = builder.empty(out.shape, "int64")
    geometry = window.defined_for(builder, x)
    _pool_planes(
        builder, "op_max_pool_indices", indices, x, geometry, slow_inputs=ORDERS
    )
    planes = prod(x.shape[:-2])
    y = builder.empty((1, planes, *out.shape[-2:]))
    builder.op(
        "max_pool", _select_max_pool, y, x.reshaped(1, planes, *sizes[0]), window
    )
    return [y, indices]


def _select_max_pool(builder: Builder, y: Tensor, x: Tensor, window: Window) -> None:
    by_position(builder, "op_max_pool", y, x, window)


@operator("avg_pool2d.out")
def avg_pool(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    sizes = x.shape[-2:], out.shape[-2:], kernel
    window = window_of(*sizes, stride or kernel, padding or [0], [1])
    y, geometry = builder.empty(out.shape), window.defined_for(builder, x)
    return _pool_planes(
        builder, "op_avg_pool", y, x, count_padding, divisor or 0, geometry
    )


@operator("_adaptive_avg_pool2d.out")
def adaptive_avg_pool(
    builder: Builder, out: TensorType, x: Tensor, sizes: Sizes
) -> Tensor:
    y = builder.empty(out.shape)
    sizes = [*x.shape[-2:], *out.shape[-2:]]
    return _pool_planes(builder, "op_adaptive_avg_pool", y, x, *sizes)
