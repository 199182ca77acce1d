"""A .pte as a C header: its bytes, and the sizes of its pools."""

from collections.abc import Iterator
from itertools import chain

from optrail._base import versions
from optrail._base.ctext import byte_rows, comment, require_name
from optrail._executorch.budget import Budget, Caveat
from optrail._pte.program import Pte

ALIGNMENT = 16


def caveats(budget: Budget) -> list[Caveat]:
    """The budget's caveats that concern a size in the header."""
    not_in_header = ("code_bytes", "instructions")
    return [caveat for caveat in budget.caveats if caveat.figure not in not_in_header]


def lines(pte: Pte, budget: Budget, name: str) -> Iterator[str]:
    """The header's lines, made one at a time since they take many times the file."""
    require_name(name)
    prefix, release = name.upper(), versions.installed("executorch")
    opening = [
        comment(f"Written by optrail, for ExecuTorch {release} on a 32-bit Arm core."),
        comment("Include it in one source file: each inclusion holds the array."),
        f"#ifndef OPTRAIL_{prefix}_H",
        f"#define OPTRAIL_{prefix}_H",
        "",
        *_size_macros(pte, budget, prefix),
        "",
        f"static const unsigned char {name}_pte[{prefix}_PTE_BYTES]",
        f"    __attribute__((aligned({prefix}_ALIGNMENT), unused)) = {{",
    ]
    array = byte_rows(pte.storage.data)
    return (f"{line}\n" for line in chain(opening, array, ("};", "", "#endif")))


def _size_macros(pte: Pte, budget: Budget, prefix: str) -> list[str]:
    def define(label: str, value: int) -> str:
        return f"#define {prefix}_{label} {value}u"

    lines = [
        comment("Align the array and every pool to this."),
        define("ALIGNMENT", ALIGNMENT),
        define("PTE_BYTES", budget.pte_bytes),
        define("PLANNED_BYTES", budget.planned_bytes),
        define("METHOD_ALLOCATOR_BYTES", budget.method_allocator_bytes),
        define("TEMP_BYTES", budget.temp_bytes),
    ]
    for caveat in caveats(budget):
        figure = caveat.figure.upper()
        lines.append(comment(f"{figure}, {caveat.status}: {caveat.reason}"))
    if len(pte.methods) > 1 or len(pte.methods[0].arenas) > 1:
        for index, method in enumerate(pte.methods):
            title = f"The planned arenas of method {index}, {method.name}"
            lines += ["", comment(title)]
            for arena, size in enumerate(method.arenas):
                lines.append(define(f"METHOD_{index}_ARENA_{arena}_BYTES", size))
    return lines
