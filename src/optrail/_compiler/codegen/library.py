"""Picks, from the .c files in kernels/, the definitions that a model uses."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from optrail._compiler import gate_tables
from optrail._compiler.literals import TYPES, typed

KERNELS = Path(__file__).parent / "kernels"
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_IDENTIFIER = re.compile(r"\b[A-Za-z]\w*")
_DEFINED_NAME = re.compile(
    r"""
      \#define\ (\w+)                               # A macro.
    | ^struct\ (\w+)\ \{                            # A struct.
    | ^(?:KERNEL|INLINE|ASSEMBLY|static)\ [^(=]*?(\w+)\(  # A function.
    | ^[A-Z_]+\((\w+),                              # A function that a macro writes.
    """,
    re.MULTILINE | re.VERBOSE,
)


@cache
def definitions() -> dict[str, str]:
    """Every function, macro, struct and table by name, with its comment."""
    found = gate_tables.definitions()
    for path in sorted(KERNELS.glob("*.c")):
        for text in path.read_text().strip().split("\n\n"):
            name = _name_defined_by(text)
            if name is None:
                continue
            if name.endswith("_T"):
                for dtype in TYPES:
                    found[typed(name.removesuffix("_T"), dtype)] = _for_type(
                        text, dtype
                    )
            else:
                # A plain function calls the float version of a generic one.
                found[name] = re.sub(r"_T\b", "", text)
    return found


def _name_defined_by(text: str) -> str | None:
    match = _DEFINED_NAME.search(_COMMENT.sub("", text))
    if match is None:
        return None
    return next(name for name in match.groups() if name)


def _for_type(generic: str, dtype: str) -> str:
    """A generic definition, with the element type in its names and in place of T."""
    renamed = re.sub(r"_T\b", typed("", dtype), generic)
    return re.sub(r"\bT\b", TYPES[dtype], renamed)


def needed_by(code: str, own: Mapping[str, str]) -> list[str]:
    """The definitions that ``code`` reaches, each after those that it uses.

    ``own`` has further definitions, which were made for this model.
    """
    available = {**definitions(), **own}
    seen: set[str] = set()
    ordered = []

    def visit(text: str) -> None:
        for name in _IDENTIFIER.findall(_COMMENT.sub("", text)):
            if name in available and name not in seen:
                seen.add(name)
                visit(available[name])
                ordered.append(available[name])

    visit(code)
    return ordered
