"""A pasted error message to its entries on the errors page. It needs no model."""

import re
from typing import Any, NamedTuple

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
#: What shows that a paste holds an error, whether or not a rule knows that error.
ANY_ERROR = re.compile(
    r"(?:error|exception):|traceback \(|undefined reference", re.IGNORECASE
)
#: The kind of the warning that every export of a recurrent layer prints.
HARMLESS = "harmless-weights"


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
    #: True if the pasted message only warns of this fault.
    is_warning: bool


class _Pattern(NamedTuple):
    kind: str
    pattern: str
    is_warning: bool = False


def entry(
    kind: str, operators: tuple[str, ...] = (), is_warning: bool = False
) -> ErrorsPageEntry:
    """The entry for a kind of fault, worded for these operators if there are any."""
    fields = general_fields(operators[0]) if operators else {}
    found = finding(kind, operators, origins=(), message="", **fields)
    advice = ADVICE[kind]
    return ErrorsPageEntry(
        kind, advice.title, found.cause, found.fix, operators, advice.anchor, is_warning
    )


def _patterns() -> list[_Pattern]:
    """Every pattern with its kind of fault: the surest first, and warnings last."""
    patterns = []
    # optrail's own label, as in "Error (not-core)".
    for kind in ADVICE:
        pattern = rf"\berror \({kind}\)"
        if "-" in kind:  # A single word, such as `stft`, would be an operator's name.
            pattern += f"|^{kind}$"
        patterns.append(_Pattern(kind, pattern))
    for label in ("warning", "note"):
        for kind in ADVICE:
            patterns.append(_Pattern(kind, rf"\b{label} \({kind}\)", is_warning=True))
    # Upstream's messages.
    for rule in RULES:
        patterns.append(_Pattern(rule.kind, rule.pasted, rule.is_warning))
    # The headings of the errors page, with any punctuation.
    for kind, advice in ADVICE.items():
        heading = re.sub(r"[^\w ]", ".", advice.title)
        patterns.append(_Pattern(kind, f"^{heading}$"))
    return sorted(patterns, key=lambda pattern: pattern.is_warning)


def entries_for(text: str) -> list[ErrorsPageEntry]:
    """The entries that a message may mean: errors, likeliest first, then warnings."""
    text = one_line(text)
    operators = _culprits(text)
    entries: dict[str, ErrorsPageEntry] = {}
    for kind, pattern, is_warning in _patterns():
        if kind not in entries and re.search(pattern, text, re.IGNORECASE):
            # The operators that an error blames have nothing to do with a warning.
            entries[kind] = entry(kind, () if is_warning else operators, is_warning)
    # "Change nothing" is no answer to a paste that holds anything else.
    if len(entries) > 1 or ANY_ERROR.search(text):
        entries.pop(HARMLESS, None)
    return list(entries.values())


def _culprits(text: str) -> tuple[str, ...]:
    """The operators that a message blames, in their canonical spelling."""
    operators = []
    for match in CULPRIT.finditer(text):
        name = "".join(match.groups(default=""))  # Only one group has matched.
        if "::" not in name and not name.startswith("torch."):
            name = f"torch.ops.{name}"
        operators += opnames.readings(name)
    return tuple(dict.fromkeys(operators))


def search_table() -> list[dict[str, Any]]:
    """The patterns of `entries_for`, for the site's search."""
    return [pattern._asdict() for pattern in _patterns()]


def search_entries() -> dict[str, dict[str, str]]:
    """The general wording of each kind of fault, for the site's search."""
    return {kind: pick(entry(kind), "title cause fix anchor") for kind in ADVICE}
