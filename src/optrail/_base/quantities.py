"""Amounts and their units, as people type them."""

import re
import unicodedata
from fractions import Fraction

from optrail._base.errors import InputError

_QUANTITY = re.compile(
    r"([\d.,][\d.,_' ]{0,30}?)[ -]?([a-zμ][a-zμ -]*)?(?<!-)", re.ASCII
)
#: Digits in groups, as in 65,536. The first group of each pattern is the separator.
_GROUPED = (
    r"[1-9]\d{0,2}([,_' ])\d{3}(?:\1\d{3})*(?:\.\d+)?",
    r"[1-9]\d{0,2}(\.)\d{3}(?:\.\d{3})+",  # One point alone is a decimal point.
    r"\d+(_)\d+(?:_\d+)*",
)
_HEX = re.compile(r"(0x(?:_?[0-9a-f]){1,12}) ?(.*)")
_UNIT = re.compile(r"(?:([kmg])(?:i|ilo|ega|iga|ibi|ebi)?)?(b|bytes?|bits?)?")
_MULTIPLES = {None: 1, "k": 1024, "m": 1024**2, "g": 1024**3}


def ceiling(amount: int, unit: int) -> int:
    """How many whole units hold the amount."""
    return -(-amount // unit)


def plain(typed: object) -> str:
    """Typed text in lower case, with a data sheet's spaces and signs made ordinary."""
    text = unicodedata.normalize("NFKC", str(typed)).replace("’", "'")
    return " ".join(text.lower().split())


def split(text: str) -> tuple[Fraction, str] | None:
    """The positive number and the unit of ``1,024 k`` or ``2,5ms``; else None."""
    found = _QUANTITY.fullmatch(text)
    if not found:
        return None
    digits, unit = found.groups(default="")
    digits = _without_separators(digits).replace(",", ".")
    if not re.fullmatch(r"\d*\.?\d+", digits) or Fraction(digits) == 0:
        return None
    return Fraction(digits), re.sub("[ -]", "", unit)


def _without_separators(digits: str) -> str:
    for pattern in _GROUPED:
        if grouped := re.fullmatch(pattern, digits):
            separator = grouped[1]
            return digits.replace(separator, "")
    return digits


def parse_size(size: float | str | None) -> int | None:
    """Bytes from ``65,536``, ``64K`` or ``1.5MB``. K is 1,024, as on a data sheet."""
    if size is None:
        return None
    total = _bytes_in(plain(size))
    if total is None or total < 1:
        raise InputError(f"{size!r} is not a size; write it as 65536, 64K or 1M")
    return int(total)


def _bytes_in(text: str) -> Fraction | None:
    """The bytes that a size stands for, or None if the text is no size."""
    if hexadecimal := _HEX.fullmatch(text):
        digits, unit_text = hexadecimal.groups()
        number = Fraction(int(digits, 16))
    elif decimal := split(text):
        number, unit_text = decimal
    else:
        number, unit_text = Fraction(0), ""
    unit = _UNIT.fullmatch(unit_text)
    if not unit:
        return None
    multiple, bits_or_bytes = unit.groups()
    total = number * _MULTIPLES[multiple]
    if bits_or_bytes in ("bit", "bits"):
        total /= 8
    _refuse_an_ambiguous_point(text, total, has_multiple=multiple is not None)
    has_lost_its_unit = not multiple and total.denominator != 1 and total < 1000
    return None if has_lost_its_unit else total  # As 1.5 has, where 1.5M was meant.


def _refuse_an_ambiguous_point(text: str, total: Fraction, has_multiple: bool) -> None:
    """Raise `InputError` for ``65.536``, whose point may group thousands."""
    found = re.fullmatch(r"([1-9]\d{0,2})\.(\d{3})( ?[a-z ]*)", text)
    if not found:
        return
    before, after, unit = found.groups()
    if has_multiple and total.denominator == 1 and after != "000":
        return  # 1.125M is a whole number of bytes, and a size that parts really have.
    raise InputError(
        f"{text!r} is ambiguous: its point may group thousands or start a fraction; "
        f"write {before}{after}{unit.upper()}, or a size such as 64K or 1.5M"
    )
