"""The panes of one view while they are filled, from the first stage to the last."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from optrail._display.panes import Line, Pane

#: Each pane's title by its key, from left to right.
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
        #: For each pane, the index in `lines` of each of its lines, by the line's key.
        self._numbers: dict[str, dict[Hashable, int]] = {pane: {} for pane in TITLES}

    def add(self, pane: str, key: Hashable, line: Line) -> None:
        """Append a line to a pane, under a key by which `find` gives its number."""
        self._numbers[pane][key] = len(self.lines)
        self.lines.append(line)

    def find(self, pane: str, keys: Iterable[Hashable]) -> tuple[int, ...]:
        """The numbers of a pane's lines with these keys. Unknown keys are skipped."""
        numbers = self._numbers[pane]
        return tuple(numbers[key] for key in dict.fromkeys(keys) if key in numbers)

    def amend(self, number: int, **changes: Any) -> None:
        """Change some fields of a line that has been added."""
        self.lines[number] = replace(self.lines[number], **changes)

    def address(self, number: int) -> str:
        """How the page's address names a line, such as ``line=edge-3``."""
        for pane, by_key in self._numbers.items():
            if number in by_key.values():
                return f"line={pane}-{number - min(by_key.values())}"
        raise IndexError(f"no pane has line {number}")

    def panes(self) -> list[Pane]:
        """The finished panes: those that have a note, from left to right."""
        panes = []
        for pane, title in TITLES.items():
            if pane in self.notes:
                lines = [self.lines[number] for number in self._numbers[pane].values()]
                panes.append(Pane(pane, title, self.notes[pane], lines))
        return panes
