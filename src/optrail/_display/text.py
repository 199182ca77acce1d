"""Blocks as plain text for a terminal of 80 columns."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from optrail._display.values import cell_text, fold, numeric_columns, printable, spans

if TYPE_CHECKING:
    from optrail._display.blocks import Block, Diagram, Dump, Heading, Paragraph, Table

WIDTH = 80
_GAP = "  "
_NAME_WIDTH = 24


def render(blocks: Sequence[Block]) -> str:
    text = ""
    for block in blocks:
        lines = _RENDERERS[block._kind](block)
        # An indented paragraph continues the one above it.
        continues = block._kind == "paragraph" and lines[0].startswith("  ")
        text += ("\n" if continues else "\n\n") + "\n".join(lines)
    return text.lstrip("\n")


def _wrap(text: str, width: int = WIDTH, first: str = "", rest: str = "") -> list[str]:
    """At least one line. ``first`` indents the first line, and ``rest`` the others."""
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )
    return lines or [""]


def _without_backticks(text: str) -> str:
    return "".join(piece for piece, _ in spans(text))


def _heading(heading: Heading) -> list[str]:
    lines = _wrap(_without_backticks(heading.text))
    return [*lines, "=" * max(map(len, lines))]


def _paragraph(paragraph: Paragraph) -> list[str]:
    if paragraph.label and not paragraph.tone:
        first, rest = "  ", "    "
    elif paragraph.label:
        first, rest = "", "  "
    else:
        first, rest = "", ""
    opening, *later_lines = paragraph.lines()
    labelled = f"{paragraph.label} {opening}".strip()
    lines = _wrap(printable(labelled), first=first, rest=rest)
    for line in later_lines:
        lines += _wrap(printable(line), first=rest, rest=rest)
    return lines


def _title(title: str) -> list[str]:
    return _wrap(_without_backticks(title)) if title else []


def _diagram(diagram: Diagram) -> list[str]:
    return _title(diagram.title) + printable(diagram.text).split("\n")


def _dump(dump: Dump) -> list[str]:
    shown, folded = fold(dump)
    if folded and os.environ.get("OPTRAIL_UNFOLD") != "1":
        folded = [f"... {len(folded)} lines folded; OPTRAIL_UNFOLD=1 shows them"]
    return _title(dump.title) + shown + folded


def _table(table: Table) -> list[str]:
    headers = _cell_texts(table.headers)
    body = [_cell_texts(row) for row in table.rows]
    widths = _column_widths([headers, *body])
    if widths is None:
        return _stacked(headers, body)
    rule, is_numeric = ["-" * width for width in widths], numeric_columns(table)
    lines = []
    for row in (headers, rule, *body):
        lines += _row_lines(row, widths, is_numeric)
    return lines


def _cell_texts(row: Sequence[object]) -> list[str]:
    return [_without_backticks(cell_text(cell)) for cell in row]


def _row_lines(row: list[str], widths: list[int], is_numeric: list[bool]) -> list[str]:
    """One row of a table, with each cell wrapped to its column."""
    name, *others = row
    lines = []
    if _longest_word(name) > widths[0]:
        lines += _wrap(name)  # A long name gets a line to itself.
        name = ""
    cells = zip([name, *others], widths, strict=True)
    wrapped = [_wrap(cell, width) for cell, width in cells]
    for pieces in zip_longest(*wrapped, fillvalue=""):
        padded = [
            piece.rjust(width) if to_the_right else piece.ljust(width)
            for piece, width, to_the_right in zip(
                pieces, widths, is_numeric, strict=True
            )
        ]
        lines.append(_GAP.join(padded).rstrip())
    return lines


def _longest_word(text: str) -> int:
    return max(map(len, text.split()), default=0)


def _column_widths(rows: list[list[str]]) -> list[int] | None:
    """Column widths that fit the terminal and split no word; None if none do."""
    columns = list(zip(*rows, strict=True))
    room = WIDTH - len(_GAP) * (len(columns) - 1)
    widths, narrowest = [], []
    for column in columns:
        longest_cell = max(map(len, column))
        widths.append(max(1, min(room, longest_cell)))
        narrowest.append(max(1, _longest_word(" ".join(column))))
    if sum(narrowest) > room:  # Longer names will get lines to themselves.
        narrowest[0] = min(narrowest[0], _NAME_WIDTH)
    if sum(narrowest) > room:
        return None
    while sum(widths) > room:
        slack = [width - least for width, least in zip(widths, narrowest, strict=True)]
        widths[slack.index(max(slack))] -= 1
    return widths


def _stacked(headers: list[str], body: list[list[str]]) -> list[str]:
    """A short list for each row, when the columns cannot stand side by side."""
    lines = []
    for first, *others in body:
        lines += _wrap(first)
        for header, cell in zip(headers[1:], others, strict=True):
            if cell not in ("", "-"):
                lines += _wrap(f"{header}: {cell}", first="    ", rest="      ")
    return lines


_RENDERERS: dict[str, Callable[[Any], list[str]]] = {
    "heading": _heading,
    "paragraph": _paragraph,
    "table": lambda table: _title(table.title) + _table(table),
    "dump": _dump,
    "diagram": _diagram,
    "panes": lambda panes: render(panes.dumps).split("\n"),
}
