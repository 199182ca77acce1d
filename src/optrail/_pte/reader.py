"""A .pte file to records, without torch and without reading its weights."""

import mmap
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from optrail._base import file_kinds, opnames
from optrail._base.errors import InputError
from optrail._pte import schema
from optrail._pte.flatbuffer import Damaged, FlatBuffer
from optrail._pte.program import (
    DTYPES,
    Instruction,
    Method,
    MethodBody,
    Pte,
    Storage,
    Value,
)

PteSource = bytes | bytearray | str | os.PathLike[str]

_IDENTIFIER = b"ET12"
#: For each kind of scalar, its `struct` code and its Python type.
_SCALARS = {"Int": ("q", int), "Bool": ("?", bool), "Double": ("d", float)}
#: For each kind of list of scalars, the `struct` code of an item.
_LISTS = {"IntList": "q", "DoubleList": "d", "BoolList": "?"}
_TENSOR_LISTS = ("TensorList", "OptionalTensorList")
#: Given a value and its table in the file, the value with its weights.
_Loader = Callable[[Value, int], Value]


def read_pte(source: PteSource) -> Pte:
    """Read a ``.pte`` from its path or its bytes. This runs no code from the file.

    It may be inside a bundled ``.bpte``, or be an array in a C source or header.
    """
    return _read_source(source, with_weights=False)


def load_pte(source: PteSource) -> Pte:
    """As `read_pte`, with the file's bytes and each tensor's part of them."""
    return _read_source(source, with_weights=True)


def _read_source(source: PteSource, with_weights: bool) -> Pte:
    if isinstance(source, bytes | bytearray):
        return _read_bytes(bytes(source), "the .pte", with_weights)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"expected a path or the bytes of a .pte, not a {type(source).__name__}"
        )
    path = Path(source)
    kind = file_kinds.classify(path)
    if kind != "pte":
        raise InputError(f"{path} is a .{kind} file, not a .pte")
    if path.suffix.lower() in file_kinds.C_SUFFIXES:
        from optrail._pte import wrapped

        return _read_bytes(
            wrapped.from_c_array(path), f"the array in {path}", with_weights
        )
    if with_weights:
        return _read_bytes(path.read_bytes(), str(path), with_weights)
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return _read_bytes(data, str(path), with_weights)


def _read_bytes(data: bytes | mmap.mmap, label: str, with_weights: bool) -> Pte:
    """Read a program, or a bundle with one. ``label`` names the file in messages."""
    if len(data) < 8:
        raise InputError(f"{label} is truncated: it has only {len(data)} bytes")
    if data[4:6] == b"BP" and data[6:8].isdigit():
        from optrail._pte import wrapped

        data = wrapped.from_bundle(data, label)
    found = data[4:8]
    if found != _IDENTIFIER:
        if found[:2] == b"ET" and found[2:].isdigit():
            raise InputError(f"{label} has format {found.decode()}; optrail reads ET12")
        raise InputError(f"{label} is not an ExecuTorch program: no ET12 marker")
    try:
        return _program(data, label, with_weights)
    except Damaged as error:
        raise InputError(f"{label} is truncated or damaged: {error}") from None


