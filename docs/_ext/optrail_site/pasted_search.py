"""Search for a pasted error message, with the patterns that the diagnosis uses."""

import json
from typing import Any

from sphinx.application import Sphinx

from optrail._inspect.findings import pasted
from optrail._why.verdicts import CAUSE_NEEDS
from optrail_site import catalogue


def _search_data(app: Sphinx) -> dict[str, Any]:
    """What pasted.js needs: the patterns, and the facts that tell causes apart."""
    facts = sorted({fact for fact, _ in CAUSE_NEEDS.values()})
    operators = {}
    for row in catalogue.read_rows(app.config):
        name = row["operator"].removeprefix("aten::")
        operators[name] = [fact for fact in facts if row[fact] == "yes"]
    return {
        "entries": pasted.search_table(),
        "culprit": pasted.CULPRIT.pattern,
        "needs": CAUSE_NEEDS,
        "operators": operators,
    }


def _add_patterns(
    app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    """Put the search's data into the search page, as JSON."""
    if name == "search":
        # In the page itself, since a page opened from a file may fetch nothing.
        table = json.dumps(_search_data(app), separators=(",", ":"))
        table = table.replace("<", "\\u003c")
        app.add_js_file(None, body=table, type="application/json", id="pasted-patterns")
        app.add_css_file("pasted.css")


def setup(app: Sphinx) -> None:
    app.add_js_file("pasted.js")
    app.connect("html-page-context", _add_patterns)
