"""The `operator-catalogue` directive: the summary, the gaps or the table."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from html import escape
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util.docutils import SphinxDirective

from optrail._base import opnames
from optrail._display import html
from optrail._display.blocks import Block, Paragraph, Table
from optrail._kernels import kernel_lists
from optrail._why import spellings, store, trials
from optrail._why.verdicts import Verdicts

DIRECTIVE = "operator-catalogue"
_CSV = "operators.csv"
_FACTS = {
    "core_aten": "Core ATen",
    "composite": "Composite",
    "decomposed": "Decomposed",
    "portable": "Portable kernel",
    "aten_list": "ATen list",
    "onnx": "ONNX",
}
_ABSENT = {
    "aten_list": (
        "This build of the site has no column for the ATen kernel list. To add it, "
        f"{kernel_lists.HOW_TO_GET}."
    ),
    "onnx": "ONNX has no column in this build, because onnxscript is not installed.",
}
_BLOCKED = {
    "export": "Refused by export",
    "edge": "Refused by to_edge",
    "executorch": "Refused by to_executorch",
    "kernels": "No portable kernel",
    "execute": "Fails in a kernel",
    "compare": "Differs from PyTorch",
}
_FILTER = """<p id="catalogue-filter" hidden>
<label>Operator <input type="search" id="catalogue-text" placeholder="nn.LSTM"
 autocapitalize="off" spellcheck="false"></label>
<label>Runs <select id="catalogue-runs"><option value="">any<option>yes<option>no
<option>not known</select></label>
<label><input type="checkbox" id="catalogue-gaps"> Only Core ATen without a portable
kernel</label> <output id="catalogue-count"></output></p>
<p id="catalogue-empty" role="status" hidden></p>"""
_Rows = list[dict[str, str]]


def ensure_csv(cache: Path) -> Path:
    """Write the catalogue's CSV into the cache, unless it is there and up to date."""
    path = cache / _CSV
    sweep = store.sweep_file()
    if path.is_file():
        is_stale = sweep.is_file() and sweep.stat().st_mtime > path.stat().st_mtime
        if not is_stale:
            return path
    # In a fresh process, so that no tutorial's registrations can change it.
    command = [sys.executable, "-m", "optrail._why.catalogue"]
    path.write_bytes(subprocess.check_output(command))
    return path


def read_rows(config: Config) -> _Rows:
    """The rows of the cached CSV; none if no page has the catalogue."""
    path = Path(config.optrail_cache, _CSV)
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    return list(csv.DictReader(io.StringIO(text)))


def _name(row: dict[str, str]) -> str:
    return escape(row["operator"].removeprefix("aten::"))


def _is_gap(row: dict[str, str]) -> bool:
    """Whether an overload is Core ATen and yet has no portable kernel."""
    return row["core_aten"] == "yes" and row["portable"] == "no"


def _summary(rows: _Rows) -> str:
    """The table of how many overloads have each verdict and each fact."""
    verdicts = Counter(row["runs"] for row in rows)
    totals = [("All", len(rows))]
    totals += [(f"Runs: {word}", verdicts[word]) for word in ("yes", "no", "not known")]
    for key, title in _FACTS.items():
        if key in rows[0]:
            totals.append((title, [row[key] for row in rows].count("yes")))
    blocks: list[Block] = [Table(("Column", "Overloads"), totals)]
    blocks += [
        Paragraph(text, tone="note")
        for key, text in _ABSENT.items()
        if key not in rows[0]
    ]
    return html.fragment(blocks)


def _gaps(rows: _Rows) -> str:
    """The paragraph that links to each Core ATen overload without a portable kernel."""
    names = [_name(row) for row in rows if _is_gap(row)]
    links = [f'<a href="#op-{name}"><code>{name}</code></a>' for name in names]
    return (
        f'<div class="optrail"><p>There are {len(links)}: {", ".join(links)}.</p></div>'
    )


def _provenance(rows: _Rows) -> str:
    """The paragraph that says which versions the verdicts are for, if there are any."""
    if any(row["sample"] for row in rows):
        return f"<p>The verdicts are for {escape(trials.libraries())}.</p>"
    text = (
        f"No sample calls have been lowered with {trials.libraries()}, so every "
        "verdict here is not known. `optrail why NAME` finds one operator's verdict. "
        "`make verdicts` finds them all, and the next build of the site shows them."
    )
    return html.fragment([Paragraph(text, tone="warning")])


def _listed(names: str) -> str:
    """A CSV cell of operators as HTML, with their short names."""
    return escape(", ".join(map(opnames.short, names.split())))


def _becomes(row: dict[str, str]) -> str:
    """The cell that says what an overload becomes, and what blocks it."""
    becomes = _listed(row["becomes"])
    culprits = _listed(row["culprits"])
    blocked_at = row["blocked_at"]
    parts = []
    if becomes and becomes != culprits:
        parts.append(becomes)
    elif not becomes and row["runs"] == "yes":
        parts.append("no operator")
    if blocked_at and culprits:
        parts.append(f"<b>{_BLOCKED[blocked_at]}: {culprits}</b>")
    elif blocked_at:
        parts.append(f"<b>{_BLOCKED[blocked_at]}</b>")
    if row["exception"]:
        parts.append(f"<i>Some calls {'run' if blocked_at else 'do not run'}.</i>")
    return " ".join(parts)


