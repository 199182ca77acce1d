"""A pasted error message to its entries on the errors page. It needs no model."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from optrail._base import opnames
from optrail._inspect.findings.finding import finding
from optrail._inspect.findings.rewrites import general_fields
from optrail._inspect.findings.rules import RULES, one_line
from optrail._inspect.findings.wording import ADVICE

#: Where upstream's messages name the operator that is at fault.
_CULPRIT = re.compile(
    r"Operator (\S+) is not|EdgeOpOverload: ([\w.]+)"
    r"|Missing operator: (?:\[\d+\] )?(\S+)"
    r"|kernel '(\S+)' not found|in operator (\S+)|Could not run '(\S+)'"
    r"|Missing out variants: ([^}]*)"
)


class Entry(NamedTuple):
    kind: str
    title: str
    cause: str
    fix: str
    operators: tuple[str, ...]
    #: The id of its section in errors.html.
    anchor: str


def entry(kind: str, operators: tuple[str, ...] = ()) -> Entry:
    fields = general_fields(operators[0]) if operators else {}
    found, advice = finding(kind, operators, (), "", **fields), ADVICE[kind]
    return Entry(kind, advice.title, found.cause, found.fix, operators, advice.anchor)


def _patterns() -> Iterator[tuple[str, str]]:
    for kind in ADVICE:
        # optrail's own label. Bare, a word such as `stft` is an operator's name.
        bare = f"|^{kind}$" if "-" in kind else ""
        yield kind, rf"\b(?:error|warning|note) \({kind}\){bare}"
    yield from ((rule.kind, rule.pasted) for rule in RULES)
    for kind, advice in ADVICE.items():
        yield kind, "^" + re.sub(r"[^\w ]", ".", advice.title) + "$"


def entries_for(text: str) -> list[Entry]:
    """The entries that a message may mean, likeliest first."""
    text = one_line(text)
    kinds = [kind for kind, p in _patterns() if re.search(p, text, re.IGNORECASE)]
    named = (name for found in _CULPRIT.findall(text) for name in found if name)
    operators = dict.fromkeys(
        operator
        for name in named
        for operator in opnames.readings(name if "::" in name else _dotted(name))
    )
    return [entry(kind, tuple(operators)) for kind in dict.fromkeys(kinds)]


def _dotted(name: str) -> str:
    return name if name.startswith("torch.") else f"torch.ops.{name}"


def search_table() -> list[dict[str, str]]:
    """The same patterns in the same order, for the site's search."""
    shown = ("kind", "title", "cause", "fix", "anchor")
    entries = {kind: entry(kind) for kind in ADVICE}
    return [
        {"pattern": pattern} | {key: getattr(entries[kind], key) for key in shown}
        for kind, pattern in _patterns()
    ]
