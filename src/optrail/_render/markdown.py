"""Blocks as GitHub's Markdown."""

import re
from collections.abc import Sequence

from optrail._render.cells import cell_text, numeric_columns, printable, spans
from optrail._view import Block, Diagram, Dump, Heading, Link, Paragraph, Table


def render(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_block, blocks))


def _inline(text: str) -> str:
    return "".join(
        f"`{piece}`" if is_code else re.sub(r"([\\`*_\[\]<>&#~!$@])", r"\\\1", piece)
        for piece, is_code in spans(text.replace("\n", " "))
    )


def _cell(cell: object) -> str:
    text = _inline(cell_text(cell)).replace("|", "\\|")
    return f"[{text}]({cell.url})" if isinstance(cell, Link) else text


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_inline(block.text)}"
    if isinstance(block, Paragraph):
        label = f"**{_inline(block.label)}** " if block.label else ""
        return label + _inline(block.text)
    assert isinstance(block, Table | Dump | Diagram)
    title = f"**{_inline(block.title)}**\n\n" if block.title else ""
    if isinstance(block, Table):
        rows = [[_cell(c) for c in row] for row in (block.headers, *block.rows)]
        rows.insert(1, ["--:" if right else "---" for right in numeric_columns(block)])
        return title + "\n".join(f"| {' | '.join(row)} |" for row in rows)
    fence = "`" * max([3] + [len(run) + 1 for run in re.findall("`+", block.text)])
    return f"{title}{fence}\n{printable(block.text)}\n{fence}"
