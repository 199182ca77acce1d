"""The memory that ExecuTorch takes to load a method, replayed from the file.

The runtime's allocators are bump pointers, so the same requests in the same order
give the same total. The order is that of ``Method::init``.
"""

from dataclasses import dataclass

from optrail._base import versions
from optrail._base.quantities import ceiling
from optrail._pte.calls import KernelCall
from optrail._pte.dataflow import access
from optrail._pte.program import Method, Value

_HIGHEST_RANK = 16
#: An element and its 64-bit index, which `topk` sorts together.
_TOPK_ENTRY = 16


@dataclass(frozen=True)
class Layout:
    """The sizes of the runtime's C++ types on one processor."""

    pointer: int
    tensor_impl: int
    optional_tensor: int
    value: int = 16

    @property
    def span(self) -> int:
        return 2 * self.pointer

    @property
    def boxed_list(self) -> int:
        return 3 * self.pointer

    @property
    def chain(self) -> int:
        return 4 * self.pointer

    @property
    def tensor_meta(self) -> int:
        return 3 * self.pointer

    @property
    def named_data(self) -> int:
        # From 1.6 a buffer's size has 64 bits on every processor.
        is_wide = self.pointer == 8 or versions.at_least("executorch", (1, 6))
        return 48 if is_wide else 40

    @property
    def kernel(self) -> int:
        return 3 * self.pointer


#: On a Cortex-M4, and on an x86-64 PC.
LAYOUT_32_BIT = Layout(pointer=4, tensor_impl=32, optional_tensor=8)
LAYOUT_64_BIT = Layout(pointer=8, tensor_impl=64, optional_tensor=16)


class _Allocator:
    """Counts the bytes that one of the runtime's allocators hands out."""

    def __init__(self, layout: Layout) -> None:
        self.used = 0
        self._default_alignment = layout.pointer

    def take(self, size: int, alignment: int | None = None) -> None:
        """Align the pointer, even for a size of 0, and move it on by ``size``."""
        alignment = alignment or self._default_alignment
        self.used = ceiling(self.used, alignment) * alignment + size


def method_allocator_bytes(method: Method, layout: Layout) -> int:
    """What loading a method takes from the method allocator."""
    values, pool = method.body.values, _Allocator(layout)
    pool.take(layout.value * len(values), alignment=8)
    pool.take(len(method.body.inputs), alignment=1)  # Whether each input is set.
    external = [value for value in values if value.external and not value.arena]
    if external:
        pool.take(layout.named_data * len(external), alignment=8)
    for value in values:
        _take_value(pool, value, layout)
    # The delegate array; what a delegate takes is not in the file.
    pool.take(0, alignment=8)
    pool.take(layout.chain * len(method.body.chains))
    for chain in method.body.chains:
        # For each instruction, its kernel and its list of arguments.
        pool.take((layout.pointer + layout.span) * len(chain))
        for instruction in chain:
            if instruction.target:
                pool.take(layout.pointer * len(instruction.arguments))
    return pool.used


def _take_value(pool: _Allocator, value: Value, layout: Layout) -> None:
    kind, length = value.kind, value.length
    if kind == "Tensor":
        if value.dynamic:
            pool.take(4 * length, alignment=4)  # Sizes.
            pool.take(length, alignment=1)  # Dim order.
        pool.take(4 * length, alignment=4)  # Strides.
        pool.take(layout.tensor_impl)
    elif kind == "IntList":
        pool.take(layout.pointer * length)
        pool.take(8 * length, alignment=8)
        pool.take(layout.boxed_list)
    elif kind in ("TensorList", "OptionalTensorList"):
        item = layout.pointer if kind == "TensorList" else layout.optional_tensor
        pool.take((layout.pointer + item) * length + layout.boxed_list)
    elif kind in ("String", "BoolList", "DoubleList"):
        pool.take(layout.span)


def temp_bytes(method: Method, layout: Layout) -> int:
    """The temporary memory of a method: the most that loading or one kernel takes."""
    queues = (
        _topk_bytes(KernelCall(method, instruction))
        for instruction in method.body.instructions
        if instruction.target == "aten::topk.values"
    )
    return max([_lookup_bytes(method, layout), *queues])


def _topk_bytes(call: KernelCall) -> int:
    """The queue in which `topk` sorts one row along its axis."""
    source, _k, axis = call.first_arguments(3)
    shape = source.shape or (1,)
    is_known = isinstance(axis, int) and -len(shape) <= axis < len(shape)
    row_length = shape[axis] if is_known else max(shape)
    return _TOPK_ENTRY * int(row_length)


def _lookup_bytes(method: Method, layout: Layout) -> int:
    """The most that looking up one kernel takes while a method loads.

    That is a record for each argument, and a byte for each dimension of a tensor.
    """
    values = method.body.values
    if versions.at_least("executorch", (1, 5)):
        # These ignore a pool that could not hold the highest rank for every argument,
        # and take from the method allocator instead.
        ranks = [_HIGHEST_RANK] * len(values)
    else:
        ranks = [value.length if value.kind == "Tensor" else 0 for value in values]
    most = 0
    for call in method.body.instructions:
        if call.kind == "kernel":
            needed = sum(layout.tensor_meta + ranks[index] for index in call.arguments)
            most = max(most, needed)
    return most


def unplanned_bytes(method: Method) -> int:
    """The inputs, outputs and state that have no place in an arena or in flash."""
    used = {*method.body.inputs, *method.body.outputs}
    views: set[int] = set()  # These point at another tensor's data.
    written_in_place: set[int] = set()
    for call in method.body.instructions:
        uses = access(call, method)
        used.update(uses.reads, uses.writes)
        if call.kind == "move" or "::et_view" in call.target:
            views.update(uses.writes)
        elif uses.in_place:
            written_in_place.update(uses.writes)
    total = 0
    for index in used - views:
        value = method.body.values[index]
        is_stored = value.data_index or value.external
        stays_in_flash = is_stored and index not in written_in_place
        if value.kind == "Tensor" and not value.arena and not stays_in_flash:
            total += value.nbytes
    return total