def _program(data: bytes | mmap.mmap, label: str, with_weights: bool) -> Pte:
    def require_length(size: int, what: str) -> None:
        if size > len(data):
            raise InputError(
                f"{label} is truncated: its {what} at byte {size:,}, "
                f"but it has {len(data):,}"
            )

    program_size, segment_base = len(data), 0
    has_extended_header = data[8:12] == b"eh00"
    if has_extended_header:
        require_length(32, "header ends")
        program_size, segment_base = struct.unpack_from("<QQ", data, 16)
        require_length(program_size, "program ends")
    buffer = FlatBuffer(data, program_size)
    root = buffer.follow(0)

    weight_bytes = 0
    for segment in buffer.tables(root, schema.Program.SEGMENTS):
        offset = buffer.number(segment, schema.DataSegment.OFFSET, "Q")
        size = buffer.number(segment, schema.DataSegment.SIZE, "Q")
        if size:
            require_length(segment_base + offset + size, "weights end")
        weight_bytes += size
    inline_constants = buffer.tables(root, schema.Program.CONSTANT_BUFFER)
    delegate_data = buffer.tables(root, schema.Program.BACKEND_DELEGATE_DATA)
    for blob in inline_constants + delegate_data:
        _, size = buffer.extent(blob, schema.Buffer.STORAGE, item_size=1)
        weight_bytes += size
    if weight_bytes > len(data):
        raise Damaged("its weights are larger than the file")
    segment_constants = _count_segment_constants(buffer, root)

    load = None
    if with_weights:
        load = _weight_loader(buffer, root, memoryview(data), segment_base)
    plans = buffer.tables(root, schema.Program.EXECUTION_PLAN)
    methods = tuple(_method(buffer, plan, load) for plan in plans)
    if not methods:
        raise Damaged("it has no method")
    for method in methods:
        _require_constants(method, max(len(inline_constants), segment_constants))
    storage = Storage(
        data=bytes(data) if with_weights else b"",
        # The runtime reads inline constants whenever the segment lists none.
        inline_constants=bool(inline_constants) and segment_constants == 0,
    )
    return Pte(len(data), weight_bytes, methods, storage)


def _count_segment_constants(buffer: FlatBuffer, root: int) -> int:
    table = buffer.table(root, schema.Program.CONSTANT_SEGMENT)
    if not table:
        return 0
    _, count = buffer.extent(table, schema.SubsegmentOffsets.OFFSETS, item_size=8)
    return count


def _require_constants(method: Method, count: int) -> None:
    """Raise `Damaged` if a method refers to a constant that the file lacks."""
    indices = (
        value.data_index
        for value in method.body.values
        if value.data_index and not value.arena and not value.external
    )
    _require_indices(indices, count, "weight")


def _weight_loader(
    buffer: FlatBuffer, root: int, data: memoryview, segment_base: int
) -> _Loader:
    """A function that gives a tensor its bytes from the file."""
    segment_starts = [
        segment_base + buffer.number(segment, schema.DataSegment.OFFSET, "Q")
        for segment in buffer.tables(root, schema.Program.SEGMENTS)
    ]

    def tensor_starts(table: int) -> list[int]:
        """Where in the file each tensor of one segment starts."""
        if not table:
            return []
        offsets = buffer.numbers(table, schema.SubsegmentOffsets.OFFSETS, "Q")
        if len(offsets) < 2:  # The first entry is reserved.
            return []
        index = buffer.number(table, schema.SubsegmentOffsets.SEGMENT_INDEX, "I")
        _require_indices([index], len(segment_starts), "segment")
        return [segment_starts[index] + offset for offset in offsets]

    inline_starts = []
    for blob in buffer.tables(root, schema.Program.CONSTANT_BUFFER):
        start, _ = buffer.extent(blob, schema.Buffer.STORAGE, item_size=1)
        inline_starts.append(start)
    constant_segment = buffer.table(root, schema.Program.CONSTANT_SEGMENT)
    constant_starts = tensor_starts(constant_segment) or inline_starts
    state_segments = buffer.tables(root, schema.Program.MUTABLE_DATA_SEGMENTS)
    state_starts = {
        index: tensor_starts(table) for index, table in enumerate(state_segments)
    }

    def load(value: Value, table: int) -> Value:
        starts = constant_starts
        if value.arena:  # State, whose first value is copied into the arena.
            extra = buffer.table(table, schema.Tensor.EXTRA_TENSOR_INFO)
            slot = schema.ExtraTensorInfo.MUTABLE_DATA_SEGMENTS_IDX
            segment = buffer.number(extra, slot, "Q") if extra else 0
            starts = state_starts.get(segment, [])
        _require_indices([value.data_index], len(starts), "weight")
        start = starts[value.data_index]
        content = data[start : start + value.nbytes]
        if len(content) < value.nbytes:
            raise Damaged("a weight ends outside the file")
        return value._replace(content=content)

    return load


