"""The memory that ExecuTorch takes to load a method, replayed from the file.

The runtime's allocators are bump pointers, so the same requests in the same order
give the same total. The order is that of ``Method::init``.
"""

from dataclasses import dataclass

from optrail._base import versions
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


CORTEX_M4 = Layout(pointer=4, tensor_impl=32, optional_tensor=8)
X86_64 = Layout(pointer=8, tensor_impl=64, optional_tensor=16)


class _Allocator:
    def __init__(self, layout: Layout) -> None:
        self.used = 0
        self._default_alignment = layout.pointer

    def take(self, size: int, alignment: int = 0) -> None:
        """A request for nothing still aligns the pointer."""
        self.used += -self.used % (alignment or self._default_alignment) + size


def method_allocator_bytes(method: Method, layout: Layout) -> int:
    pool = _Allocator(layout)
    pool.take(layout.value * len(method._values), 8)
    pool.take(len(method._inputs), 1)
    if external := sum(value.external and not value.arena for value in method._values):
        pool.take(layout.named_data * external, 8)
    for value in method._values:
        _take_value(pool, value, layout)
    pool.take(0, 8)  # The delegate array; what a delegate takes is not in the file.
    pool.take(layout.chain * len(method._chains))
    for chain in method._chains:
        pool.take((layout.pointer + layout.span) * len(chain))
        for instruction in chain:
            if instruction.target:
                pool.take(layout.pointer * len(instruction.arguments))
    return pool.used


def _take_value(pool: _Allocator, value: Value, layout: Layout) -> None:
    kind, length = value.kind, value.length
    if kind == "Tensor":
        if value.dynamic:
            pool.take(4 * length, 4)  # Sizes.
            pool.take(length, 1)  # Dim order.
        pool.take(4 * length, 4)  # Strides.
        pool.take(layout.tensor_impl)
    elif kind == "IntList":
        pool.take(layout.pointer * length)
        pool.take(8 * length, 8)
        pool.take(layout.boxed_list)
    elif kind in ("TensorList", "OptionalTensorList"):
        item = layout.pointer if kind == "TensorList" else layout.optional_tensor
        pool.take((layout.pointer + item) * length + layout.boxed_list)
    elif kind in ("String", "BoolList", "DoubleList"):
        pool.take(layout.span)


def temp_bytes(method: Method, layout: Layout) -> int:
    """The most that loading or any one kernel takes: each starts with an empty pool."""
    queues = (
        _topk_bytes(KernelCall(method, instruction))
        for instruction in method._instructions
        if instruction.target == "aten::topk.values"
    )
    return max([_lookup_bytes(method, layout), *queues])


def _topk_bytes(call: KernelCall) -> int:
    shape, axis = call[0].shape or (1,), call[2]
    known = isinstance(axis, int) and -len(shape) <= axis < len(shape)
    return _TOPK_ENTRY * int(shape[axis] if known else max(shape))


def _lookup_bytes(method: Method, layout: Layout) -> int:
    """Looking a kernel up takes a record an argument and a byte a tensor dimension."""
    if versions.at_least("executorch", (1, 5)):
        # These ignore a pool that could not hold the highest rank for every argument,
        # and take from the method allocator instead.
        ranks = [_HIGHEST_RANK] * len(method._values)
    else:
        ranks = [v.length if v.kind == "Tensor" else 0 for v in method._values]
    return max(
        (
            sum(layout.tensor_meta + ranks[index] for index in instruction.arguments)
            for instruction in method._instructions
            if instruction.kind == "kernel"
        ),
        default=0,
    )


def unplanned_bytes(method: Method) -> int:
    """The inputs, outputs and state that have no place in an arena or in flash."""
    values, used = method._values, {*method._inputs, *method._outputs}
    borrowing, written = set[int](), set[int]()
    for call in method._instructions:
        _, reads, writes, in_place = access(call, method)
        used.update(reads, writes)
        if call.kind == "move" or "::et_view" in call.target:
            borrowing.update(writes)  # It points at another tensor's data.
        elif in_place:
            written.update(writes)
    return sum(
        value.nbytes
        for index in used - borrowing
        if (value := values[index]).kind == "Tensor" and not value.arena
        if index in written or not (value.data_index or value.external)
    )
