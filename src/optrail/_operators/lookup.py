"""Any spelling of an operator to what is known about it."""

import difflib
from collections import defaultdict
from typing import Any

from optrail._base import noise, opnames
from optrail._base.versions import warn_if_untried
from optrail._kernels import kernel_lists
from optrail._operators.facts import describe
from optrail._operators.records import Explanation
from optrail._torch import schemas


def why(query: str, *, kernels: Any = ()) -> Explanation:
    """Say whether an operator is Core ATen, is decomposed, and has a kernel.

    ``query`` is any spelling, or a pasted error message. The named kernel lists on
    this machine are always read; ``kernels`` adds paths of your own.
    """
    warn_if_untried()
    every = kernel_lists.available() + kernel_lists.chosen(kernels)
    lists = list({found.name: found for found in every}.values())
    with noise.silenced():
        import executorch.exir  # noqa: F401  Registers ExecuTorch's own operators.

    listed = [name for found in lists for name in found] + sorted(opnames.PRIMITIVES)
    index: dict[str, dict[str, str]] = defaultdict(dict)
    for name in schemas.registered() + listed:
        index[opnames.base(name).lower()].setdefault(opnames.key(name), name)
    readings = opnames.readings(query)
    matches = next(filter(None, (_matches(name, index) for name in readings)), [])
    return Explanation(
        query,
        tuple(describe(name, lists) for name in matches),
        () if matches else _suggestions(readings[0] if readings else query, index),
        tuple(found.name for found in lists),
    )


def _matches(reading: str, index: dict[str, dict[str, str]]) -> list[str]:
    family = opnames.base(reading).lower()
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
    if exact := overloads.get(opnames.key(reading)):
        return [exact]
    wanted = opnames.key(reading.lower())
    return [name for key, name in overloads.items() if key.lower() == wanted]


def _squashed(family: str) -> str:
    """Without the underscores between words; those at the ends change the meaning."""
    namespace, _, name = family.partition("::")
    return f"{namespace}::{name[:1]}{name[1:-1].replace('_', '')}{name[1:][-1:]}"


def _suggestions(reading: str, index: dict[str, dict[str, str]]) -> tuple[str, ...]:
    family = opnames.base(reading).lower()[:200]
    if family in index:
        return tuple(index[family].values())
    bare = {name.partition("::")[2]: name for name in sorted(index, reverse=True)}
    wanted = family.rpartition("::")[2]
    close = difflib.get_close_matches(wanted, bare, n=5, cutoff=0.7)
    close += sorted(
        (name for name in bare if len(wanted) > 2 and wanted in name), key=len
    )
    return tuple(bare[name] for name in dict.fromkeys(close))[:5]
