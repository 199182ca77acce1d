"""Markdown tables on a phone: a wide one becomes rows that name their own cells."""

import re
from typing import Any

from bs4 import BeautifulSoup
from sphinx.application import Sphinx

_TABLE = re.compile(r'<table class="[^"]*\bdocutils\b.*?</table>', re.DOTALL)
# All three are in characters.
_PHONE_WIDTH = 42
_CELL_PADDING = 3
#: A longer row wraps too often to read.
_LONGEST_ROW = 110


def _too_wide(rows: list[list[str]]) -> bool:
    """Whether a table overflows a phone even when wrapped, or wraps too often."""
    narrowest = 0
    for column in zip(*rows, strict=False):
        longest_word = max(map(len, " ".join(column).split()), default=0)
        narrowest += longest_word + _CELL_PADDING
    longest_row = max(len("".join(row)) for row in rows)
    return narrowest > _PHONE_WIDTH or longest_row > _LONGEST_ROW


def _labelled(match: re.Match[str]) -> str:
    """A table's HTML, with each cell given its header if the table is too wide."""
    table = BeautifulSoup(match[0], "html.parser").select("table")[0]
    rows = [row.select("th, td") for row in table.select("tr")]
    if not _too_wide([[cell.get_text() for cell in row] for row in rows]):
        return match[0]
    table["data-stacks"] = ""
    headers = [header.get_text().strip() for header in table.select("thead th")]
    for row in table.select("tbody tr"):
        for header, cell in zip(headers, row.select("th, td"), strict=False):
            if header and cell.get_text().strip():
                cell["data-label"] = header
    return str(table)


def _label_tables(
    app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    if "body" in context:
        context["body"] = _TABLE.sub(_labelled, context["body"])


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", _label_tables)
