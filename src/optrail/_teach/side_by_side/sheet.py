"""The panes of one view while they are filled, from the first stage to the last."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any

from optrail._display.panes import Line, Pane


class Sheet:
    """Numbers each line as it is added, so that later lines can name it by a key."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._numbers: dict[tuple[str, Hashable], int] = {}
        self._panes: list[tuple[Pane, int]] = []

    def start(self, key: str, title: str, note: str) -> None:
        self._panes.append((Pane(key, title, note), len(self.lines)))

    def add(self, key: Hashable, line: Line) -> None:
        self._numbers[self._panes[-1][0].key, key] = len(self.lines)
        self.lines.append(line)

    def find(self, pane: str, keys: Iterable[Hashable]) -> tuple[int, ...]:
        """The numbers of those lines that the pane has."""
        found = (self._numbers.get((pane, key)) for key in keys)
        return tuple(dict.fromkeys(number for number in found if number is not None))

    def amend(self, number: int, **changes: Any) -> None:
        self.lines[number] = dataclasses.replace(self.lines[number], **changes)

    def address(self, number: int) -> str:
        """A line as the page's address names it."""
        pane, first = next(p for p in reversed(self._panes) if p[1] <= number)
        return f"line={pane.key}-{number - first}"

    def panes(self) -> list[Pane]:
        ends = [first for _, first in self._panes[1:]] + [len(self.lines)]
        return [
            dataclasses.replace(pane, lines=self.lines[first:end])
            for (pane, first), end in zip(self._panes, ends, strict=True)
        ]
