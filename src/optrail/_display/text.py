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
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )
    return lines or [""]


def _plain(text: str) -> str:
    return "".join(piece for piece, _ in spans(text))


def _heading(heading: Heading) -> list[str]:
    lines = _wrap(_plain(heading.text))
    return [*lines, "=" * max(map(len, lines))]


def _paragraph(paragraph: Paragraph) -> list[str]:
    text = printable(f"{paragraph.label} {paragraph.text}".strip())
    if paragraph.label and not paragraph.tone:
        return _wrap(text, first="  ", rest="    ")
    return _wrap(text, rest="  " if paragraph.label else "")


def _title(title: str) -> list[str]:
    return _wrap(_plain(title)) if title else []


def _diagram(diagram: Diagram) -> list[str]:
    return _title(diagram.title) + printable(diagram.text).split("\n")


def _dump(dump: Dump) -> list[str]:
    shown, folded = fold(dump)
    if folded and os.environ.get("OPTRAIL_UNFOLD") != "1":
        folded = [f"... {len(folded)} lines folded; OPTRAIL_UNFOLD=1 shows them"]
    return _title(dump.title) + shown + folded


def _table(table: Table) -> list[str]:
    rows = [[_plain(cell_text(c)) for c in row] for row in (table.headers, *table.rows)]
    widths = _fit(rows)
    if widths is None:
        return _stacked(rows)
    pads = [str.rjust if numeric else str.ljust for numeric in numeric_columns(table)]
    rows.insert(1, ["-" * width for width in widths])
    lines = []
    for first, *others in rows:
        if max(map(len, first.split()), default=0) > widths[0]:
            lines += _wrap(first)  # A long name gets a line to itself.
            first = ""
        for line in zip_longest(*map(_wrap, [first, *others], widths), fillvalue=""):
            cells = zip(pads, line, widths, strict=True)
            lines.append(_GAP.join(pad(c, width) for pad, c, width in cells).rstrip())
    return lines


def _fit(rows: list[list[str]]) -> list[int] | None:
    """Column widths that split no word, or None if there are none."""
    columns = list(zip(*rows, strict=True))
    room = WIDTH - len(_GAP) * (len(columns) - 1)
    widths = [max(1, min(room, max(map(len, column)))) for column in columns]
    floors = [max(map(len, " ".join(column).split()), default=1) for column in columns]
    if sum(floors) > room:
        floors[0] = min(floors[0], _NAME_WIDTH)
    if sum(floors) > room:
        return None
    while sum(widths) > room:
        widths[max(range(len(widths)), key=lambda i: widths[i] - floors[i])] -= 1
    return widths


def _stacked(rows: list[list[str]]) -> list[str]:
    """A short list for each row, when the columns cannot stand side by side."""
    headers, *body = rows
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
