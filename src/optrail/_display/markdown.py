"""Blocks as GitHub's Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from optrail._display.values import Link, cell_text, numeric_columns, printable, spans

if TYPE_CHECKING:
    from optrail._display.blocks import Block, Diagram, Dump, Heading, Paragraph, Table

_MARKUP = re.compile(r"[\\`*_\[\]<>&#~!$@]")


def render(blocks: Sequence[Block]) -> str:
    return "\n\n".join(_RENDERERS[block._kind](block) for block in blocks)


def _inline(text: str) -> str:
    """Text on one line, with its code spans kept and all other markup escaped."""
    return "".join(
        f"`{piece}`" if is_code else _MARKUP.sub(r"\\\g<0>", piece)
        for piece, is_code in spans(text.replace("\n", " "))
    )


def _cell(cell: object) -> str:
    text = _inline(cell_text(cell)).replace("|", "\\|")
    return f"[{text}]({cell.url})" if isinstance(cell, Link) else text


def _heading(heading: Heading) -> str:
    return f"### {_inline(heading.text)}"


def _paragraph(paragraph: Paragraph) -> str:
    label = f"**{_inline(paragraph.label)}** " if paragraph.label else ""
    return label + "<br>".join(_inline(line) for line in paragraph.lines())


def _title(title: str) -> str:
    return f"**{_inline(title)}**\n\n" if title else ""


def _table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = ["--:" if is_numeric else "---" for is_numeric in numeric_columns(table)]
    lines = [line(map(_cell, table.headers)), line(rule)]
    lines += [line(map(_cell, row)) for row in table.rows]
    return _title(table.title) + "\n".join(lines)


def _fenced(block: Dump | Diagram) -> str:
    # The fence must be longer than any run of backticks inside it.
    longest_run = max(map(len, re.findall("`+", block.text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{_title(block.title)}{fence}\n{printable(block.text)}\n{fence}"


_RENDERERS: dict[str, Callable[[Any], str]] = {
    "heading": _heading,
    "paragraph": _paragraph,
    "table": _table,
    "dump": _fenced,
    "diagram": _fenced,
    "panes": lambda panes: render(panes.dumps),
}
