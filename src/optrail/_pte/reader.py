"""A .pte file to records, without torch and without reading its weights.

Slot numbers follow ExecuTorch's program.fbs, which only ever gains fields while its
identifier is ET12. tests/_pte/test_pte.py holds them against the installed schema.
"""

import mmap
import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

from optrail._base import file_kinds, opnames
from optrail._base.errors import InputError
from optrail._pte.flatbuffer import Damaged, FlatBuffer
from optrail._pte.program import DTYPES, Instruction, Method, Pte, Value

PteSource = bytes | bytearray | str | os.PathLike[str]

_IDENTIFIER = b"ET12"
_SCALARS = {"Int": ("q", int), "Bool": ("?", bool), "Double": ("d", float)}
_LISTS = {"IntList": "q", "DoubleList": "d", "BoolList": "?"}
_TENSOR_LISTS = ("TensorList", "OptionalTensorList")
#: By their number in the schema, which counts from 1.
_VALUE_KINDS = ("Null", *_SCALARS, "Tensor", "String", *_LISTS, *_TENSOR_LISTS)
#: Given a value and its table in the file, the value with its weights.
_Loader = Callable[[Value, int], Value]


def read_pte(source: PteSource) -> Pte:
    """Read a ``.pte`` from its path or its bytes. This runs no code from the file.

    It may be inside a bundled ``.bpte``, or be an array in a C source or header.
    """
    return _open(source, whole=False)


def load_pte(source: PteSource) -> Pte:
    """As `read_pte`, with the file's bytes and each tensor's part of them."""
    return _open(source, whole=True)


def _open(source: PteSource, whole: bool) -> Pte:
    if isinstance(source, bytes | bytearray):
        return _read(bytes(source), "the .pte", whole)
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

        return _read(wrapped.from_c_array(path), f"the array in {path}", whole)
    if whole:
        return _read(path.read_bytes(), str(path), whole)
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return _read(data, str(path), whole)


def _read(data: bytes | mmap.mmap, label: str, whole: bool) -> Pte:
    if len(data) < 8:
        raise InputError(f"{label} is truncated: it has only {len(data)} bytes")
    if data[4:6] == b"BP" and data[6:8].isdigit():
        from optrail._pte import wrapped

        data = wrapped.from_bundle(data, label)
    if data[4:8] != _IDENTIFIER:
        found = data[4:8]
        if found[:2] == b"ET" and found[2:].isdigit():
            raise InputError(f"{label} has format {found.decode()}; optrail reads ET12")
        raise InputError(f"{label} is not an ExecuTorch program: no ET12 marker")
    try:
        return _program(data, label, whole)
    except Damaged as error:
        raise InputError(f"{label} is truncated or damaged: {error}") from None


def _program(data: bytes | mmap.mmap, label: str, whole: bool) -> Pte:
    def require(size: int, what: str) -> None:
        if size > len(data):
            raise InputError(
                f"{label} is truncated: its {what} at byte {size:,}, "
                f"but it has {len(data):,}"
            )

    program_size, segment_base = len(data), 0
    if data[8:12] == b"eh00":
        require(32, "header ends")
        program_size, segment_base = struct.unpack_from("<QQ", data, 16)
        require(program_size, "program ends")
    buffer = FlatBuffer(data, program_size)
    root = buffer.follow(0)

    weight_bytes = 0
    for segment in buffer.tables(root, 4):
        offset, size = buffer.number(segment, 0, "Q"), buffer.number(segment, 1, "Q")
        if size:
            require(segment_base + offset + size, "weights end")
        weight_bytes += size
    inline_constants = buffer.tables(root, 2)
    for blob in inline_constants + buffer.tables(root, 3):
        weight_bytes += buffer.extent(blob, 0, 1)[1]
    if weight_bytes > len(data):
        raise Damaged("its weights are larger than the file")
    constants = buffer.table(root, 5)
    in_segment = buffer.extent(constants, 1, 8)[1] if constants else 0
    constant_count = max(len(inline_constants), in_segment)

    load = _loader(buffer, root, memoryview(data), segment_base) if whole else None
    methods = tuple(_method(buffer, plan, load) for plan in buffer.tables(root, 1))
    if not methods:
        raise Damaged("it has no method")
    for method in methods:
        indices = (v.data_index for v in method._values if not (v.arena or v.external))
        _require_indices(filter(None, indices), constant_count, "weight")
    # The runtime takes the old way wherever the table of constants is empty.
    inline = len(inline_constants) > 0 and not in_segment
    return Pte(len(data), weight_bytes, methods, inline, bytes(data) if whole else b"")


def _loader(buffer: FlatBuffer, root: int, data: memoryview, base: int) -> _Loader:
    segments = [base + buffer.number(each, 0, "Q") for each in buffer.tables(root, 4)]

    def starts_in(table: int) -> list[int]:
        """Where in the file each tensor of one segment starts."""
        offsets = buffer.numbers(table, 1, "Q") if table else ()
        if len(offsets) < 2:  # The first entry is reserved.
            return []
        index = buffer.number(table, 0, "I")
        _require_indices([index], len(segments), "segment")
        return [segments[index] + offset for offset in offsets]

    inline = [buffer.extent(blob, 0, 1)[0] for blob in buffer.tables(root, 2)]
    constants = starts_in(buffer.table(root, 5)) or inline
    initial = dict(enumerate(map(starts_in, buffer.tables(root, 6))))

    def load(value: Value, table: int) -> Value:
        starts = constants
        if value.arena:  # State, whose first value is copied into the arena.
            extra = buffer.table(table, 9)
            starts = initial.get(buffer.number(extra, 0, "Q") if extra else 0, [])
        _require_indices([value.data_index], len(starts), "weight")
        content = data[starts[value.data_index] :][: value.nbytes]
        if len(content) < value.nbytes:
            raise Damaged("a weight ends outside the file")
        return value._replace(content=content)

    return load