def _require_indices(indices: Iterable[int], count: int, what: str) -> None:
    """Raise `Damaged` unless each index is that of one of ``count`` items."""
    for index in set(indices):
        if not 0 <= index < count:
            raise Damaged(f"it refers to {what} {index} of {count}")


def _method(buffer: FlatBuffer, plan: int, load: _Loader | None) -> Method:
    slots = schema.ExecutionPlan
    if signature := buffer.table(plan, slots.CONTAINER_META_TYPE):
        # Read only to find damage.
        buffer.text(signature, schema.ContainerMetadata.ENCODED_INP_STR)
        buffer.text(signature, schema.ContainerMetadata.ENCODED_OUT_STR)
    values = tuple(
        _value(buffer, entry, load) for entry in buffer.tables(plan, slots.VALUES)
    )
    operators = tuple(
        _operator(buffer, entry) for entry in buffer.tables(plan, slots.OPERATORS)
    )
    delegates = tuple(
        buffer.text(entry, schema.BackendDelegate.ID)
        for entry in buffer.tables(plan, slots.DELEGATES)
    )
    chains = tuple(
        _chain(buffer, chain, operators, delegates)
        for chain in buffer.tables(plan, slots.CHAINS)
    )
    inputs = buffer.numbers(plan, slots.INPUTS, "i")
    outputs = buffer.numbers(plan, slots.OUTPUTS, "i")
    # The first entry is reserved.
    arenas = buffer.numbers(plan, slots.NON_CONST_BUFFER_SIZES, "q")[1:]
    if not chains or not all(map(opnames.is_operator, operators)):
        raise Damaged("a method has no instruction list, or an operator no name")
    if any(size < 0 for size in arenas):
        raise Damaged("an arena has a negative size")
    used = [*inputs, *outputs, *_referred_to(chains, values)]
    _require_indices(used, len(values), "value")
    body = MethodBody(values, inputs, outputs, chains)
    return Method(buffer.text(plan, slots.NAME), operators, arenas, delegates, body)


def _referred_to(
    chains: Sequence[Sequence[Instruction]], values: Sequence[Value]
) -> list[int]:
    """The index of each value that an instruction or a list refers to."""
    indices: list[int] = []
    for chain in chains:
        for instruction in chain:
            indices += instruction.arguments
    for value in values:
        indices += value.content if value.kind == "IntList" else value.members
    return indices


def _operator(buffer: FlatBuffer, entry: int) -> str:
    name = buffer.text(entry, schema.Operator.NAME)
    return opnames.join(name, buffer.text(entry, schema.Operator.OVERLOAD))


def _value(buffer: FlatBuffer, entry: int, load: _Loader | None) -> Value:
    kind = schema.VALUE_KINDS.get(buffer.number(entry, schema.UNION_TYPE, "B"))
    table = buffer.table(entry, schema.UNION_TABLE)
    if kind == "Null":
        return Value(kind)
    if kind is None or not table:
        raise Damaged("a value has no known type")
    if kind == "Tensor":
        value = _tensor(buffer, table)
        is_stored = value.data_index and not value.external
        return load(value, table) if load and is_stored else value
    if kind in _SCALARS:
        code, python_type = _SCALARS[kind]
        number = buffer.number(table, schema.ONLY_FIELD, code)
        return Value(kind, content=python_type(number))
    if kind == "String":
        return Value(kind, content=buffer.text(table, schema.ONLY_FIELD))
    if kind in _TENSOR_LISTS:
        items = buffer.numbers(table, schema.ONLY_FIELD, "i")
        members = tuple(index for index in items if index != -1)  # -1 is None.
        return Value(kind, len(items), members=members, content=items)
    items = buffer.numbers(table, schema.ONLY_FIELD, _LISTS[kind])
    return Value(kind, len(items), content=items)


