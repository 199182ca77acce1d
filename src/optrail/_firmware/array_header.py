"""A .pte to what a firmware build needs: a C header and selective-build flags."""

import re
from collections.abc import Iterator
from itertools import chain

from optrail._base import opnames, versions
from optrail._base.errors import InputError
from optrail._budget.records import Budget
from optrail._kernels import kernel_lists
from optrail._pte.records import Pte

ALIGNMENT = 16
_BYTES_A_LINE = 12


def build_flags(pte: Pte) -> list[str]:
    for operator in pte.operators:
        if opnames.from_yaml(operator) != operator:
            raise InputError(f"the .pte names an impossible operator: {operator!r}")
    if not pte.operators:
        # An empty list would switch selection off, and so build every kernel.
        return ["-DEXECUTORCH_BUILD_PORTABLE_OPS=OFF"]
    return [f"-DEXECUTORCH_SELECT_OPS_LIST={','.join(pte.operators)}"]


def unselectable(pte: Pte) -> list[str]:
    """Operators that the flags cannot bring, since they are not portable kernels."""
    portable = kernel_lists.chosen("portable")
    return [
        name for name in pte.operators if not kernel_lists.providers(name, portable)
    ]


def _comment(text: str) -> str:
    """Text from a file, made harmless inside a C comment."""
    return "/* " + re.sub(r"[^\w .,:;()'-]", "_", text, flags=re.ASCII) + " */"


def lines(pte: Pte, budget: Budget, name: str) -> Iterator[str]:
    """The header, a line at a time: whole, it would take many times the file."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is not a C name: use letters, digits and _")
    data = pte._data
    prefix, release = name.upper(), versions.installed("executorch")
    rows = (data[i : i + _BYTES_A_LINE] for i in range(0, len(data), _BYTES_A_LINE))
    opening = [
        _comment(f"Written by optrail, for ExecuTorch {release} on a 32-bit Arm core."),
        _comment("Include it in one source file: each inclusion holds the array."),
        f"#ifndef OPTRAIL_{prefix}_H",
        f"#define OPTRAIL_{prefix}_H",
        "",
        *_sizes(pte, budget, prefix),
        "",
        f"static const unsigned char {name}_pte[{prefix}_PTE_BYTES]",
        f"    __attribute__((aligned({prefix}_ALIGNMENT), unused)) = {{",
    ]
    array = ("    0x" + row.hex(" ").replace(" ", ", 0x") + "," for row in rows)
    return (f"{line}\n" for line in chain(opening, array, ("};", "", "#endif")))


def _sizes(pte: Pte, budget: Budget, prefix: str) -> list[str]:
    def define(label: str, value: int) -> str:
        return f"#define {prefix}_{label} {value}u"

    lines = [
        _comment("Align the array and every pool to this."),
        define("ALIGNMENT", ALIGNMENT),
        define("PTE_BYTES", budget.pte_bytes),
        define("PLANNED_BYTES", budget.planned_bytes),
        define("METHOD_ALLOCATOR_BYTES", budget.method_allocator_bytes),
        define("TEMP_BYTES", budget.temp_bytes),
        *(
            _comment(f"{c.figure.upper()}, {c.status}: {c.reason}")
            for c in budget.caveats
        ),
    ]
    if len(pte.methods) > 1 or len(pte.methods[0].arenas) > 1:
        for index, method in enumerate(pte.methods):
            lines += [
                "",
                _comment(f"The planned arenas of method {index}, {method.name}"),
            ]
            for arena, size in enumerate(method.arenas):
                lines.append(define(f"METHOD_{index}_ARENA_{arena}_BYTES", size))
    return lines