def _require_indices(indices: Iterable[int], count: int, what: str) -> None:
    for index in set(indices):
        if not 0 <= index < count:
            raise Damaged(f"it refers to {what} {index} of {count}")


def _method(buffer: FlatBuffer, plan: int, load: _Loader | None) -> Method:
    if signature := buffer.table(plan, 1):
        buffer.text(signature, 0), buffer.text(signature, 1)  # Only to check them.
    values = tuple(_value(buffer, entry, load) for entry in buffer.tables(plan, 2))
    operators = tuple(
        opnames.join(buffer.text(operator, 0), buffer.text(operator, 1))
        for operator in buffer.tables(plan, 6)
    )
    delegates = tuple(buffer.text(delegate, 0) for delegate in buffer.tables(plan, 7))
    chains = tuple(
        tuple(
            _instruction(buffer, instruction, operators, delegates)
            for instruction in buffer.tables(chain, 2)
        )
        for chain in buffer.tables(plan, 5)
    )
    inputs, outputs = buffer.numbers(plan, 3, "i"), buffer.numbers(plan, 4, "i")
    arenas = buffer.numbers(plan, 8, "q")[1:]  # The first entry is reserved.
    if not chains or not all(map(opnames.is_operator, operators)):
        raise Damaged("a method has no instruction list, or an operator no name")
    if any(size < 0 for size in arenas):
        raise Damaged("an arena has a negative size")
    used = [index for chain in chains for call in chain for index in call.arguments]
    used += [index for value in values for index in value.members]
    used += [i for v in values if v.kind == "IntList" for i in v.content]
    _require_indices((*inputs, *outputs, *used), len(values), "value")
    name = buffer.text(plan, 0)
    return Method(name, operators, arenas, delegates, values, inputs, outputs, chains)


def _value(buffer: FlatBuffer, entry: int, load: _Loader | None) -> Value:
    code, table = buffer.number(entry, 0, "B"), buffer.table(entry, 1)
    if not 1 <= code <= len(_VALUE_KINDS) or not (table or code == 1):
        raise Damaged("a value has no known type")
    kind = _VALUE_KINDS[code - 1]
    if kind == "Tensor":
        value = _tensor(buffer, table)
        is_stored = value.data_index and not value.external
        return load(value, table) if load and is_stored else value
    if kind in _SCALARS:
        stored_as, convert = _SCALARS[kind]
        return Value(kind, content=convert(buffer.number(table, 0, stored_as)))
    if kind == "Null":
        return Value(kind)
    if kind == "String":
        return Value(kind, content=buffer.text(table, 0))
    items = buffer.numbers(table, 0, _LISTS.get(kind, "i"))
    members = tuple(i for i in items if i != -1) if kind in _TENSOR_LISTS else ()
    return Value(kind, len(items), members=members, content=items)


def _tensor(buffer: FlatBuffer, table: int) -> Value:
    shape, dim_order = buffer.numbers(table, 2, "i"), buffer.numbers(table, 3, "B")
    if len(shape) != len(dim_order) or min(shape, default=0) < 0:
        raise Damaged("a tensor has an impossible shape")
    code, dynamism = buffer.number(table, 0, "b"), buffer.number(table, 8, "b")
    place, extra = buffer.table(table, 6), buffer.table(table, 9)
    arena, low, high = (buffer.number(place, n, "I") if place else 0 for n in range(3))
    return Value(
        "Tensor",
        len(shape),
        shape,
        dynamic=dynamism != 0,
        data_index=buffer.number(table, 5, "I"),
        arena=arena,
        external=bool(extra) and buffer.number(extra, 2, "b") == 1,
        dtype=DTYPES[code][0] if code in DTYPES else f"type {code}",
        offset=high << 32 | low,
        dim_order=dim_order,
        unbounded=dynamism == 2,
    )


def _instruction(
    buffer: FlatBuffer,
    entry: int,
    operators: tuple[str, ...],
    backends: tuple[str, ...],
) -> Instruction:
    code, call = buffer.number(entry, 0, "B"), buffer.table(entry, 1)
    if not call or not 1 <= code <= 5:
        raise Damaged("an instruction has no known type")
    kind = ("kernel", "delegate", "move", "jump", "free")[code - 1]
    first = buffer.number(call, 0, "i")
    if kind == "move":
        return Instruction(kind, "", (first, buffer.number(call, 1, "i")))
    if kind == "jump":
        return Instruction(kind, "", (first,), buffer.number(call, 1, "i"))
    if kind == "free":
        return Instruction(kind, "", (first,))
    targets = operators if kind == "kernel" else backends
    _require_indices([first], len(targets), kind)
    return Instruction(kind, targets[first], buffer.numbers(call, 1, "i"))
