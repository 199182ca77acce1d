"""Any spelling to the overloads that it names. spellings.js follows the same steps."""

import difflib
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from optrail._base import opnames
from optrail._why import store

# These two are tried when a query names nothing. JavaScript must read them alike.
#: A call of a method, such as ``x.relu6()``.
METHOD_CALL = re.compile(r"^\s*[\w.]+\.(\w+)\s*\(", re.ASCII)
#: Words, or the name of a graph's node, such as ``aten_add_tensor_1``.
WORDS = re.compile(
    r"^\s*%?(?:(?:\w*_ops_)?aten_)?(\w[\w ]{0,60}?)(?:_\d+)?\s*$", re.ASCII
)
_MOST_SUGGESTIONS = 5


@dataclass(frozen=True)
class QueryMatch:
    """What a query turned out to name."""

    overloads: tuple[str, ...] = ()
    #: For a layer or function that is not itself an operator: its sources of samples.
    sources: tuple[str, ...] = ()
    #: Similar names, if there is no overload.
    suggestions: tuple[str, ...] = ()


def python_name_of(source: str) -> str:
    """``f.pad`` for ``op_db:F.pad/reflect``; empty where Python has no such name."""
    _kind, _, name_and_variant = source.partition(":")
    name, _, _variant = name_and_variant.partition("/")
    is_inner_call = "@" in source
    if is_inner_call or "aten." in name:
        return ""
    return "".join(opnames.typed(name)).lower()


def _without_inner_underscores(name: str) -> str:
    """``lstmcell`` for ``lstm_cell``. An underscore at either end has a meaning."""
    if len(name) <= 2:
        return name
    return name[0] + name[1:-1].replace("_", "") + name[-1]


def _bare_name(overload: str) -> str:
    """``add`` for ``aten::add.Tensor``, in lower case."""
    return opnames.base(overload).partition("::")[2].lower()


def has_same_name(overload: str, python_name: str) -> bool:
    """Whether a name like ``nn.lstmcell`` or ``torch.fft.rfft`` is the overload's."""
    _home, _, rest = python_name.partition(".")
    in_python = _without_inner_underscores(rest.replace(".", "_"))
    return in_python == _without_inner_underscores(_bare_name(overload))


@functools.cache
def aliases() -> dict[str, QueryMatch]:
    """The Python names that call operators of another name, as `F.unfold` does."""
    shipped = store.shipped()
    sources_by_name = defaultdict(list)
    for source in shipped:
        if python_name := python_name_of(source):
            sources_by_name[python_name].append(source)
    matches = {}
    for python_name, sources in sources_by_name.items():
        trials = [trial for source in sources for trial in shipped[source]]
        main = [trial.main_overload for trial in trials if trial.main_overload]
        overloads = tuple(dict.fromkeys(main)) or trials[0].overloads
        if not any(has_same_name(overload, python_name) for overload in overloads):
            matches[python_name] = QueryMatch(overloads, tuple(sources))
    return matches


def _other_spellings(query: str) -> list[str]:
    """What a method call, some words or a node's name may stand for."""
    if call := METHOD_CALL.match(query):
        return [f"Tensor.{call[1]}"]
    words = WORDS.match(query)
    if not words:
        return []
    name = words[1].replace(" ", "_")
    spellings = [name]
    # A node's name does not say where its overload begins, so try each underscore.
    for index in reversed(range(len(name))):
        if name[index] == "_":
            spellings.append(f"{name[:index]}.{name[index + 1 :]}")
    return spellings


class OverloadIndex:
    """Every known overload, to be looked up by any spelling."""

    def __init__(self, names: Iterable[str]) -> None:
        #: By the family's name in lower case, then by the overload's `opnames.key`.
        self._families: dict[str, dict[str, str]] = {}
        for name in names:
            family = self._families.setdefault(opnames.base(name).lower(), {})
            family.setdefault(opnames.key(name), name)

    def match(self, query: str, blamed: Sequence[str]) -> QueryMatch:
        """Look a query up. ``blamed`` are its culprits, if it is an error message."""
        readings = blamed or opnames.readings(query)
        if found := self._look_up(query, readings):
            return found
        for spelling in _other_spellings(query):
            if found := self._look_up(spelling, opnames.readings(spelling)):
                return found
        likeliest = readings[0] if readings else query
        return QueryMatch(suggestions=self._similar(likeliest))

    def _look_up(self, query: str, readings: Sequence[str]) -> QueryMatch | None:
        """Try the query as an alias, as an operator, then as an alias in any module."""
        typed_home, name = opnames.typed(query)
        if found := self._alias(typed_home + name):
            return found
        for reading in readings:
            if overloads := self._overloads_named(reading):
                return QueryMatch(tuple(overloads))
        for home in opnames.HOMES:
            if found := self._alias(home + name):
                return found
        return None

    def _alias(self, python_name: str) -> QueryMatch | None:
        """The alias of that name, with those of its overloads that exist here."""
        alias = aliases().get(python_name.lower())
        if alias is None:
            return None
        present = tuple(name for name in alias.overloads if self._overloads_named(name))
        return QueryMatch(present, alias.sources) if present else None

    def _overloads_named(self, reading: str) -> list[str]:
        """The overload that a canonical name gives, or all of its family's."""
        family = opnames.base(reading).lower()
        if family not in self._families and family.startswith("aten::"):
            overload_suffix = reading[len(family) :]
            names = []
            for other in self._families_called(family.removeprefix("aten::")):
                names += self._overloads_named(other + overload_suffix)
            return names
        overloads = self._families.get(family, {})
        if "." not in reading:
            return list(overloads.values())
        if exact := overloads.get(opnames.key(reading)):
            return [exact]
        wanted = opnames.key(reading.lower())
        return [name for key, name in overloads.items() if key.lower() == wanted]

    def _families_called(self, bare: str) -> list[str]:
        """The families for a name without a namespace, or a class like LSTMCell."""
        in_any_namespace = [
            family for family in self._families if family.endswith(f"::{bare}")
        ]
        if in_any_namespace:
            return in_any_namespace
        return [
            family
            for family in self._families
            if family.startswith("aten::")
            and _without_inner_underscores(_bare_name(family)) == bare
        ]

    def _similar(self, reading: str) -> tuple[str, ...]:
        """Names to suggest: the family's real overloads, or families spelt alike."""
        family = opnames.base(reading).lower()[:200]  # A query may be a whole log.
        if family in self._families:
            return tuple(self._families[family].values())
        by_bare_name: dict[str, str] = {}
        # In reverse, so that `aten::` wins where two namespaces have one name.
        for known in sorted(self._families, reverse=True):
            by_bare_name[_bare_name(known)] = known
        wanted = family.rpartition("::")[2]
        similar = difflib.get_close_matches(
            wanted, by_bare_name, n=_MOST_SUGGESTIONS, cutoff=0.7
        )
        if len(wanted) > 2:
            similar += sorted(
                (name for name in by_bare_name if wanted in name), key=len
            )
        suggestions = [by_bare_name[name] for name in dict.fromkeys(similar)]
        return tuple(suggestions[:_MOST_SUGGESTIONS])
