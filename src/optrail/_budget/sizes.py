"""Sizes as people type them."""

import re

from optrail._base.errors import InputError


def parse_size(size: int | str | None) -> int | None:
    """Bytes from ``65536``, ``64K`` or ``1.5MB``. K is 1,024, as on a data sheet."""
    if size is None:
        return None
    found = re.fullmatch(
        r"(0x[0-9a-f]{1,12}|\d{1,12}(?:\.\d{1,6})?) ?(?:([kmg])i?)?b?",
        str(size).strip().lower(),
        re.ASCII,
    )
    if found:
        number = int(found[1], 16) if "x" in found[1] else float(found[1])
        if total := int(number * 1024 ** " kmg".index(found[2] or " ")):
            return total
    raise InputError(f"{size!r} is not a size; write it as 65536, 64K or 1M")
