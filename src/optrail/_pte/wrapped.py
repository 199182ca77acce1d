"""A .pte out of what it is kept in: a C array, or a bundle with test cases."""

import re
from mmap import mmap
from pathlib import Path

from optrail._base.errors import InputError
from optrail._pte.flatbuffer import Damaged, FlatBuffer

_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_COMMENT = re.compile(rb"(%s)|/\*.*?\*/|//[^\r\n]*" % _STRING, re.DOTALL)
#: Braces with none inside, or open to the end of the file; or a run of strings.
_INITIALISER = re.compile(rb'\{([^{}"]*+)(\}|\Z)|((?:%s\s*)++)' % _STRING)
_NUMBER = re.compile(
    rb"\s*(?:\([\w:\s]+\))?\s*(-?)(0x[0-9a-f]+|0b[01]+|\d+)[ul]*\s*", re.IGNORECASE
)
_MARKER = re.compile(rb"....(ET|BP)\d\d", re.DOTALL)


def from_bundle(data: bytes | mmap, label: str) -> bytes:
    try:
        buffer = FlatBuffer(data, len(data))
        start, size = buffer.extent(buffer.follow(0), 2, 1)
    except Damaged as error:
        raise InputError(f"{label} is a truncated or damaged bundle: {error}") from None
    return data[start : start + size]


def from_c_array(path: Path) -> bytes:
    source = path.read_bytes()
    if _MARKER.match(source):
        return source  # A .pte under another name.
    if source.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(
            f"{path} is UTF-16, which C compilers refuse; save it as UTF-8"
        )
    source = _COMMENT.sub(lambda found: found[1] or b" ", source)
    source = source.removeprefix(b"\xef\xbb\xbf").replace(b"\\\n", b"")
    if not re.search(rb'[{"]', source):
        source = b"{%s}" % source  # Made to be included between braces.
    programs = []
    for found in _INITIALISER.finditer(source):
        numbers, closing, strings = found.groups()
        if strings:
            if _MARKER.match(program := _from_strings(strings)):
                programs.append(program)
        elif _opens_as_a_program(numbers):
            if not closing:
                raise InputError(f"{path} is truncated: its array has no closing brace")
            programs.append(_from_numbers(numbers, path))
    if not programs:
        raise InputError(f"{path} has no array of bytes that holds a .pte")
    if len(set(programs)) > 1:
        raise InputError(
            f"{path} has {len(programs)} arrays that each hold a .pte; "
            "put the one that you mean in a file of its own"
        )
    return programs[0]


def _byte(item: bytes) -> int | None:
    if not (found := _NUMBER.fullmatch(item)):
        return None
    sign, digits = found.groups()
    octal = re.fullmatch(rb"0[0-7]+", digits)
    try:
        value = int(sign + digits, 8 if octal else 0)
    except ValueError:
        return None
    return value % 256 if -128 <= value < 256 else None


def _opens_as_a_program(numbers: bytes) -> bool:
    first = [_byte(item) or 0 for item in numbers[:4096].split(b",")[:8]]
    return bool(_MARKER.match(bytes(first)))


def _from_numbers(numbers: bytes, path: Path) -> bytes:
    numbers = numbers.rstrip().removesuffix(b",")
    program, start = bytearray(), 0
    # In pieces, since a list of every item would take many times the file.
    while start < len(numbers):
        end = numbers.find(b",", start + (1 << 20))
        items = numbers[start : end if end >= 0 else None].split(b",")
        values = {item: _byte(item) for item in dict.fromkeys(items)}
        for item, value in values.items():
            if value is None:
                text = item.strip()[:40].decode(errors="replace")
                index = len(program) + items.index(item)
                raise InputError(f"{path}: item {index:,}, {text!r}, is not a byte")
        program.extend(values[item] or 0 for item in items)
        start = end + 1 if end >= 0 else len(numbers)
    return bytes(program)


def _from_strings(strings: bytes) -> bytes:
    pieces = (literal[1:-1] for literal in re.findall(_STRING, strings))
    try:
        return b"".join(p.decode("unicode_escape").encode("latin-1") for p in pieces)
    except UnicodeError:
        return b""