def _tensor(buffer: FlatBuffer, table: int) -> Value:
    slots = schema.Tensor
    shape = buffer.numbers(table, slots.SIZES, "i")
    dim_order = buffer.numbers(table, slots.DIM_ORDER, "B")
    if len(shape) != len(dim_order) or min(shape, default=0) < 0:
        raise Damaged("a tensor has an impossible shape")
    scalar_type = buffer.number(table, slots.SCALAR_TYPE, "b")
    dtype, _ = DTYPES.get(scalar_type) or (f"type {scalar_type}", None)
    dynamism = buffer.number(table, slots.SHAPE_DYNAMISM, "b")
    arena, offset = _place(buffer, buffer.table(table, slots.ALLOCATION_INFO))
    external = False
    if extra := buffer.table(table, slots.EXTRA_TENSOR_INFO):
        location = buffer.number(extra, schema.ExtraTensorInfo.LOCATION, "b")
        external = location == schema.EXTERNAL_LOCATION
    return Value(
        "Tensor",
        len(shape),
        shape,
        dynamic=dynamism != schema.STATIC_SHAPE,
        data_index=buffer.number(table, slots.DATA_BUFFER_IDX, "I"),
        arena=arena,
        external=external,
        dtype=dtype,
        offset=offset,
        dim_order=dim_order,
        unbounded=dynamism == schema.UNBOUNDED_SHAPE,
    )


def _place(buffer: FlatBuffer, allocation: int) -> tuple[int, int]:
    """A tensor's arena and its offset there; both 0 if it is not planned."""
    if not allocation:
        return 0, 0
    slots = schema.AllocationDetails
    arena = buffer.number(allocation, slots.MEMORY_ID, "I")
    low = buffer.number(allocation, slots.MEMORY_OFFSET_LOW, "I")
    high = buffer.number(allocation, slots.MEMORY_OFFSET_HIGH, "I")
    return arena, (high << 32) | low


def _chain(
    buffer: FlatBuffer,
    chain: int,
    operators: tuple[str, ...],
    backends: tuple[str, ...],
) -> tuple[Instruction, ...]:
    entries = buffer.tables(chain, schema.Chain.INSTRUCTIONS)
    return tuple(_instruction(buffer, entry, operators, backends) for entry in entries)


def _instruction(
    buffer: FlatBuffer,
    entry: int,
    operators: tuple[str, ...],
    backends: tuple[str, ...],
) -> Instruction:
    kind = schema.INSTRUCTION_KINDS.get(buffer.number(entry, schema.UNION_TYPE, "B"))
    call = buffer.table(entry, schema.UNION_TABLE)
    if kind is None or not call:
        raise Damaged("an instruction has no known type")
    if kind == "move":
        source = buffer.number(call, schema.MoveCall.MOVE_FROM, "i")
        target = buffer.number(call, schema.MoveCall.MOVE_TO, "i")
        return Instruction(kind, arguments=(source, target))
    if kind == "jump":
        slots = schema.JumpFalseCall
        condition = buffer.number(call, slots.COND_VALUE_INDEX, "i")
        destination = buffer.number(call, slots.DESTINATION_INSTRUCTION, "i")
        return Instruction(kind, arguments=(condition,), destination=destination)
    if kind == "free":
        freed = buffer.number(call, schema.ONLY_FIELD, "i")
        return Instruction(kind, arguments=(freed,))
    targets = operators if kind == "kernel" else backends
    index = buffer.number(call, schema.KernelCall.OP_INDEX, "i")
    _require_indices([index], len(targets), kind)
    arguments = buffer.numbers(call, schema.KernelCall.ARGS, "i")
    return Instruction(kind, targets[index], arguments)
