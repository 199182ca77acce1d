"""A C program that replays recorded calls, for a real board."""

import textwrap
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from optrail._base.compare import Bound, Results
from optrail._base.ctext import filled
from optrail._compiler.literals import literal, literals
from optrail._fit.project_files import include_from_subfolder
from optrail._target import arrays
from optrail._target.interface import Interface, Port

#: Calls are recorded until their vectors take this much flash.
_ENOUGH_BYTES = 8192
#: C has no 16-bit float, so these cross as their bits. Each has this wide an exponent.
_EXPONENT_BITS = {"float16": 5, "bfloat16": 8}
_IS_CLOSE = """
static bool is_close(float actual, float expected, float relative, float absolute) {
    float tolerance = absolute + relative * (expected < 0 ? -expected : expected);
    if (expected != expected) return actual != actual; /* NaN matches NaN. */
    if (expected - expected != 0) return actual == expected; /* An infinity. */
    return actual - expected <= tolerance && expected - actual <= tolerance;
}
"""
_WIDENED = """
/* A 16-bit float, from its bits and the width of its exponent. */
static float widened(uint16_t bits, int width) {
    int digits = 15 - width, exponent = (bits & 0x7fff) >> digits;
    float value = (float)(bits & ((1 << digits) - 1)) / (float)(1 << digits);
    if (exponent == (1 << width) - 1) value = value ? NOT_A_NUMBER : INFINITE;
    else if (exponent) value += 1.0f;
    else exponent = 1;
    exponent -= (1 << (width - 1)) - 1;
    for (; exponent > 0; exponent--) value *= 2.0f;
    for (; exponent < 0; exponent++) value *= 0.5f;
    return bits >> 15 ? -value : value;
}
"""


def selftest_path(name: str) -> str:
    return f"selftest/{name}_selftest.c"


def selftest_text(
    interface: Interface, inputs: Results, expected: Results, bounds: Sequence[Bound]
) -> str:
    """The self-test's C, which replays ``inputs`` and compares within ``bounds``.

    ``expected`` holds None where an output is not to be checked.
    """
    count = _calls_to_keep(interface, expected)
    vectors, arguments, checks = [], [], []
    for number, port in enumerate(interface.inputs):
        rows = [call[number] for call in inputs[:count]]
        vectors.append(_table(f"given_{port.name}", port, rows))
        arguments.append(f"given_{port.name}[call]")
    for number, port in enumerate(interface.outputs):
        vectors.append(f"static {port.c_type} actual_{port.name}[{port.numel or 1}];")
        arguments.append(f"actual_{port.name}")
        known = [call[number] for call in expected[:count]]
        # A stream has no output in its first calls, and perhaps only one at its end.
        first = _first_known(known, default=count)
        rows = list(takewhile(lambda row: row is not None, known[first:]))
        if rows and port.numel:
            vectors.append(_table(f"expected_{port.name}", port, rows))
            due = range(first, first + len(rows))
            checks += _check(port, due, count, bounds[number])
    body = "\n".join(" " * 8 + line for line in checks)
    helpers = ""
    if "is_close(" in body:
        helpers += _IS_CLOSE
    if "widened(" in body:
        helpers += _WIDENED
    return filled(
        Path(__file__).with_name("selftest.c"),
        interface.name,
        include=include_from_subfolder(interface.name),
        calls=count,
        vectors="\n".join(vectors),
        helpers=helpers,
        arguments=", ".join(arguments),
        checks=body,
    )


def _first_known(rows: Sequence[np.ndarray | None], default: int) -> int:
    return next((n for n, row in enumerate(rows) if row is not None), default)


def _calls_to_keep(interface: Interface, expected: Results) -> int:
    """How many calls to record: enough to check each output, and any carried state."""
    needed = 2 if interface.state else 1
    for rows in zip(*expected, strict=True):
        needed = max(needed, _first_known(rows, default=0) + 1)
    call_bytes = sum(port.nbytes for port in (*interface.inputs, *interface.outputs))
    affordable = _ENOUGH_BYTES // max(call_bytes, 1)
    return min(len(expected), max(needed, affordable))


def _check(port: Port, calls: range, count: int, bound: Bound) -> list[str]:
    """The lines of C that compare one output, in ``calls`` out of all ``count``."""
    row = f"call - {calls.start}" if calls.start else "call"
    actual, wanted = f"actual_{port.name}[i]", f"expected_{port.name}[{row}][i]"
    wrong = f"{actual} != {wanted}"
    if port.dtype in _EXPONENT_BITS:
        bits = _EXPONENT_BITS[port.dtype]
        actual, wanted = (f"widened({value}, {bits})" for value in (actual, wanted))
    if "float" in port.dtype:
        allowed = ", ".join(literal(part) for part in bound)
        wrong = f"!is_close((float){actual}, (float){wanted}, {allowed})"
    conditions = []
    if calls.start > 0:
        conditions.append(f"call >= {calls.start}")
    if calls.stop < count:
        conditions.append(f"call < {calls.stop}")
    conditions.append(f"i < {port.numel}")
    return [
        f"for (int i = 0; {' && '.join(conditions)}; i++)",
        f"    if ({wrong})",
        "        return WRONG_OUTPUT;",
    ]


def _table(name: str, port: Port, rows: Sequence[np.ndarray | None]) -> str:
    """A constant C array, with a row for each call."""
    stored = np.uint16 if port.dtype in _EXPONENT_BITS else port.dtype
    lines = [f"static const {port.c_type} {name}[{len(rows)}][{port.numel or 1}] = {{"]
    for row in rows:
        items = literals(np.frombuffer(arrays.packed(row, port), stored)) or ["0"]
        wrapped = textwrap.wrap(f"{{{', '.join(items)}}},", 84, break_on_hyphens=False)
        lines += [f"    {line}" for line in wrapped]
    return "\n".join([*lines, "};"])
