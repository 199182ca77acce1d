"""A pasted error message to its entries on the errors page. It needs no model."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from optrail._base import opnames
from optrail._display.json import pick
from optrail._inspect.findings.finding import finding
from optrail._inspect.findings.rewrites import general_fields
from optrail._inspect.findings.rules import RULES, one_line
from optrail._inspect.findings.wording import ADVICE

#: Where upstream's messages name the operator that is at fault.
CULPRIT = re.compile(
    r"Operator (\S+) is not|EdgeOpOverload: ([\w.]+)"
    r"|Missing operator: (?:\[\d+\] )?(\S+)"
    r"|kernel '(\S+)' not found|in operator (\S+)|Could not run '(\S+)'"
    r"|Missing out variants: ([^}]*)"
)


class ErrorsPageEntry(NamedTuple):
    """What the errors page says of one kind of fault."""

    kind: str
    title: str
    cause: str
    fix: str
    #: The operators that the pasted message names.
    operators: tuple[str, ...]
    #: The id of its section in errors.html.
    anchor: str


def entry(kind: str, operators: tuple[str, ...] = ()) -> ErrorsPageEntry:
    """The entry for a kind of fault, worded for these operators if there are any."""
    fields = general_fields(operators[0]) if operators else {}
    found = finding(kind, operators, origins=(), message="", **fields)
    advice = ADVICE[kind]
    return ErrorsPageEntry(
        kind, advice.title, found.cause, found.fix, operators, advice.anchor
    )


def _patterns() -> Iterator[tuple[str, str]]:
    """Yield each kind of fault with a pattern that indicates it, the surest first."""
    # optrail's own label, as in "Error (not-core)".
    for kind in ADVICE:
        pattern = rf"\b(?:error|warning|note) \({kind}\)"
        if "-" in kind:  # A single word, such as `stft`, would be an operator's name.
            pattern += f"|^{kind}$"
        yield kind, pattern
    # Upstream's messages.
    for rule in RULES:
        yield rule.kind, rule.pasted
    # The headings of the errors page, with any punctuation.
    for kind, advice in ADVICE.items():
        yield kind, "^" + re.sub(r"[^\w ]", ".", advice.title) + "$"


def entries_for(text: str) -> list[ErrorsPageEntry]:
    """The entries that a message may mean, likeliest first."""
    text = one_line(text)
    kinds = [
        kind for kind, pattern in _patterns() if re.search(pattern, text, re.IGNORECASE)
    ]
    operators = _culprits(text)
    return [entry(kind, operators) for kind in dict.fromkeys(kinds)]


def _culprits(text: str) -> tuple[str, ...]:
    """The operators that a message blames, in their canonical spelling."""
    operators = []
    for match in CULPRIT.finditer(text):
        name = "".join(match.groups(default=""))  # Only one group has matched.
        if "::" not in name and not name.startswith("torch."):
            name = f"torch.ops.{name}"
        operators += opnames.readings(name)
    return tuple(dict.fromkeys(operators))


def search_table() -> list[dict[str, str]]:
    """The patterns of `entries_for`, each with its entry, for the site's search."""
    entries = {kind: entry(kind) for kind in ADVICE}
    return [
        {"pattern": pattern, **pick(entries[kind], "kind title cause fix anchor")}
        for kind, pattern in _patterns()
    ]
