"""The panes of one view while they are filled, from the first stage to the last."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from optrail._display.panes import Line, Pane

TITLES = {
    "source": "Your model",
    "equations": "Equations",
    "aten": "ATen",
    "core": "Core ATen",
    "edge": "Edge",
    "pte": ".pte",
    "yaml": "functions.yaml",
    "c": "C",
}


class Sheet:
    """Numbers each line as it is added, so that later lines can name it by a key."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        #: For each pane that is shown: what makes its stage, or why it has no lines.
        self.notes: dict[str, str] = {}
        self._numbers: dict[str, dict[Hashable, int]] = {pane: {} for pane in TITLES}

    def add(self, pane: str, key: Hashable, line: Line) -> None:
        self._numbers[pane][key] = len(self.lines)
        self.lines.append(line)

    def find(self, pane: str, keys: Iterable[Hashable]) -> tuple[int, ...]:
        """The numbers of those lines that the pane has."""
        numbers = self._numbers[pane]
        return tuple(numbers[key] for key in dict.fromkeys(keys) if key in numbers)

    def amend(self, number: int, **changes: Any) -> None:
        self.lines[number] = replace(self.lines[number], **changes)

    def address(self, number: int) -> str:
        """A line as the page's address names it."""
        pane = next(p for p, own in self._numbers.items() if number in own.values())
        return f"line={pane}-{number - min(self._numbers[pane].values())}"

    def panes(self) -> list[Pane]:
        return [
            Pane(k, TITLES[k], self.notes[k], [self.lines[n] for n in own.values()])
            for k, own in self._numbers.items()
            if k in self.notes
        ]
