"""How often each loop of a portable kernel runs, for the shapes of one call.

Each function follows the loops of one family of kernels. instruction_costs.json has
what one iteration takes, under the same names.
"""

from collections.abc import Callable, Sequence
from itertools import dropwhile
from math import prod

from optrail._executorch import windows
from optrail._pte.calls import KernelCall
from optrail._pte.program import Value

Work = dict[str, int]
_QUICK_ON_THE_LAST_AXIS = ("sum.IntList_out", "mean.out", "var.correction_out")


def _before(tensor: Value, axis: int) -> int:
    return prod(tensor.shape[:axis])


def _size(tensor: Value, axis: int) -> int:
    return tensor.shape[axis] if tensor.shape else 1


def _carries(shape: Sequence[int]) -> int:
    """How often counting through a shape carries from one axis into the next."""
    return sum(prod(shape[:axis]) for axis in range(1, len(shape)))


def _broadcasts(tensors: Sequence[Value]) -> bool:
    """Leading axes of length 1 do not count."""
    return len({tuple(dropwhile((1).__eq__, t.shape)) for t in tensors}) > 1


def _strided(out: Value) -> Work:
    return {"stride_setups": 1, "strided": out.numel, "carries": _carries(out.shape)}


def elementwise(call: KernelCall) -> Work:
    out, tensors = call.out, call.tensors
    work = {"elements": out.numel, "further_operands": max(len(tensors) - 2, 0)}
    if len({tensor.dtype for tensor in tensors[:-1]}) > 1:
        work["converted"] = out.numel
    return work | _strided(out) if _broadcasts(tensors) else work


def clamp(call: KernelCall) -> Work:
    bounds = sum(call[position] is not None for position in (1, 2))
    return elementwise(call) | {"comparisons": call.out.numel * bounds}


def power(call: KernelCall) -> Work:
    """``powf`` has a short cut for a few exponents."""
    quick = call[1] in (-1, 0, 0.5, 1, 2)
    return {"elements" if quick else "general": call.out.numel}


def gelu(call: KernelCall) -> Work:
    return {"by_tanh" if call[1] == "tanh" else "elements": call.out.numel}


def fill(call: KernelCall) -> Work:
    return {"elements": call.out.numel}


def _blocks(count: int, out: Value) -> Work:
    return {"blocks": count, "bytes": out.nbytes}


def whole_copy(call: KernelCall) -> Work:
    first, out = call.tensors[-2:] if len(call.tensors) > 1 else call.tensors * 2
    converts = (first.dtype, first.dim_order) != (out.dtype, out.dim_order)
    is_clone = "clone" in call.name and converts
    if is_clone or (call.name in ("copy_", "copy.out") and _broadcasts(call.tensors)):
        return _strided(call.out)
    return {"bytes": call.out.nbytes}


def cast(call: KernelCall) -> Work:
    return _strided(call.out)


def slices(call: KernelCall) -> Work:
    """One ``memcpy`` for every position up to and along the axis."""
    rows = _before(call.out, call[1])
    return _blocks(rows * _size(call.out, call[1]), call.out) | {"rows": rows}


def slice_scatter(call: KernelCall) -> Work:
    return {"bytes": call.out.nbytes, "elements": call[1].numel}


def select(call: KernelCall) -> Work:
    return _blocks(_before(call[0], call[1]), call.out)


def join(call: KernelCall) -> Work:
    parts = len(call[0])
    return _blocks(_before(call.out, call[1]) * parts, call.out) | {"parts": parts}


def split(call: KernelCall) -> Work:
    parts = len(call.tensors) - 1
    axis = call[1] if call.name.startswith("unbind") else call[2]
    return _blocks(_before(call[0], axis) * parts, call[0]) | {"parts": parts}


def index(call: KernelCall) -> Work:
    """One list of integers copies whole rows; anything else goes by element."""
    given = [(axis, each) for axis, each in enumerate(call[1]) if each is not None]
    axis, first = given[0]
    if len(given) > 1 or first.length != 1 or first.dtype == "bool":
        return coordinates(call)
    rows = _before(call[0], axis) * first.numel
    return _blocks(rows, call.out) | {"indices": first.numel}


def index_put(call: KernelCall) -> Work:
    written = call[2].numel
    axes = written * call.out.length
    return {"bytes": call.out.nbytes, "elements": written, "axes": axes}


def embedding(call: KernelCall) -> Work:
    return _blocks(call[1].numel, call.out)


