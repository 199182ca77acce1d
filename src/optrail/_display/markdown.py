"""Blocks as GitHub's Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from optrail._display.values import Link, cell_text, numeric_columns, printable, spans

if TYPE_CHECKING:
    from optrail._display.blocks import Block, Diagram, Dump, Heading, Paragraph, Table


def render(blocks: Sequence[Block]) -> str:
    return "\n\n".join(_RENDERERS[block._kind](block) for block in blocks)


def _inline(text: str) -> str:
    return "".join(
        f"`{piece}`" if is_code else re.sub(r"([\\`*_\[\]<>&#~!$@])", r"\\\1", piece)
        for piece, is_code in spans(text.replace("\n", " "))
    )


def _cell(cell: object) -> str:
    text = _inline(cell_text(cell)).replace("|", "\\|")
    return f"[{text}]({cell.url})" if isinstance(cell, Link) else text


def _heading(heading: Heading) -> str:
    return f"### {_inline(heading.text)}"


def _paragraph(paragraph: Paragraph) -> str:
    label = f"**{_inline(paragraph.label)}** " if paragraph.label else ""
    return label + _inline(paragraph.text)


def _title(title: str) -> str:
    return f"**{_inline(title)}**\n\n" if title else ""


def _table(table: Table) -> str:
    rows = [[_cell(c) for c in row] for row in (table.headers, *table.rows)]
    rows.insert(1, ["--:" if right else "---" for right in numeric_columns(table)])
    return _title(table.title) + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _fenced(block: Dump | Diagram) -> str:
    fence = "`" * max([3] + [len(run) + 1 for run in re.findall("`+", block.text)])
    return f"{_title(block.title)}{fence}\n{printable(block.text)}\n{fence}"


_RENDERERS: dict[str, Callable[[Any], str]] = {
    "heading": _heading,
    "paragraph": _paragraph,
    "table": _table,
    "dump": _fenced,
    "diagram": _fenced,
    "panes": lambda panes: render(panes.dumps),
}
