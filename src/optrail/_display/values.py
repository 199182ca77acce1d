"""What every output format does alike: cell values, code spans and folding."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optrail._display.blocks import Dump, Table


MAX_LINES = 40
_LINES_ABOVE_FOLD = 24
_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


@dataclass(frozen=True)
class Link:
    """A table cell that links to a web page."""

    text: str
    url: str


@dataclass(frozen=True)
class Bar:
    """A table cell with a number, behind which HTML draws its share of a whole."""

    amount: int
    whole: int


class Tag(str):
    """Text that HTML sets on a colour. Everywhere else it is just its text."""

    #: A CSS colour, such as ``#e0701a``.
    colour: str

    def __new__(cls, text: str, colour: str = "gray") -> Tag:
        tag = super().__new__(cls, text)
        tag.colour = colour
        return tag


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def cell_text(cell: object) -> str:
    """How a table shows a cell: ``-`` for None, ``yes``, ``1,024`` and so on."""
    if cell is None:
        return "-"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, Bar):
        return f"{cell.amount:,}"
    if isinstance(cell, float):
        return f"{cell:.3g}"
    return printable(cell.text if isinstance(cell, Link) else str(cell))


def spans(text: str) -> list[tuple[str, bool]]:
    """The pieces of a text, each with whether it is code."""
    pieces = _CODE_SPAN.split(printable(text))  # Prose and code, in turn.
    return [(piece, index % 2 == 1) for index, piece in enumerate(pieces) if piece]


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def counted(number: int, noun: str) -> str:
    """``1 call`` or ``2 calls``."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def numeric_columns(table: Table) -> list[bool]:
    """For each column, whether any of its cells is a number."""
    return [
        any(type(row[column]) in (int, float, Bar) for row in table.rows)
        for column in range(len(table.headers))
    ]


def fold(dump: Dump) -> tuple[list[str], list[str]]:
    """The lines of a dump to show, and those to fold away."""
    lines = printable(dump.text).strip("\n").rstrip().split("\n")
    if dump.folded:
        return [], lines
    if dump._whole or len(lines) <= MAX_LINES:
        return lines, []
    # Fold up to three lines earlier, so as not to cut a wrapped statement in two.
    for cut in range(_LINES_ABOVE_FOLD, _LINES_ABOVE_FOLD - 4, -1):
        if not lines[cut].startswith(" "):
            return lines[:cut], lines[cut:]
    return lines[:_LINES_ABOVE_FOLD], lines[_LINES_ABOVE_FOLD:]
