"""Counts the reads that go to the flash itself, because its cache lacks the line."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from optrail._base.quantities import ceiling


class LookupTable(NamedTuple):
    """Addresses at which the data chooses the entry that is read."""

    start: int
    end: int
    entry_bytes: int


class FlashCache:
    """It keeps the lines that were used last."""

    def __init__(
        self, line_bytes: int, lines: int, tables: Sequence[LookupTable] = ()
    ) -> None:
        self._line_bytes, self._capacity = line_bytes, lines
        self._tables = {table: self._most_lines_in_an_entry(table) for table in tables}
        self._lines = OrderedDict[object, None]()

    def misses(self, start: int, end: int) -> int:
        """Read these addresses, and return how many lines came from the flash."""
        for table, lines in self._tables.items():
            if table.start <= start < table.end:
                return self._look_up(table, lines, start)
        count = 0
        for line in self._lines_between(start, end):
            if line in self._lines:
                self._lines.move_to_end(line)
            else:
                self._fetch(line)
                count += 1
        return count

    def _look_up(self, table: LookupTable, lines: int, address: int) -> int:
        """Other data might choose any other entry, so the cache never has this one."""
        starts_an_entry = (address - table.start) % table.entry_bytes == 0
        if not starts_an_entry:
            return 0
        for _ in range(min(lines, self._capacity)):
            self._fetch(object())
        return lines

    def _fetch(self, line: object) -> None:
        self._lines[line] = None
        if len(self._lines) > self._capacity:
            self._lines.popitem(last=False)

    def _lines_between(self, start: int, end: int) -> range:
        return range(start // self._line_bytes, ceiling(end, self._line_bytes))

    def _most_lines_in_an_entry(self, table: LookupTable) -> int:
        size = table.entry_bytes
        # After as many entries as a line has bytes, their alignments repeat.
        starts = range(table.start, table.end, size)[: self._line_bytes]
        return max(len(self._lines_between(start, start + size)) for start in starts)
