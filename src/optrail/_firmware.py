"""A .pte to what a firmware build needs: a C header and selective-build flags."""

import re
from pathlib import Path

from optrail import _files, _kernels, _names, _versions
from optrail._budget import Budget, budget_of
from optrail._errors import InputError
from optrail._program import Pte
from optrail._pte import PteSource, read_pte

ALIGNMENT = 16
_BYTES_A_LINE = 12


def build_flags(pte: Pte) -> list[str]:
    for operator in pte.operators:
        if _names.from_yaml(operator) != operator:
            raise InputError(f"the .pte names an impossible operator: {operator!r}")
    if not pte.operators:
        # An empty list would switch selection off, and so build every kernel.
        return ["-DEXECUTORCH_BUILD_PORTABLE_OPS=OFF"]
    return [f"-DEXECUTORCH_SELECT_OPS_LIST={','.join(pte.operators)}"]


def unselectable(pte: Pte) -> list[str]:
    """Operators that the flags cannot bring, since they are not portable kernels."""
    portable = _kernels.chosen("portable")
    return [name for name in pte.operators if not _kernels.providers(name, portable)]


def write_header(source: PteSource, path: Path, name: str, overwrite: bool) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is not a C name: use letters, digits and _")
    pte = read_pte(source)
    if isinstance(source, bytes | bytearray):
        data = bytes(source)
    elif path.exists() and path.samefile(source):
        raise InputError(f"{path} is the .pte itself; name another file for the header")
    else:
        data = Path(source).read_bytes()
    _files.write_text(path, _header(pte, data, name), overwrite=overwrite)


def _comment(text: str) -> str:
    """Text from a file, made harmless inside a C comment."""
    return "/* " + re.sub(r"[^\w .,:;()'-]", "_", text, flags=re.ASCII) + " */"


def _header(pte: Pte, data: bytes, name: str) -> str:
    prefix, release = name.upper(), _versions.installed("executorch")
    rows = (data[i : i + _BYTES_A_LINE] for i in range(0, len(data), _BYTES_A_LINE))
    lines = [
        _comment(f"Written by optrail, for ExecuTorch {release} on a 32-bit Arm core."),
        _comment("Include it in one source file: each inclusion holds the array."),
        f"#ifndef OPTRAIL_{prefix}_H",
        f"#define OPTRAIL_{prefix}_H",
        "",
        *_sizes(pte, budget_of(pte), prefix),
        "",
        f"static const unsigned char {name}_pte[{prefix}_PTE_BYTES]",
        f"    __attribute__((aligned({prefix}_ALIGNMENT), unused)) = {{",
        *("    0x" + row.hex(" ").replace(" ", ", 0x") + "," for row in rows),
        "};",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"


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
