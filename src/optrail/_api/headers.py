"""`optrail header` as functions."""

import os
from pathlib import Path

from optrail._base import user_files, versions
from optrail._executorch import array_header
from optrail._executorch.estimating import budget_of
from optrail._executorch.glue import flags
from optrail._pte.reader import PteSource, load_pte, read_pte
from optrail._target.chip import CORTEX_M4


def write_header(
    pte: bytes | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    name: str = "model",
    overwrite: bool = False,
) -> None:
    """Write a C header with the aligned model array and the sizes of its pools.

    ``name`` is the prefix of every identifier. An existing file is replaced only if
    ``overwrite`` is true, which is ``--force`` on the command line.
    """
    write_header_and_advise(pte, Path(path), name, overwrite)


def build_flags(pte: bytes | str | os.PathLike[str]) -> list[str]:
    """The CMake arguments that build the kernels of exactly this ``.pte``.

    For portable kernels that is one argument. A file that needs a further library
    also gets that library's switch, and a kernel registry with room for it.
    """
    return flags.build_flags(read_pte(pte))


def write_header_and_advise(
    source: PteSource, path: Path, name: str, overwrite: bool
) -> tuple[list[str], list[str]]:
    """Write the header. Return the build flags, and what to warn of."""
    versions.warn_if_untried()
    pte = load_pte(source)
    user_files.require_apart(path, source)
    arguments, budget = flags.build_flags(pte), budget_of(pte, CORTEX_M4)
    user_files.write_text(
        path, array_header.lines(pte, budget, name), overwrite=overwrite
    )
    warnings = [
        f"{caveat.figure}, {caveat.status}: {caveat.reason}"
        for caveat in array_header.caveats(budget)
    ]
    linked = flags.libraries(pte)
    if linked != ["executorch", "executorch_kernels"]:
        warnings.append(f"link the CMake targets {', '.join(linked)}")
    if not pte.operators:
        size_flag = flags.registry_size_flag(pte)
        warnings.append(f"add {size_flag}, or the kernel registry keeps its full size")
    return arguments, warnings + flags.also_needed(pte)
