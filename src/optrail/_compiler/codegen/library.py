"""Picks, from the .c files in kernels/, the definitions that a model uses."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from optrail._compiler import gate_tables
from optrail._compiler.literals import TYPES, typed

KERNELS = Path(__file__).parent / "kernels"
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_DEFINED = re.compile(
    r"#define (\w+)|^struct (\w+) \{|^(?:KERNEL|INLINE|static) [^(=]*?(\w+)\("
    r"|^[A-Z_]+\((\w+),",  # A macro that defines the function which it is given.
    re.MULTILINE,
)


@cache
def definitions() -> dict[str, str]:
    """Every function, macro and struct by name, with its comment."""
    found = gate_tables.definitions()
    for path in sorted(KERNELS.glob("*.c")):
        for text in path.read_text().strip().split("\n\n"):
            if not (match := _DEFINED.search(_COMMENT.sub("", text))):
                continue
            name = match[match.lastindex or 0]
            if not name.endswith("_T"):
                found[name] = re.sub(r"_T\b", "", text)
                continue
            for dtype, c_type in TYPES.items():
                version = re.sub(r"_T\b", typed("", dtype), text)
                found[typed(name[:-2], dtype)] = re.sub(r"\bT\b", c_type, version)
    return found


def needed_by(code: str, own: Mapping[str, str]) -> list[str]:
    """The definitions that ``code`` reaches, each after those that it uses."""
    available = {**definitions(), **own}
    seen: set[str] = set()
    ordered = []

    def visit(text: str) -> None:
        for name in re.findall(r"\b[A-Za-z]\w*", _COMMENT.sub("", text)):
            if name in available and name not in seen:
                seen.add(name)
                visit(available[name])
                ordered.append(available[name])

    visit(code)
    return ordered
