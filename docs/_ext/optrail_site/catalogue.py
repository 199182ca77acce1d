"""The `operator-catalogue` directive: the catalogue's summary or its table."""

import csv
import shutil
import subprocess
import sys
from html import escape
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from optrail._display import html
from optrail._display.blocks import Block, Paragraph, Table
from optrail._kernels import kernel_lists

DIRECTIVE = "operator-catalogue"
_CSV = "operators.csv"
_COLUMNS = {
    "core_aten": "Core ATen",
    "composite": "Composite",
    "decomposed": "Decomposed",
    "portable": "Portable kernel",
    "aten_list": "ATen list",
    "onnx": "ONNX",
}
_ABSENT = {
    "aten_list": (
        f"The ATen list has no column in this build. For it, {kernel_lists.HOW_TO_GET}."
    ),
    "onnx": "ONNX has no column in this build, because onnxscript is not installed.",
}
_Rows = list[dict[str, str]]


def ensure_csv(cache: Path) -> Path:
    """Made in a fresh process, so that no tutorial's registrations can change it."""
    if not (cache / _CSV).is_file():
        subprocess.run(
            [sys.executable, "-m", "optrail._operators.catalogue", cache / _CSV],
            check=True,
        )
    return cache / _CSV


def _name(row: dict[str, str]) -> str:
    return escape(row["operator"].removeprefix("aten::"))


def _is_gap(row: dict[str, str]) -> bool:
    return row["core_aten"] == "yes" and row["portable"] == "no"


def _summary(rows: _Rows) -> str:
    totals = [
        (title, sum(r[key] == "yes" for r in rows))
        for key, title in _COLUMNS.items()
        if key in rows[0]
    ]
    blocks: list[Block] = [
        Table(("Column", "Overloads"), [("All", len(rows)), *totals])
    ]
    blocks += [
        Paragraph(text, tone="note")
        for key, text in _ABSENT.items()
        if key not in rows[0]
    ]
    return html.fragment(blocks)


def _gaps(rows: _Rows) -> str:
    links = [
        f'<a href="#op-{_name(r)}"><code>{_name(r)}</code></a>'
        for r in rows
        if _is_gap(r)
    ]
    return (
        f'<div class="optrail"><p>There are {len(links)}: {", ".join(links)}.</p></div>'
    )


def _table(rows: _Rows) -> str:
    columns = [key for key in _COLUMNS if key in rows[0]]
    head = "".join(f"<th>{_COLUMNS[key]}</th>" for key in columns)
    # Closing tags are optional in a table, and there are thousands of rows.
    body = "\n".join(
        f'<tr id="op-{_name(row)}"{" data-gap" * _is_gap(row)}>'
        f'<td><a href="#op-{_name(row)}">{_name(row)}</a> '
        + "".join(f"<td>{'' if row[key] == 'no' else row[key]}" for key in columns)
        for row in rows
    )
    return (
        f'<p><a href="{_CSV}" download>Download the catalogue as CSV</a></p>'
        '<div class="optrail" id="catalogue"><p id="catalogue-filter" hidden>'
        '<label>Name contains <input type="search" id="catalogue-text"></label> '
        '<label><input type="checkbox" id="catalogue-gaps"> Only Core '
        "ATen without a portable kernel</label> "
        '<output id="catalogue-count"></output></p>'
        '<div class="optrail-scroll" tabindex="0"><table>'
        f"<thead><tr><th>Overload</th>{head}</tr></thead><tbody>{body}</tbody></table></div></div>"
        '<script defer src="_static/catalogue.js"></script>'
    )


class Catalogue(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        with ensure_csv(Path(self.config.optrail_cache)).open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        part = {"summary": _summary, "gaps": _gaps, "table": _table}[self.arguments[0]]
        return [nodes.raw("", part(rows), format="html")]


def _publish_csv(app: Sphinx, error: Exception | None) -> None:
    made = Path(app.config.optrail_cache, _CSV)
    if error is None and app.builder.format == "html" and made.is_file():
        shutil.copy(made, app.outdir)


def setup(app: Sphinx) -> None:
    app.add_directive(DIRECTIVE, Catalogue)
    app.connect("build-finished", _publish_csv)
