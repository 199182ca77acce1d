"""Blocks as plain text for a terminal of 80 columns."""

import os
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from optrail._render.cells import cell_text, fold, numeric_columns, printable, spans
from optrail._view import Block, Diagram, Dump, Heading, Paragraph, Table

WIDTH = 80
_GAP = "  "
_NAME_WIDTH = 24


def render(blocks: Sequence[Block]) -> str:
    text = ""
    for block in blocks:
        # A label without a tone continues the paragraph above it.
        continues = isinstance(block, Paragraph) and block.label and not block.tone
        text += ("\n" if continues else "\n\n") + "\n".join(_lines(block))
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


def _lines(block: Block) -> list[str]:
    if isinstance(block, Heading):
        lines = _wrap(_plain(block.text))
        return [*lines, "=" * max(map(len, lines))]
    if isinstance(block, Paragraph):
        text = printable(f"{block.label} {block.text}".strip())
        if block.label and not block.tone:
            return _wrap(text, first="  ", rest="    ")
        return _wrap(text, rest="  " if block.label else "")
    assert isinstance(block, Table | Dump | Diagram)
    title = _wrap(_plain(block.title)) if block.title else []
    if isinstance(block, Table):
        return title + _table(block)
    if isinstance(block, Diagram):
        return title + printable(block.text).split("\n")
    shown, folded = fold(block)
    if os.environ.get("OPTRAIL_UNFOLD") == "1":
        return title + shown + folded
    more = f"... {len(folded)} lines folded; OPTRAIL_UNFOLD=1 shows them"
    return title + shown + ([more] if folded else [])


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
