"""What the estimates rest on: ExecuTorch's portable kernels on an emulated Cortex-M4.

They were built by GCC 12.2 with hard float, newlib-nano, selective build, no logging
and no program verification. Their time was counted as plain C's is, by the cycle rules.
docs/measurements.md has the method.

code_bytes.json has the runtime, each portable kernel's own code, and the code that
kernels share, each piece with the positions in "own" of the kernels that need it.
"""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from statistics import median_low
from typing import Any

from optrail._base import opnames

RELEASE = "1.4.1"
#: Wherever the data holds a pair of figures, they are for these, in this order.
LEVELS = ("Os", "O2")
#: The most that the runtime and the C library kept in RAM, beside the registry.
STATIC_BYTES = 1280
STACK_BYTES = 2048
#: How far a figure for a file that was not measured may be from the truth.
CODE_MARGIN, INSTRUCTION_MARGIN = 0.10, 0.25
#: A kernel's own figure holds this much that a linked image keeps only once.
COUNTED_TWICE = {"Os": 484, "O2": 234}


@functools.cache
def table(name: str) -> Any:
    """The contents of one of the JSON files beside this module."""
    return json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())


def is_measured(operator: str) -> bool:
    return opnames.short(operator) in table("code_bytes")["own"]


def kernel_bytes(operator: str, level: str, counted_twice: int | None = None) -> int:
    """The bytes of code that only this operator's kernel needs.

    A kernel that is newer than the table counts as the median one. ``counted_twice``
    replaces `COUNTED_TWICE`, for the script that fits that figure.
    """
    own, column = table("code_bytes")["own"], LEVELS.index(level)
    sizes = own.get(opnames.short(operator))
    if not sizes:
        return int(median_low(pair[column] for pair in own.values()))
    if counted_twice is None:
        counted_twice = COUNTED_TWICE[level]
    return max(int(sizes[column]) - counted_twice, 0)


def code_bytes(
    portable: Iterable[str], level: str, counted_twice: int | None = None
) -> int:
    """The bytes of code of the runtime with these portable kernels."""
    sizes, column = table("code_bytes"), LEVELS.index(level)
    names = set(map(opnames.short, portable))
    total = sizes["runtime"][column]
    total += sum(kernel_bytes(name, level, counted_twice) for name in names)
    positions = {index for index, name in enumerate(sizes["own"]) if name in names}
    for *by_level, needed_by in sizes["shared"]:
        if positions.intersection(needed_by):
            total += by_level[column]
    return int(total)
