"""Any spelling of an operator to what is known about it."""

import difflib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from optrail import _facts, _kernels, _names, _noise
from optrail._facts import OperatorFacts
from optrail._inspect.targets import warn_if_untried
from optrail._view import Block, View


@dataclass(frozen=True)
class Explanation(View):
    """What :func:`why` found for one query. It displays as a table."""

    #: The text that was asked about.
    query: str
    #: The overloads that it names.
    overloads: tuple[OperatorFacts, ...]
    #: Similar names, when it names none.
    suggestions: tuple[str, ...]
    #: The kernel lists that were read.
    kernel_lists: tuple[str, ...]

    @property
    def found(self) -> bool:
        """Whether the query names an operator."""
        return bool(self.overloads)

    @property
    def core(self) -> bool:
        """Whether any of the overloads is Core ATen."""
        return any(facts.core for facts in self.overloads)

    def _blocks(self) -> list[Block]:
        from optrail._render.why import why_blocks

        return why_blocks([self])


def why(query: str, *, kernels: Any = ()) -> Explanation:
    """Say whether an operator is Core ATen, is decomposed, and has a kernel.

    ``query`` is any spelling, or a pasted error message. The named kernel lists on
    this machine are always read; ``kernels`` adds paths of your own.
    """
    warn_if_untried()
    every = _kernels.available() + _kernels.chosen(kernels)
    lists = list({found.name: found for found in every}.values())
    with _noise.silenced():
        import executorch.exir  # noqa: F401  Registers ExecuTorch's own operators.

    listed = [name for found in lists for name in found] + sorted(_names.PRIMITIVES)
    index: dict[str, dict[str, str]] = defaultdict(dict)
    for name in _facts.registered() + listed:
        index[_names.base(name).lower()].setdefault(_names.key(name), name)
    readings = _names.readings(query)
    matches = next(filter(None, (_matches(name, index) for name in readings)), [])
    return Explanation(
        query,
        tuple(_facts.describe(name, lists) for name in matches),
        () if matches else _suggestions(readings[0] if readings else query, index),
        tuple(found.name for found in lists),
    )


def _matches(reading: str, index: dict[str, dict[str, str]]) -> list[str]:
    family = _names.base(reading).lower()
    if family not in index and family.startswith("aten::"):
        # A name typed without its namespace, or a class name such as LSTMCell.
        bare = family.removeprefix("aten::")
        same = [name for name in index if name.endswith(f"::{bare}")] or [
            name for name in index if _squashed(name) == f"aten::{bare}"
        ]
        overload = reading[len(family) :]
        return [found for name in same for found in _matches(name + overload, index)]
    overloads = index.get(family, {})
    if "." not in reading:
        return list(overloads.values())
    if exact := overloads.get(_names.key(reading)):
        return [exact]
    wanted = _names.key(reading.lower())
    return [name for key, name in overloads.items() if key.lower() == wanted]


def _squashed(family: str) -> str:
    """Without the underscores between words; those at the ends change the meaning."""
    namespace, _, name = family.partition("::")
    return f"{namespace}::{name[:1]}{name[1:-1].replace('_', '')}{name[1:][-1:]}"


def _suggestions(reading: str, index: dict[str, dict[str, str]]) -> tuple[str, ...]:
    family = _names.base(reading).lower()[:200]
    if family in index:
        return tuple(index[family].values())
    bare = {name.partition("::")[2]: name for name in sorted(index, reverse=True)}
    wanted = family.rpartition("::")[2]
    close = difflib.get_close_matches(wanted, bare, n=5, cutoff=0.7)
    close += sorted(
        (name for name in bare if len(wanted) > 2 and wanted in name), key=len
    )
    return tuple(bare[name] for name in dict.fromkeys(close))[:5]
