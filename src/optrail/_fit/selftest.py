"""A C program that replays recorded calls, for a real board."""

import textwrap
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from optrail._base.compare import Bound, Results
from optrail._base.ctext import filled
from optrail._compiler.literals import literal, literals
from optrail._target import arrays
from optrail._target.interface import Interface, Port

#: Calls are recorded until their vectors take this much flash.
_ENOUGH_BYTES = 8192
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
    """``expected`` holds None where an output is not to be checked."""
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
        first = next((n for n, row in enumerate(known) if row is not None), count)
        rows = list(takewhile(lambda row: row is not None, known[first:]))
        if rows and port.numel:
            vectors.append(_table(f"expected_{port.name}", port, rows))
            due = range(first, first + len(rows))
            checks += _check(port, due, count, bounds[number])
    body = "\n".join(" " * 8 + line for line in checks)
    return filled(
        Path(__file__).with_name("selftest.c"),
        interface.name,
        calls=count,
        vectors="\n".join(vectors),
        helpers=_IS_CLOSE * ("is_close(" in body) + _WIDENED * ("widened(" in body),
        arguments=", ".join(arguments),
        checks=body,
    )


def _calls_to_keep(interface: Interface, expected: Results) -> int:
    """Enough to check each output, and to see the state carried at least once."""
    size = sum(port.nbytes for port in (*interface.inputs, *interface.outputs))
    firsts = (
        next((n for n, row in enumerate(rows) if row is not None), 0)
        for rows in zip(*expected, strict=True)
    )
    least = max([*firsts, int(bool(interface.state))]) + 1
    return min(len(expected), max(least, _ENOUGH_BYTES // max(size, 1)))


def _check(port: Port, calls: range, count: int, bound: Bound) -> list[str]:
    row = f"call - {calls.start}" if calls.start else "call"
    actual, wanted = f"actual_{port.name}[i]", f"expected_{port.name}[{row}][i]"
    wrong = f"{actual} != {wanted}"
    if port.dtype in ("float16", "bfloat16"):
        bits = 5 if port.dtype == "float16" else 8
        actual, wanted = (f"widened({value}, {bits})" for value in (actual, wanted))
    if "float" in port.dtype:
        allowed = ", ".join(literal(part) for part in bound)
        wrong = f"!is_close((float){actual}, (float){wanted}, {allowed})"
    when = f"call >= {calls.start} && " * (calls.start > 0)
    when += f"call < {calls.stop} && " * (calls.stop < count)
    return [
        f"for (int i = 0; {when}i < {port.numel}; i++)",
        f"    if ({wrong})",
        "        return WRONG_OUTPUT;",
    ]


def _table(name: str, port: Port, rows: Sequence[np.ndarray | None]) -> str:
    stored = np.uint16 if port.dtype in ("float16", "bfloat16") else port.dtype
    lines = [f"static const {port.c_type} {name}[{len(rows)}][{port.numel or 1}] = {{"]
    for row in rows:
        items = literals(np.frombuffer(arrays.packed(row, port), stored)) or ["0"]
        wrapped = textwrap.wrap(f"{{{', '.join(items)}}},", 84, break_on_hyphens=False)
        lines += [f"    {line}" for line in wrapped]
    return "\n".join([*lines, "};"])