def repeat(call: KernelCall) -> Work:
    source, out = call[0], call.out
    row = max(_size(source, -1), 1)
    # Further leading axes are copied whole, which costs next to nothing.
    rows = prod(out.shape[-max(source.length, 1) :]) // row
    work = {"axes": rows * source.length, "rows": source.numel // row}
    return _blocks(rows, out) | work


def pad(call: KernelCall) -> Work:
    source, out = call[0], call.out
    last = max((a for a, n in enumerate(source.shape) if n != out.shape[a]), default=0)
    return _blocks(_before(source, last), source) | {
        "filled": max(out.numel - source.numel, 0),
        "carries": _carries(source.shape[:last]),
    }


def permute(call: KernelCall) -> Work:
    out = call.out
    axes = out.numel * out.length
    return {"elements": out.numel, "axes": axes, "carries": _carries(out.shape)}


def coordinates(call: KernelCall) -> Work:
    """Kernels that turn each element's index into coordinates, and back."""
    count, rank = call.out.numel, call.out.length
    return {"elements": count, "axes": count * rank, "axis_pairs": count * rank**2}


def reduction(call: KernelCall) -> Work:
    source, outputs = call[0], call.out.numel
    axes = call[1] if isinstance(call[1], list) else [call[1]]
    last_only = axes in ([-1], [source.length - 1])
    if last_only and call.name in _QUICK_ON_THE_LAST_AXIS:
        return {"contiguous": source.numel, "rows": outputs}
    work = {"planned": 1, "outputs": outputs, "axes": outputs * source.length}
    if len(axes) > 1:
        return work | {"masked": source.numel, "masked_outputs": outputs}
    return work | {"elements": source.numel}


def along_axis(call: KernelCall) -> Work:
    source = call[0]
    axis = call[2] if call.name == "topk.values" else call[1]
    rows = source.numel // (_size(source, axis) or 1)
    return {"elements": source.numel, "rows": rows}


def cumsum(call: KernelCall) -> Work:
    source = call[0]
    steps = _before(source, call[1]) * _size(source, call[1])
    return {"elements": source.numel, "steps": steps}


def layer_norm(call: KernelCall) -> Work:
    return {"elements": call[0].numel, "rows": _before(call[0], -len(call[1]))}


def channel_norm(call: KernelCall) -> Work:
    return {"elements": call[0].numel, "rows": _before(call[0], 2)}


def product(call: KernelCall) -> Work:
    out = call.out
    return {"outputs": out.numel, "products": out.numel * call[0].shape[-1]}


def addmm(call: KernelCall) -> Work:
    """A bias of the output's very shape is added in the same loop."""
    out, products = call.out, call.out.numel * call[1].shape[-1]
    if call[0].shape == out.shape:
        return {"fused_outputs": out.numel, "fused_products": products}
    work = {"second_passes": 1, "outputs": out.numel, "products": products}
    return work | _strided(out) if _broadcasts([call[0], out]) else work


#: The measured kernels of each family, by their names without the overload.
_FAMILIES: dict[Callable[[KernelCall], Work], str] = {
    elementwise: "abs add bitwise_not cos div elu eq erf exp floor gt hardtanh "
    "leaky_relu log log1p lt maximum minimum mul neg reciprocal relu rsqrt sigmoid "
    "sin sqrt sub tanh where",
    clamp: "clamp",
    power: "pow",
    gelu: "gelu",
    fill: "arange full full_like scalar_tensor upsample_bilinear2d upsample_nearest2d",
    whole_copy: "alias_copy copy_ squeeze_copy unsqueeze_copy view_copy "
    "dim_order_ops::_clone_dim_order",
    cast: "dim_order_ops::_to_dim_order_copy",
    slices: "slice_copy index_select",
    slice_scatter: "slice_scatter",
    select: "select_copy",
    join: "cat",
    split: "split_with_sizes_copy",
    index: "index",
    index_put: "index_put",
    embedding: "embedding",
    repeat: "expand_copy repeat",
    pad: "constant_pad_nd",
    permute: "permute_copy",
    coordinates: "flip gather",
    reduction: "amax any argmax max mean sum var",
    along_axis: "_log_softmax _softmax topk",
    cumsum: "cumsum",
    layer_norm: "native_layer_norm",
    channel_norm: "_native_batch_norm_legit_no_training native_group_norm",
    product: "bmm mm",
    addmm: "addmm",
    windows.convolution: "convolution",
    windows.pooling: "avg_pool2d max_pool2d_with_indices",
    windows.adaptive_pooling: "_adaptive_avg_pool2d",
}
FAMILY = {name: work for work, names in _FAMILIES.items() for name in names.split()}
