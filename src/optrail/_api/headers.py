"""`optrail header` as functions."""

import os
from pathlib import Path

from optrail._base import files, versions
from optrail._budget.compute import budget_of
from optrail._firmware import array_header
from optrail._pte.reader import PteSource, load_pte, read_pte


def write_header(
    pte: bytes | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    name: str = "model",
    overwrite: bool = False,
) -> None:
    """Write a C header with the aligned model array and the sizes of its pools.

    ``name`` prefixes every identifier. An existing file is kept unless ``overwrite``.
    """
    hand_over(pte, Path(path), name, overwrite)


def build_flags(pte: bytes | str | os.PathLike[str]) -> list[str]:
    """The CMake arguments that build the kernels of exactly this ``.pte``."""
    return array_header.build_flags(read_pte(pte))


def hand_over(
    source: PteSource, path: Path, name: str, overwrite: bool
) -> tuple[list[str], list[str]]:
    """Write the header. Return the build flags, and what to warn of."""
    versions.warn_if_untried()
    pte = load_pte(source)
    files.require_apart(path, source)
    flags, budget = array_header.build_flags(pte), budget_of(pte)
    files.write_text(path, array_header.lines(pte, budget, name), overwrite=overwrite)
    warnings = [f"{c.figure}, {c.status}: {c.reason}" for c in budget.caveats]
    if others := array_header.unselectable(pte):
        warnings.append(f"also link a library that has {', '.join(others)}")
    return flags, warnings
