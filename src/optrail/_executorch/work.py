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

#: How often each loop runs, by the loop's name.
Work = dict[str, int]
_QUICK_ON_THE_LAST_AXIS = ("sum.IntList_out", "mean.out", "var.correction_out")


def _rows_before(tensor: Value, axis: int) -> int:
    """The product of the sizes of the axes before this one."""
    return prod(tensor.shape[:axis])


def _length_of(tensor: Value, axis: int) -> int:
    """The size of one axis. A tensor with no axes counts as having one of size 1."""
    return tensor.shape[axis] if tensor.shape else 1


def _carries(shape: Sequence[int]) -> int:
    """How often counting through a shape carries from one axis into the next."""
    return sum(prod(shape[:axis]) for axis in range(1, len(shape)))


def _broadcasts(tensors: Sequence[Value]) -> bool:
    """Whether the tensors differ in shape, other than by leading axes of length 1."""
    shapes = {tuple(dropwhile(lambda size: size == 1, each.shape)) for each in tensors}
    return len(shapes) > 1


def _strided(out: Value) -> Work:
    """The work of going through a result by strides, not as one flat array."""
    return {"stride_setups": 1, "strided": out.numel, "carries": _carries(out.shape)}


def elementwise(call: KernelCall) -> Work:
    out, tensors = call.out, call.tensors
    operands = tensors[:-1]
    work = {"elements": out.numel, "further_operands": max(len(operands) - 1, 0)}
    if len({operand.dtype for operand in operands}) > 1:
        work["converted"] = out.numel
    if _broadcasts(tensors):
        work |= _strided(out)
    return work


def clamp(call: KernelCall) -> Work:
    _source, lowest, highest = call.first_arguments(3)
    bounds = [bound for bound in (lowest, highest) if bound is not None]
    return elementwise(call) | {"comparisons": call.out.numel * len(bounds)}


def power(call: KernelCall) -> Work:
    _base, exponent = call.first_arguments(2)
    if exponent in (-1, 0, 0.5, 1, 2):  # `powf` has a short cut for these.
        return {"elements": call.out.numel}
    return {"general": call.out.numel}


def gelu(call: KernelCall) -> Work:
    _source, approximation = call.first_arguments(2)
    if approximation == "tanh":
        return {"by_tanh": call.out.numel}
    return {"elements": call.out.numel}


def fill(call: KernelCall) -> Work:
    return {"elements": call.out.numel}


def _blocks(count: int, copied: Value) -> Work:
    """The work of copying a whole tensor in ``count`` calls of ``memcpy``."""
    return {"blocks": count, "bytes": copied.nbytes}


def whole_copy(call: KernelCall) -> Work:
    """One ``memcpy``, unless the copy converts or broadcasts."""
    tensors = call.tensors
    target = tensors[-1]
    source = tensors[-2] if len(tensors) > 1 else target
    converts = source.dtype != target.dtype or source.dim_order != target.dim_order
    if "clone" in call.name and converts:
        return _strided(call.out)
    if call.name in ("copy_", "copy.out") and _broadcasts(tensors):
        return _strided(call.out)
    return {"bytes": call.out.nbytes}


def cast(call: KernelCall) -> Work:
    return _strided(call.out)


def slices(call: KernelCall) -> Work:
    """One ``memcpy`` for every position up to and along the axis."""
    _source, axis = call.first_arguments(2)
    rows = _rows_before(call.out, axis)
    return _blocks(rows * _length_of(call.out, axis), call.out) | {"rows": rows}


def slice_scatter(call: KernelCall) -> Work:
    _source, inserted = call.first_arguments(2)
    return {"bytes": call.out.nbytes, "elements": inserted.numel}


def select(call: KernelCall) -> Work:
    source, axis = call.first_arguments(2)
    return _blocks(_rows_before(source, axis), call.out)


def join(call: KernelCall) -> Work:
    parts, axis = call.first_arguments(2)
    rows = _rows_before(call.out, axis)
    return _blocks(rows * len(parts), call.out) | {"parts": len(parts)}


