"""Amounts and their units, as people type them."""

import re
import unicodedata
from fractions import Fraction

from optrail._base.errors import InputError

_QUANTITY = re.compile(
    r"([\d.,][\d.,_' ]{0,30}?)[ -]?([a-zμ][a-zμ -]*)?(?<!-)", re.ASCII
)
_GROUPED = (
    r"[1-9]\d{0,2}([,_' ])\d{3}(?:\1\d{3})*(?:\.\d+)?",
    r"[1-9]\d{0,2}(\.)\d{3}(?:\.\d{3})+",  # One point alone is a decimal point.
    r"\d+(_)\d+(?:_\d+)*",
)
_HEX = re.compile(r"(0x(?:_?[0-9a-f]){1,12}) ?(.*)")
_UNIT = re.compile(r"(?:([kmg])(?:i|ilo|ega|iga|ibi|ebi)?)?(b|bytes?|bits?)?")


def ceiling(amount: int, unit: int) -> int:
    """How many whole units hold the amount."""
    return -(-amount // unit)


def plain(typed: object) -> str:
    """In lower case, with the spaces and signs of a data sheet made ordinary."""
    text = unicodedata.normalize("NFKC", str(typed)).replace("’", "'")
    return " ".join(text.lower().split())


def split(text: str) -> tuple[Fraction, str] | None:
    """The positive number and the unit of ``1,024 k`` or ``2,5ms``; else None."""
    if not (found := _QUANTITY.fullmatch(text)):
        return None
    digits = found[1]
    for pattern in _GROUPED:
        if grouped := re.fullmatch(pattern, digits):
            digits = digits.replace(grouped[1], "")
            break
    digits = digits.replace(",", ".")
    if not re.fullmatch(r"\d*\.?\d+", digits) or not Fraction(digits):
        return None
    return Fraction(digits), re.sub("[ -]", "", found[2] or "")


def parse_size(size: float | str | None) -> int | None:
    """Bytes from ``65,536``, ``64K`` or ``1.5MB``. K is 1,024, as on a data sheet."""
    if size is None:
        return None
    text = plain(size)
    if hexadecimal := _HEX.fullmatch(text):
        found = Fraction(int(hexadecimal[1], 16)), hexadecimal[2]
    else:
        found = split(text) or (Fraction(0), "")
    number, unit = found[0], _UNIT.fullmatch(found[1])
    if unit:
        total = number * 1024 ** " kmg".index(unit[1] or " ")
        if "bit" in (unit[2] or ""):
            total /= 8
        _require_one_reading(text, total, scaled=bool(unit[1]))
        # A small fraction of a byte is a size that has lost its unit.
        if total >= (1 if total.denominator == 1 or unit[1] else 1000):
            return int(total)
    raise InputError(f"{size!r} is not a size; write it as 65536, 64K or 1M")


def _require_one_reading(text: str, total: Fraction, scaled: bool) -> None:
    """Much of the world groups thousands with a point."""
    found = re.fullmatch(r"([1-9]\d{0,2})\.(\d{3})( ?[a-z ]*)", text)
    # 1.125M is a whole number of bytes, and a size that parts really have.
    if found and not (scaled and total.denominator == 1 and found[2] != "000"):
        raise InputError(
            f"{text!r} is ambiguous: its point may group thousands or start a "
            f"fraction; write {found[1]}{found[2]}{found[3].upper()}, or a size "
            "such as 64K or 1.5M"
        )
