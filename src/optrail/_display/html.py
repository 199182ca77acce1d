"""Blocks as HTML. Every piece of text is escaped here or in panes.py."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from html import escape
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound

from optrail._display import panes
from optrail._display.values import (
    Bar,
    Link,
    Tag,
    cell_text,
    fold,
    numeric_columns,
    spans,
)

if TYPE_CHECKING:
    from optrail._display.blocks import Block, Diagram, Dump, Heading, Paragraph, Table

STYLESHEET = Path(__file__).with_name("optrail.css")
_LONG_NAME = 22
_PHONE_CHARACTERS = 44


def style() -> str:
    return f"<style>{STYLESHEET.read_text(encoding='utf-8')}</style>"


def fragment(blocks: Sequence[Block]) -> str:
    body = "".join(_RENDERERS[block._kind](block) for block in blocks)
    return f'<div class="optrail">{style()}{body}</div>'


def page(blocks: Sequence[Block]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><title>optrail report</title>'
        '<link rel="icon" href="data:,"></head><body class="optrail-page"><main>'
        f"<h1>optrail report</h1>{fragment(blocks)}</main></body></html>"
    )


def _code(text: str) -> str:
    marked = escape(text)
    if len(text) > _LONG_NAME:
        marked = re.sub(r"(::|\.(?=[A-Za-z_])|/)", r"\1<wbr>", marked)
    return f"<code>{marked}</code>"


def inline(text: str) -> str:
    return "".join(_code(p) if is_code else escape(p) for p, is_code in spans(text))


def _heading(heading: Heading) -> str:
    return (
        '<p class="optrail-heading" role="heading" aria-level="2">'
        f"{inline(heading.text)}</p>"
    )


def _paragraph(paragraph: Paragraph) -> str:
    kind = paragraph.tone or ("detail" if paragraph.label else "text")
    label = f"<strong>{inline(paragraph.label)}</strong> " if paragraph.label else ""
    return f'<p class="optrail-{kind}">{label}{inline(paragraph.text)}</p>'


def _diagram(diagram: Diagram) -> str:
    return f'<div class="optrail-diagram">{_title(diagram.title)}{diagram.svg}</div>'


def _title(title: str) -> str:
    return f'<p class="optrail-title">{inline(title)}</p>' if title else ""


def _cell(cell: object) -> str:
    if isinstance(cell, Tag):
        return panes.label_html(cell)
    text = inline(cell_text(cell))
    if isinstance(cell, Bar):
        share = cell.amount / cell.whole if cell.whole else 0
        return f'<span class="optrail-bar" style="--share: {share:.1%}">{text}</span>'
    if isinstance(cell, Link) and cell.url.startswith("https://"):
        return f'<a href="{escape(cell.url)}">{text}</a>'
    return text


def _too_wide_for_a_phone(table: Table) -> bool:
    columns = zip(table.headers, *table.rows, strict=True)
    words = (" ".join(map(cell_text, c)).replace("`", "").split(" ") for c in columns)
    narrowest = sum(max(map(len, column)) + 2 for column in words)
    return len(table.headers) > 2 and narrowest > _PHONE_CHARACTERS


def _table(table: Table) -> str:
    stacks = _too_wide_for_a_phone(table)
    columns = [' class="number"' if right else "" for right in numeric_columns(table)]
    if stacks:
        labels = (escape(cell_text(h).replace("`", "")) for h in table.headers)
        pairs = zip(columns, labels, strict=True)
        columns = [f'{align} data-label="{label}"' for align, label in pairs]

    def row(cells: Sequence[object], tag: str) -> str:
        pairs = zip(columns, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{a}>{_cell(c)}</{tag}> ' for a, c in pairs)}</tr>"

    kind = "optrail-scroll optrail-stacks" if stacks else "optrail-scroll"
    return (
        f'{_title(table.title)}<div class="{kind}" tabindex="0"><table>'
        f"<thead>{row(table.headers, 'th')}</thead>"
        f"<tbody>{''.join(row(cells, 'td') for cells in table.rows)}</tbody>"
        "</table></div>"
    )


def _dump(dump: Dump) -> str:
    try:
        lexer = get_lexer_by_name(dump.language, stripnl=False)
    except ClassNotFound:
        lexer = TextLexer(stripnl=False)
    tags = {str(tag): tag for tag in dump._tags}

    def listing(lines: list[str]) -> str:
        starts = [tags.get(line.partition(" | ")[0].rstrip(), "") for line in lines]
        code = "\n".join(map(str.removeprefix, lines, starts))
        marked = highlight(code, lexer, HtmlFormatter(nowrap=True)).split("\n")
        body = "\n".join(
            (panes.label_html(start) if start else "") + rest
            for start, rest in zip_longest(starts, marked, fillvalue="")
        )
        return f'<div class="highlight"><pre tabindex="0">{body}</pre></div>'

    shown, folded = fold(dump)
    html = _title(dump.title) + listing(shown) if shown else ""
    if folded:
        label = (
            f"{len(folded):,} more lines"
            if shown
            else f"{inline(dump.title or 'Output')} ({len(folded):,} lines)"
        )
        html += f"<details><summary>{label}</summary>{listing(folded)}</details>"
    return html


_RENDERERS: dict[str, Callable[[Any], str]] = {
    "heading": _heading,
    "paragraph": _paragraph,
    "table": _table,
    "dump": _dump,
    "diagram": _diagram,
    "panes": lambda block: panes.to_html(block.panes, block.choosers, block.opening),
}
