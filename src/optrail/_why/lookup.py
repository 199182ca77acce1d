"""Any spelling of an operator, or a pasted message, to what is known about it."""

import functools
from collections.abc import Sequence
from typing import Any

from optrail._base import noise, opnames
from optrail._base.errors import InputError
from optrail._base.versions import warn_if_untried
from optrail._compiler import kernel_list
from optrail._inspect.findings import pasted
from optrail._inspect.findings.pasted import ErrorsPageEntry
from optrail._kernels import kernel_lists
from optrail._kernels.kernel_lists import KernelList
from optrail._torch import schemas
from optrail._why import store
from optrail._why.explanation import Explanation
from optrail._why.facts import describe
from optrail._why.spellings import OverloadIndex, QueryMatch
from optrail._why.verdicts import CAUSE_NEEDS, Verdicts


def why(query: str, *, kernels: Any = ()) -> Explanation:
    """Say whether an operator runs on the portable kernels, and what it becomes.

    ``query`` is any spelling, or a pasted error message. The named kernel lists on
    this machine are always read; ``kernels`` adds paths of your own. On versions other
    than the guide's, the first query of an operator lowers its sample calls.
    """
    return explain([query], kernels)[0]


def explain(queries: Sequence[str], kernels: Any = ()) -> list[Explanation]:
    """Answer several queries at once, so that one worker lowers all their samples."""
    for query in queries:
        if not isinstance(query, str):
            kind = type(query).__name__
            raise InputError(f"expected a name or a message as text, not a {kind}")
    warn_if_untried()
    all_lists = kernel_lists.available() + kernel_list.chosen(kernels)
    searched = list({each.name: each for each in all_lists}.values())
    with noise.silenced():
        import executorch.exir  # noqa: F401  Registers ExecuTorch's own operators.

    listed = [name for each in searched for name in each]
    index = _index_of((*schemas.registered(), *listed, *sorted(opnames.PRIMITIVES)))
    entries = {query: _possible_entries(query, index, searched) for query in queries}
    matches = {}
    for query in queries:
        # A traceback may mention other operators before the one that it is about.
        blamed = entries[query][0].operators if entries[query] else ()
        matches[query] = index.match(query, blamed)
    verdicts = _verdicts_for(list(matches.values()))
    return [
        _answer(query, entries[query], matches[query], verdicts, searched)
        for query in queries
    ]


@functools.lru_cache(maxsize=1)
def _index_of(names: tuple[str, ...]) -> OverloadIndex:
    """The index, which is built again only when the known names change."""
    return OverloadIndex(names)


@functools.cache
def _shipped_verdicts() -> Verdicts:
    return Verdicts(store.shipped())


def _answer(
    query: str,
    entries: Sequence[ErrorsPageEntry],
    match: QueryMatch,
    verdicts: Verdicts,
    searched: Sequence[KernelList],
) -> Explanation:
    """Put together the facts and the verdicts of what one query matched."""
    overloads = tuple(describe(name, searched) for name in match.overloads)
    if match.sources:
        verdict = verdicts.of_sources(match.sources)
    else:
        verdict = verdicts.of(*match.overloads)
    culprits = [describe(name, searched) for name in verdict.culprits]
    return Explanation(
        query,
        overloads,
        suggestions=() if entries else match.suggestions,
        kernel_lists=tuple(each.name for each in searched),
        _verdict=verdict,
        _overload_verdicts=tuple(verdicts.of(name) for name in match.overloads),
        _entries=tuple(entries),
        _culprit_has_kernel=any("portable" in facts.lists for facts in culprits),
    )


def _possible_entries(
    message: str, index: OverloadIndex, searched: Sequence[KernelList]
) -> list[ErrorsPageEntry]:
    """A message's entries, without the causes that its operators' facts rule out."""

    def has(fact: str, operator: str) -> bool:
        names = index.match(operator, [operator]).overloads
        overloads = [describe(name, searched) for name in names]
        if fact == "portable":
            return any("portable" in facts.lists for facts in overloads)
        return any(facts.decomposed for facts in overloads)

    entries = pasted.entries_for(message)
    possible = []
    for entry in entries:
        if entry.kind not in CAUSE_NEEDS or not entry.operators:
            possible.append(entry)
            continue
        fact, needed = CAUSE_NEEDS[entry.kind]
        fitting = [name for name in entry.operators if has(fact, name) == needed]
        if fitting:
            possible.append(pasted.entry(entry.kind, tuple(fitting)))
    has_an_error_left = any(not entry.is_warning for entry in possible)
    return possible if has_an_error_left else entries


def _verdicts_for(matches: Sequence[QueryMatch]) -> Verdicts:
    """The verdicts for the installed versions: shipped, swept, or lowered now."""
    if store.shipped_is_current():
        return _shipped_verdicts()
    if swept := store.swept():
        return Verdicts(swept)
    wanted = {source for match in matches for source in _sources_of(match)}
    in_shipped_order = [source for source in store.shipped() if source in wanted]
    new = sorted(wanted.difference(in_shipped_order))
    return Verdicts(store.on_demand(in_shipped_order + new))


def _sources_of(match: QueryMatch) -> list[str]:
    """The sources of samples to lower for a match, on versions without a sweep."""
    known = [*match.sources, *_shipped_verdicts().sources(match.overloads)]
    if known:
        return known
    # The pinned versions had no sample, so guess where a newer torch would keep one.
    guesses = []
    for overload in match.overloads:
        name = opnames.short(opnames.base(overload))
        is_public_aten = not name.startswith("_") and "::" not in name
        if is_public_aten:
            guesses += [f"op_db:{home}.{name}" for home in ("torch", "F", "Tensor")]
    return guesses
