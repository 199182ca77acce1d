"""Search for a pasted error or an operator, with the data that `optrail why` uses."""

from collections import defaultdict
from typing import Any

from sphinx.application import Sphinx

from optrail._base import opnames
from optrail._inspect.findings import pasted
from optrail._why import spellings, store
from optrail._why.explanation import verdict_paragraphs
from optrail._why.verdicts import CAUSE_NEEDS, Verdict, Verdicts
from optrail_site import catalogue


def _verdicts_by_name(overloads: list[str]) -> dict[str, Verdict]:
    """The verdict on each overload, on each family of them, and on each alias."""
    verdicts = Verdicts(store.swept())
    families = defaultdict(list)
    for name in overloads:
        families[opnames.base(name)].append(name)
    found = {name: verdicts.of(name) for name in overloads}
    found |= {family: verdicts.of(*names) for family, names in families.items()}
    for alias, match in spellings.aliases().items():
        found[alias] = verdicts.of_sources(match.sources)
    return found


def _verdict_data(overloads: list[str]) -> dict[str, Any]:
    """Each distinct verdict as labelled sentences, and each name's place among them."""
    places: dict[Verdict, int] = {}
    place_by_name = {}
    for name, verdict in _verdicts_by_name(overloads).items():
        if verdict.trial:
            place_by_name[name] = places.setdefault(verdict, len(places))
    sentences = [
        [(paragraph.label, paragraph.text) for paragraph in verdict_paragraphs(verdict)]
        for verdict in places
    ]
    return {"verdicts": sentences, "verdictOf": place_by_name}


def _search_data(app: Sphinx) -> dict[str, Any]:
    """What pasted.js needs: the patterns, the entries, and what operators do."""
    rows = catalogue.read_rows(app.config)
    facts = sorted({fact for fact, _ in CAUSE_NEEDS.values()})
    operators = {}
    for row in rows:
        name = row["operator"].removeprefix("aten::")
        operators[name] = [fact for fact in facts if row[fact] == "yes"]
    return {
        "patterns": pasted.search_table(),
        "entries": pasted.search_entries(),
        "culprit": pasted.CULPRIT.pattern,
        "anyError": pasted.ANY_ERROR.pattern,
        "harmless": pasted.HARMLESS,
        "needs": CAUSE_NEEDS,
        "operators": operators,
        "spellings": catalogue.spelling_rules(),
        **_verdict_data([row["operator"] for row in rows]),
    }


def _add_patterns(
    app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    """Put the search's data into the search page, as JSON."""
    if name == "search":
        # In the page itself, since a page opened from a file may fetch nothing.
        table = catalogue.script_json(_search_data(app))
        app.add_js_file(None, body=table, type="application/json", id="pasted-patterns")
        app.add_js_file("spellings.js")
        app.add_css_file("pasted.css")


def setup(app: Sphinx) -> None:
    app.add_js_file("pasted.js")
    app.connect("html-page-context", _add_patterns)
