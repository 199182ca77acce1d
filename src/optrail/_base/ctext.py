"""Names and text, made safe for a C file."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import Template

from optrail._base.errors import InputError

_BYTES_A_LINE = 12
#: With any suffix, it is still a file's name on every system.
_LONGEST_NAME = 128
#: C's own, and those that the C libraries of firmware and PCs include in turn.
_STANDARD_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp
    signal stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib
    stdnoreturn string tgmath threads time uchar wchar wctype
    alloca arm_acle endian fcntl features malloc memory newlib pthread reent sched
    strings unistd
"""


def require_name(name: str) -> None:
    """Raise `InputError` unless ``name`` can prefix C identifiers and file names."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is not a C name: use letters, digits and _")
    if len(name) > _LONGEST_NAME:
        raise InputError(
            f"the name is too long: use at most {_LONGEST_NAME} characters"
        )


def require_header_name(name: str) -> None:
    """As `require_name`, and also refuse the name of a standard C header."""
    require_name(name)
    # In lower case, because some file systems ignore case.
    if name.lower() in _STANDARD_HEADERS.split():
        raise InputError(
            f"{name}.h would shadow the standard header <{name.lower()}.h>; use "
            f"another name, such as {name}_model"
        )


def comment(text: str) -> str:
    """A C comment with this text. Characters that could end it early become ``_``."""
    return "/* " + re.sub(r"[^\w .,:;()'\[\]=-]", "_", text, flags=re.ASCII) + " */"


def filled(template: Path, name: str, **fields: object) -> str:
    """A template's text, with the model's name for ``$name`` and ``$NAME``."""
    text = template.read_text(encoding="utf-8")
    return Template(text).substitute(name=name, NAME=name.upper(), **fields)


def byte_rows(data: bytes) -> Iterator[str]:
    """The lines of an array's initializer."""
    for start in range(0, len(data), _BYTES_A_LINE):
        row = data[start : start + _BYTES_A_LINE]
        yield "    0x" + row.hex(" ").replace(" ", ", 0x") + ","
