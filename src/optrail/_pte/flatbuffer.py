"""Bounds-checked reading of a FlatBuffer that may be damaged.

ExecuTorch's generated readers import torch, and neither they nor flatc check
offsets or leave inline weights unread. This reads only the bytes it is asked for.
"""

import struct
from mmap import mmap
from typing import Any

_U32 = struct.Struct("<I").unpack_from
_I32 = struct.Struct("<i").unpack_from
_SCALARS = {code: struct.Struct("<" + code) for code in "?bBiIqQd"}
_U16_PAIR = struct.Struct("<HH").unpack_from
_OUTSIDE = "an offset points outside the file"


class Damaged(Exception):
    """The bytes are not what the schema promises."""


class FlatBuffer:
    """Reads the fields of tables, and raises `Damaged` for an impossible offset.

    A table is given by its position in bytes. A field is given by its slot, which is
    its place in the schema, from 0. A ``code`` is a format character of `struct`.
    """

    def __init__(self, data: bytes | mmap, size: int) -> None:
        self._data = data
        self._size = size
        self._layouts: dict[int, tuple[int, ...]] = {}
        self._current_table = -1
        self._current_layout: tuple[int, ...] = ()
        # Offsets that point at shared data could make a small file take for ever.
        self._allowance = 2 * size

    def _require_inside(self, start: int, length: int) -> None:
        if start < 0 or start + length > self._size:
            raise Damaged(_OUTSIDE)

    def _spend(self, work: int) -> None:
        """Count items that are read against the most that this file could hold."""
        self._allowance -= work
        if self._allowance < 0:
            raise Damaged("it lists more items than a file of its size can hold")

    def follow(self, position: int) -> int:
        """The position that the offset stored at ``position`` points to."""
        self._require_inside(position, 4)
        return position + _U32(self._data, position)[0]

    def _field(self, table: int, slot: int) -> int:
        """The position of a field, or 0 if it is absent."""
        # A table's fields are read one after another, so keep its layout at hand.
        if table != self._current_table:
            self._current_layout, self._current_table = self._layout_of(table), table
        try:
            offset = self._current_layout[slot]
        except IndexError:
            return 0
        return table + offset if offset else 0

    def _layout_of(self, table: int) -> tuple[int, ...]:
        """A table's vtable: for each slot, the field's offset within the table."""
        if not 0 <= table <= self._size - 4:
            raise Damaged(_OUTSIDE)
        start = table - _I32(self._data, table)[0]
        layout = self._layouts.get(start)
        if layout is None:
            self._require_inside(start, 4)
            length, _ = _U16_PAIR(self._data, start)
            if length < 4:
                raise Damaged("a table has no layout")
            self._require_inside(start, length)
            self._spend(length)
            slots = (length - 4) // 2  # Two lengths come first, of two bytes each.
            layout = struct.unpack_from(f"<{slots}H", self._data, start + 4)
            self._layouts[start] = layout
        return layout

    def number(self, table: int, slot: int, code: str) -> Any:
        """A scalar field; 0 if it is absent."""
        position = self._field(table, slot)
        if not position:
            return 0
        scalar = _SCALARS[code]
        if position + scalar.size > self._size:  # In line: this is the hot path.
            raise Damaged(_OUTSIDE)
        return scalar.unpack_from(self._data, position)[0]

    def table(self, table: int, slot: int) -> int:
        """The position of a nested table, or 0."""
        position = self._field(table, slot)
        if not position:
            return 0
        if position + 4 <= self._size:
            position += _U32(self._data, position)[0]
        if position + 4 > self._size:
            raise Damaged(_OUTSIDE)
        return position

    def extent(self, table: int, slot: int, item_size: int) -> tuple[int, int]:
        """Where a vector's items start and how many there are, without reading them."""
        start = self.table(table, slot)
        if not start:
            return 0, 0
        count = _U32(self._data, start)[0]
        if start + 4 + count * item_size > self._size:
            raise Damaged(_OUTSIDE)
        return start + 4, count

    def numbers(self, table: int, slot: int, code: str) -> tuple[Any, ...]:
        """The items of a vector of scalars."""
        start, count = self.extent(table, slot, _SCALARS[code].size)
        self._spend(count)
        return struct.unpack_from(f"<{count}{code}", self._data, start)

    def tables(self, table: int, slot: int) -> list[int]:
        """The position of each table in a vector of tables."""
        start, count = self.extent(table, slot, 4)
        self._spend(count)
        offsets = struct.unpack_from(f"<{count}I", self._data, start)
        return [start + 4 * index + offset for index, offset in enumerate(offsets)]

    def text(self, table: int, slot: int) -> str:
        """A string field; empty if it is absent."""
        start, count = self.extent(table, slot, 1)
        if start:
            self._require_inside(start, count + 1)  # The closing NUL.
        self._spend(count)
        try:
            return self._data[start : start + count].decode()
        except UnicodeDecodeError:
            raise Damaged("a name is not text") from None
