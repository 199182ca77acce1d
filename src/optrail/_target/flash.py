"""Counts the reads that go to the flash itself, because its cache lacks the data."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from optrail._base.quantities import ceiling
from optrail._target.chip import Flash


class LookupTable(NamedTuple):
    """Addresses at which the data chooses the entry that is read."""

    start: int
    end: int
    entry_bytes: int


class FlashCache:
    """It keeps the lines that were used last. A miss fetches one read's worth."""

    def __init__(
        self, flash: Flash, lines: int, tables: Sequence[LookupTable] = ()
    ) -> None:
        self._read_bytes, self._capacity = flash.read_bytes, lines
        self._reads_per_line = flash.line_bytes // flash.read_bytes
        self._tables = {table: self._most_reads_of_an_entry(table) for table in tables}
        #: For each line, the reads that it holds. A read is numbered by its address.
        self._lines = OrderedDict[object, set[int]]()
        #: The addresses of the latest read. Most loads want the next word of it.
        self._latest_start = self._latest_end = 0

    def misses(self, start: int, end: int) -> int:
        """Load these addresses, and return how many reads of the flash that took."""
        for table, reads in self._tables.items():
            if table.start <= start < table.end:
                return self._look_up(table, reads, start)
        if self._latest_start <= start and end <= self._latest_end:
            return 0
        count = 0
        for read in self._reads_between(start, end):
            held = self._line(read // self._reads_per_line)
            if read not in held:
                held.add(read)
                count += 1
        self._latest_start = read * self._read_bytes
        self._latest_end = self._latest_start + self._read_bytes
        return count

    def _look_up(self, table: LookupTable, reads: int, address: int) -> int:
        """Other data might choose any other entry, so the cache never has this one."""
        starts_an_entry = (address - table.start) % table.entry_bytes == 0
        if not starts_an_entry:
            return 0
        self._latest_start = self._latest_end = 0
        for _ in range(min(reads, self._capacity)):
            self._line(object())
        return reads

    def _line(self, number: object) -> set[int]:
        """The reads that a line holds. A new line replaces the least recent one."""
        lines = self._lines
        if number in lines:
            lines.move_to_end(number)
        else:
            lines[number] = set()
            if len(lines) > self._capacity:
                lines.popitem(last=False)
        return lines[number]

    def _reads_between(self, start: int, end: int) -> range:
        return range(start // self._read_bytes, ceiling(end, self._read_bytes))

    def _most_reads_of_an_entry(self, table: LookupTable) -> int:
        size = table.entry_bytes
        # After as many entries as a read has bytes, their alignments repeat.
        starts = range(table.start, table.end, size)[: self._read_bytes]
        return max(len(self._reads_between(start, start + size)) for start in starts)
