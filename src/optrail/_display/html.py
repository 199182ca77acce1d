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
#: A flag that fits on one line of a phone.
SHORT_FLAG = r"--?[A-Za-z][\w=-]{0,26}"
_LINE_BREAK = "<br>\n"
_LONG_NAME = 22
_PHONE_CHARACTERS = 44
_CELL_PADDING = 2
#: A bar is this wide, however short its number is.
_BAR_CHARACTERS = 12


def style() -> str:
    return f"<style>{STYLESHEET.read_text(encoding='utf-8')}</style>"


def fragment(blocks: Sequence[Block]) -> str:
    """The blocks with their style sheet, to go inside a page or a notebook."""
    body = "".join(_RENDERERS[block._kind](block) for block in blocks)
    return f'<div class="optrail">{style()}{body}</div>'


def page(blocks: Sequence[Block]) -> str:
    """The blocks as a whole page that loads nothing else."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark"><title>optrail report</title>'
        '<link rel="icon" href="data:,"></head><body class="optrail-page"><main>'
        f"<h1>optrail report</h1>{fragment(blocks)}</main></body></html>"
    )


def _code(text: str) -> str:
    """A code span. A long name may break after ``::``, ``.`` or ``/``.

    A short flag stays in one piece, or a line could end in its hyphens.
    """
    marked = escape(text)
    if len(text) > _LONG_NAME:
        marked = re.sub(r"(::|\.(?=[A-Za-z_])|/(?=\w))", r"\1<wbr>", marked)
    flag = rf"(?<!\S){SHORT_FLAG}(?!\S)"
    marked = re.sub(flag, r'<span class="flag">\g<0></span>', marked)
    return f"<code>{marked}</code>"


def inline(text: str) -> str:
    """Escaped text, in which backticks become code spans."""
    return "".join(
        _code(piece) if is_code else escape(piece) for piece, is_code in spans(text)
    )


def _heading(heading: Heading) -> str:
    return (
        '<p class="optrail-heading" role="heading" aria-level="2">'
        f"{inline(heading.text)}</p>"
    )


def _paragraph(paragraph: Paragraph) -> str:
    if paragraph.label:
        kind = paragraph.tone or "detail"
        label = f"<strong>{inline(paragraph.label)}</strong> "
    else:
        kind, label = paragraph.tone or "text", ""
    text = _LINE_BREAK.join(inline(line) for line in paragraph.lines())
    return f'<p class="optrail-{kind}">{label}{text}</p>'


def _diagram(diagram: Diagram) -> str:
    return f'<div class="optrail-diagram">{_title(diagram.title)}{diagram.svg}</div>'


def _title(title: str) -> str:
    return f'<p class="optrail-title">{inline(title)}</p>' if title else ""


def _cell(cell: object) -> str:
    if isinstance(cell, Tag):
        return panes.label_html(cell)
    text = inline(cell_text(cell)).replace("\n", _LINE_BREAK)
    if isinstance(cell, Bar):
        share = cell.amount / cell.whole if cell.whole else 0
        return f'<span class="optrail-bar" style="--share: {share:.1%}">{text}</span>'
    if isinstance(cell, Link) and cell.url.startswith("https://"):
        return f'<a href="{escape(cell.url)}">{text}</a>'
    return text


def _too_wide_for_a_phone(table: Table) -> bool:
    """Whether the columns overflow a phone's screen even with every cell wrapped."""
    if len(table.headers) <= 2:
        return False
    narrowest = 0
    for column in zip(table.headers, *table.rows, strict=True):
        text = " ".join(cell_text(cell) for cell in column).replace("`", "")
        longest_word = max(len(word) for word in text.split(" "))
        if any(isinstance(cell, Bar) for cell in column):
            longest_word = max(longest_word, _BAR_CHARACTERS)
        narrowest += longest_word + _CELL_PADDING
    return narrowest > _PHONE_CHARACTERS


def _table(table: Table) -> str:
    # On a phone, such a table's cells stand below each other, each with its header.
    stacks = _too_wide_for_a_phone(table)
    column_attributes = []
    for header, is_numeric in zip(table.headers, numeric_columns(table), strict=True):
        attributes = ' class="number"' if is_numeric else ""
        if stacks:
            label = escape(cell_text(header).replace("`", ""))
            attributes += f' data-label="{label}"'
        column_attributes.append(attributes)

    def row(cells: Sequence[object], tag: str) -> str:
        content = "".join(
            f"<{tag}{attributes}>{_cell(cell)}</{tag}> "
            for attributes, cell in zip(column_attributes, cells, strict=True)
        )
        return f"<tr>{content}</tr>"

    head = row(table.headers, "th")
    body = "".join(row(cells, "td") for cells in table.rows)
    kind = "optrail-scroll optrail-stacks" if stacks else "optrail-scroll"
    return (
        f'{_title(table.title)}<div class="{kind}" tabindex="0"><table>'
        f"<thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )


def _dump(dump: Dump) -> str:
    shown, folded = fold(dump)
    if shown:
        html = _title(dump.title) + _listing(shown, dump)
        summary = f"{len(folded):,} more lines"
    else:
        html = ""
        summary = f"{inline(dump.title or 'Output')} ({len(folded):,} lines)"
    if folded:
        hidden = _listing(folded, dump)
        html += f"<details><summary>{summary}</summary>{hidden}</details>"
    return html


def _listing(lines: list[str], dump: Dump) -> str:
    """Some lines of a dump, highlighted, with the tags that open them in colour."""
    try:
        lexer = get_lexer_by_name(dump.language, stripnl=False)
    except ClassNotFound:
        lexer = TextLexer(stripnl=False)
    tags = {str(tag): tag for tag in dump._tags}
    labels, code = [], []
    for line in lines:
        opening, _, _ = line.partition(" | ")
        tag = tags.get(opening.rstrip(), "")
        labels.append(panes.label_html(tag) if tag else "")
        code.append(line.removeprefix(tag))
    highlighted = highlight("\n".join(code), lexer, HtmlFormatter(nowrap=True))
    body = "\n".join(
        label + rest
        for label, rest in zip_longest(labels, highlighted.split("\n"), fillvalue="")
    )
    return f'<div class="highlight"><pre tabindex="0">{body}</pre></div>'


_RENDERERS: dict[str, Callable[[Any], str]] = {
    "heading": _heading,
    "paragraph": _paragraph,
    "table": _table,
    "dump": _dump,
    "diagram": _diagram,
    "panes": lambda block: panes.to_html(block.panes, block.choosers, block.opening),
}
