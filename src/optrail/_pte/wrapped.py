"""A .pte out of what it is kept in: a C array, or a bundle with test cases."""

import re
from mmap import mmap
from pathlib import Path

from optrail._base.errors import InputError
from optrail._pte.flatbuffer import Damaged, FlatBuffer

_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
#: A comment; or a string, as group 1, so that no comment is found inside a string.
_COMMENT = re.compile(rb"(%s)|/\*.*?\*/|//[^\r\n]*" % _STRING, re.DOTALL)
#: Braces with none inside, or open to the end of the file; or a run of strings.
_INITIALISER = re.compile(rb'\{([^{}"]*+)(\}|\Z)|((?:%s\s*)++)' % _STRING)
#: An integer literal, perhaps after a cast. The groups are its sign and its digits.
_NUMBER = re.compile(
    rb"\s*(?:\([\w:\s]+\))?\s*(-?)(0x[0-9a-f]+|0b[01]+|\d+)[ul]*\s*", re.IGNORECASE
)
#: How a .pte or a bundle starts.
_MARKER = re.compile(rb"....(ET|BP)\d\d", re.DOTALL)
#: The field of a bundle's root table that holds the program.
_PROGRAM_SLOT = 2
_CHUNK_BYTES = 1 << 20


def from_bundle(data: bytes | mmap, label: str) -> bytes:
    """The .pte inside a ``.bpte``. ``label`` names the file in messages."""
    try:
        buffer = FlatBuffer(data, len(data))
        start, size = buffer.extent(buffer.follow(0), _PROGRAM_SLOT, item_size=1)
    except Damaged as error:
        raise InputError(f"{label} is a truncated or damaged bundle: {error}") from None
    return data[start : start + size]


def from_c_array(path: Path) -> bytes:
    """The .pte that a C file holds as an array of numbers or as string literals."""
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
            program = _from_strings(strings)
            if _MARKER.match(program):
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
    """The byte that an item of an array stands for, or None if it is no byte."""
    found = _NUMBER.fullmatch(item)
    if not found:
        return None
    sign, digits = found.groups()
    octal = re.fullmatch(rb"0[0-7]+", digits)
    try:
        value = int(sign + digits, 8 if octal else 0)
    except ValueError:
        return None
    return value % 256 if -128 <= value < 256 else None


def _opens_as_a_program(numbers: bytes) -> bool:
    """Whether the first eight items of an array are those of a .pte or a bundle."""
    first_items = numbers[:4096].split(b",")[:8]
    return bool(_MARKER.match(bytes(_byte(item) or 0 for item in first_items)))


def _from_numbers(numbers: bytes, path: Path) -> bytes:
    """The bytes of the text between an array's braces."""
    numbers = numbers.rstrip().removesuffix(b",")
    program, start = bytearray(), 0
    # In chunks, since a list of every item would take many times the file.
    while start < len(numbers):
        end = numbers.find(b",", start + _CHUNK_BYTES)
        if end == -1:
            end = len(numbers)
        items = numbers[start:end].split(b",")
        byte_of = {}
        for item in dict.fromkeys(items):  # Each spelling is parsed only once.
            byte = _byte(item)
            if byte is None:
                text = item.strip()[:40].decode(errors="replace")
                index = len(program) + items.index(item)
                raise InputError(f"{path}: item {index:,}, {text!r}, is not a byte")
            byte_of[item] = byte
        program.extend(byte_of[item] for item in items)
        start = end + 1
    return bytes(program)


def _from_strings(strings: bytes) -> bytes:
    """The bytes of adjacent string literals; empty if their escapes are no bytes."""
    pieces = (literal[1:-1] for literal in re.findall(_STRING, strings))
    try:
        return b"".join(p.decode("unicode_escape").encode("latin-1") for p in pieces)
    except UnicodeError:
        return b""