def split(call: KernelCall) -> Work:
    if call.name.startswith("unbind"):
        source, axis = call.first_arguments(2)
    else:
        source, _sizes, axis = call.first_arguments(3)
    parts = len(call.tensors) - 1
    return _blocks(_rows_before(source, axis) * parts, source) | {"parts": parts}


def index(call: KernelCall) -> Work:
    """One list of integers copies whole rows; anything else goes by element."""
    source, by_axis = call.first_arguments(2)
    given = [(axis, each) for axis, each in enumerate(by_axis) if each is not None]
    axis, indices = given[0]
    if len(given) > 1 or indices.length != 1 or indices.dtype == "bool":
        return coordinates(call)
    rows = _rows_before(source, axis) * indices.numel
    return _blocks(rows, call.out) | {"indices": indices.numel}


def index_put(call: KernelCall) -> Work:
    _source, _indices, written = call.first_arguments(3)
    axes = written.numel * call.out.length
    return {"bytes": call.out.nbytes, "elements": written.numel, "axes": axes}


def embedding(call: KernelCall) -> Work:
    _table, indices = call.first_arguments(2)
    return _blocks(indices.numel, call.out)


def repeat(call: KernelCall) -> Work:
    source, out = call.source, call.out
    row_length = max(_length_of(source, -1), 1)
    # Further leading axes are copied whole, which costs next to nothing.
    rows = prod(out.shape[-max(source.length, 1) :]) // row_length
    work = {"axes": rows * source.length, "rows": source.numel // row_length}
    return _blocks(rows, out) | work


def pad(call: KernelCall) -> Work:
    source, out = call.source, call.out
    padded = [axis for axis, size in enumerate(source.shape) if size != out.shape[axis]]
    last = max(padded, default=0)  # Everything from this axis on is one block.
    return _blocks(_rows_before(source, last), source) | {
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
    source, axes = call.first_arguments(2)
    if not isinstance(axes, list):
        axes = [axes]
    outputs = call.out.numel
    last_only = axes in ([-1], [source.length - 1])
    if last_only and call.name in _QUICK_ON_THE_LAST_AXIS:
        return {"contiguous": source.numel, "rows": outputs}
    work = {"planned": 1, "outputs": outputs, "axes": outputs * source.length}
    if len(axes) > 1:
        return work | {"masked": source.numel, "masked_outputs": outputs}
    return work | {"elements": source.numel}


def along_axis(call: KernelCall) -> Work:
    if call.name == "topk.values":
        source, _k, axis = call.first_arguments(3)
    else:
        source, axis = call.first_arguments(2)
    rows = source.numel // (_length_of(source, axis) or 1)
    return {"elements": source.numel, "rows": rows}


def cumsum(call: KernelCall) -> Work:
    source, axis = call.first_arguments(2)
    steps = _rows_before(source, axis) * _length_of(source, axis)
    return {"elements": source.numel, "steps": steps}


def layer_norm(call: KernelCall) -> Work:
    source, normalized_shape = call.first_arguments(2)
    rows = _rows_before(source, axis=-len(normalized_shape))
    return {"elements": source.numel, "rows": rows}


def channel_norm(call: KernelCall) -> Work:
    """One row for each channel of each sample in the batch."""
    return {"elements": call.source.numel, "rows": _rows_before(call.source, axis=2)}


def product(call: KernelCall) -> Work:
    out = call.out
    return {"outputs": out.numel, "products": out.numel * call.source.shape[-1]}


def addmm(call: KernelCall) -> Work:
    bias, left = call.first_arguments(2)
    out = call.out
    products = out.numel * left.shape[-1]
    if bias.shape == out.shape:  # Then it is added in the product's own loop.
        return {"fused_outputs": out.numel, "fused_products": products}
    work = {"second_passes": 1, "outputs": out.numel, "products": products}
    if _broadcasts([bias, out]):
        work |= _strided(out)
    return work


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
#: For each measured kernel, the function that counts its loops.
FAMILY = {name: work for work, names in _FAMILIES.items() for name in names.split()}
