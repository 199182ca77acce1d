"""The Python equivalents of the commands that take a model or a .pte."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from optrail import _firmware
from optrail._budget import Budget, budget_of, parse_size
from optrail._inspect import targets
from optrail._inspect.targets import MAX_STEPS, Request
from optrail._pte import read_pte
from optrail._records import Report


def inspect(
    target: Any = None,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    kernels: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = "portable",
    atol: float | None = None,
    max_steps: int = MAX_STEPS,
    verbose: bool = False,
    **settings: Any,
) -> Report:
    """Say which operators a model needs and what, if anything, blocks it.

    ``target`` is a module with its example ``args`` and ``kwargs``, an exported
    program, the bytes of a ``.pte``, or a path as on the command line. With none it
    is the guide's LSTM. The model is not changed.

    ``settings`` are ``dynamic_shapes``, ``methods``, ``edge_config``, ``partitioner``
    and ``backend_config``. The other arguments match the flags of ``optrail inspect``.
    A blocked model gives a report; unusable input raises :class:`InputError`.
    """
    request = Request(target, args, kwargs, settings, max_steps, verbose)
    return targets.report(request, kernels, atol)


def budget(
    target: Any = None,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    ram: int | str | None = None,
    flash: int | str | None = None,
    method: str | None = None,
    max_steps: int = MAX_STEPS,
    **settings: Any,
) -> Budget:
    """Work out the flash and RAM that a model needs on a Cortex-M4.

    ``target`` and ``settings`` are as for :func:`inspect`. ``ram`` and ``flash`` are
    limits, such as ``"64K"``. ``method`` counts one method in place of all. A model
    that does not lower raises :class:`InputError`.
    """
    limits = parse_size(ram), parse_size(flash)
    source = targets.pte_source(Request(target, args, kwargs, settings, max_steps))
    return budget_of(read_pte(source), *limits, method)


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
    _firmware.write_header(pte, Path(path), name, overwrite)


def build_flags(pte: bytes | str | os.PathLike[str]) -> list[str]:
    """The CMake arguments that build the kernels of exactly this ``.pte``."""
    return _firmware.build_flags(read_pte(pte))