def _leads(rows: _Rows) -> set[str | None]:
    """The overload whose verdict `why` gives for each name that has several."""
    families = defaultdict(list)
    for row in rows:
        families[opnames.base(row["operator"])].append(row["operator"])
    verdicts = Verdicts(store.swept())
    leads = set()
    for overloads in families.values():
        if len(overloads) > 1 and (trial := verdicts.of(*overloads).trial):
            leads.add(trial.main_overload)
    return leads


def _row(row: dict[str, str], facts: list[str], leads: set[str | None]) -> str:
    """One overload as a row of HTML, with the attributes that the script filters by."""
    name = _name(row)
    attributes = f'id="op-{name}"'
    if _is_gap(row):
        attributes += " data-gap"
    if row["operator"] in leads:
        attributes += " data-lead"
    verdict_class = "" if row["runs"] == "not known" else f" class={row['runs']}"
    fact_cells = ["" if row[key] == "no" else row[key] for key in facts]
    # Closing tags are optional in a table, and there are thousands of rows.
    return (
        f'<tr {attributes}><td><a href="#op-{name}">{name}</a>'
        f" <td{verdict_class}>{row['runs']}<td>{_becomes(row)}"
        + "".join(f"<td>{cell}" for cell in fact_cells)
    )


def spelling_rules() -> dict[str, Any]:
    """What spellings.js needs to read a name as `why` does."""
    return {
        "inText": [
            [regex.pattern, bool(regex.flags & re.IGNORECASE)]
            for regex in opnames.IN_TEXT
        ],
        "typed": opnames.TYPED.pattern,
        "methodCall": spellings.METHOD_CALL.pattern,
        "words": spellings.WORDS.pattern,
        "homes": {home: pattern.pattern for home, pattern in opnames.HOMES.items()},
        "aliases": {
            name: match.overloads for name, match in spellings.aliases().items()
        },
    }


def script_json(data: object) -> str:
    """JSON that is safe inside a `script` element."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _table(rows: _Rows) -> str:
    """The whole catalogue as HTML, with its filter and its link to the CSV."""
    facts = [key for key in _FACTS if key in rows[0]]
    titles = ["Overload", "Runs", "Becomes", *(_FACTS[key] for key in facts)]
    head = "".join(f"<th><span>{title}</span></th>" for title in titles)
    # On a phone, the stylesheet writes each title in the cell.
    labels = ";".join(f"--title-{n}:'{title}'" for n, title in enumerate(titles, 1))
    leads = _leads(rows)
    # Few readers look for an internal operator, whose name starts with an underscore.
    public_first = sorted(rows, key=lambda row: _name(row).startswith("_"))
    body = "".join(_row(row, facts, leads) for row in public_first)
    return (
        f'{_provenance(rows)}<div class="optrail" id="catalogue">{_FILTER}'
        '<div class="optrail-scroll" tabindex="0">'
        f'<table style="{labels}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div></div>"
        f'<p><a id="catalogue-csv" href="{_CSV}" download>Download these rows as '
        "CSV</a>, which also has each sample call.</p>"
        '<script type="application/json" id="catalogue-spellings">'
        f"{script_json(spelling_rules())}</script>"
        '<script defer src="_static/spellings.js"></script>'
        '<script defer src="_static/catalogue.js"></script>'
    )


class Catalogue(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        ensure_csv(Path(self.config.optrail_cache))
        if (
            not store.shipped_is_current()
        ):  # The fingerprint covers only the package's files.
            self.env.note_dependency(store.sweep_file())
        (part,) = self.arguments
        to_html = {"summary": _summary, "gaps": _gaps, "table": _table}[part]
        text = to_html(read_rows(self.config))
        # The search page gives an operator's verdict itself, in place of table cells.
        return [nodes.raw("", text, format="html", classes=["no-search"])]


def _link_stylesheet(
    app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    if 'id="catalogue"' in context.get("body", ""):
        app.add_css_file("catalogue.css", priority=900)


def _publish_csv(app: Sphinx, error: Exception | None) -> None:
    """Copy the CSV into the built site, and again as a script."""
    path = Path(app.config.optrail_cache, _CSV)
    if error is None and app.builder.format == "html" and path.is_file():
        shutil.copy(path, app.outdir)
        # A page opened from a file may load a script, but not fetch the CSV to filter.
        script = f"window.catalogueCsv = {json.dumps(path.read_text('utf-8'))};"
        Path(app.outdir, f"{_CSV}.js").write_text(script, encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.add_directive(DIRECTIVE, Catalogue)
    app.connect("html-page-context", _link_stylesheet)
    app.connect("build-finished", _publish_csv)
