"""Whatever the user names, to a report or a .pte. Imports torch only for a model."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optrail import _files, _kernels, _noise, _versions
from optrail._errors import InputError
from optrail._inspect import pte_report
from optrail._inspect.coverage import Libraries
from optrail._pte import PteSource, read_pte
from optrail._records import Report

MAX_STEPS = 5000


class Blocked(InputError):
    """A model gave no .pte; the report says why."""

    def __init__(self, report: Report) -> None:
        first = report.findings[0]
        super().__init__(
            f"{report.target} is blocked at {report.blocked_at}: "
            f"{first.cause} {first.fix}"
        )


@dataclass(frozen=True)
class Request:
    target: Any = None
    args: Any = None
    kwargs: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    max_steps: int = MAX_STEPS
    verbose: bool = False
    progress: Callable[[str], None] = lambda step: None


def warn_if_untried() -> None:
    for message in _versions.untried():
        warnings.warn(message, stacklevel=3)


def split_target(target: "str | os.PathLike[str]") -> tuple[Path, str]:
    """The path, and the function's name if there is one after a colon."""
    text = os.path.expanduser(target)
    path, colon, name = text.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(text):
        return Path(path), name
    return Path(text), ""


def _given_pte(request: Request) -> PteSource | None:
    target = request.target
    if isinstance(target, bytes | bytearray):
        return target
    if hasattr(target, "executorch_program"):
        return bytes(target.buffer)
    if not isinstance(target, str | os.PathLike):
        return None
    path, function = split_target(target)
    kind = _files.classify(path)
    if function and kind != "py":
        raise InputError(f"{path} is not a .py file, so :{function} names nothing")
    given = request.args is not None or request.kwargs is not None
    if given or request.settings:
        raise InputError(f"{path} brings its own inputs and settings; pass none here")
    return path if kind == "pte" else None


@contextlib.contextmanager
def _job(request: Request) -> Iterator[tuple[Any, str]]:
    request.progress("loading PyTorch and the model")
    with _noise.silenced(request.verbose):
        from optrail import example
        from optrail._inspect import loading
        from optrail._inspect.job import make_job

    target = request.target
    if target is None:
        yield make_job(*example.build(), None, request.settings), "the guide's LSTM"
    elif not isinstance(target, str | os.PathLike):
        job = make_job(target, request.args, request.kwargs, request.settings)
        yield job, type(target).__name__
    else:
        path, function = split_target(target)
        if _files.classify(path) == "pt2":
            yield loading.archive(path, request.verbose), os.fspath(target)
        else:
            with loading.script(path, function or "build") as job:
                yield job, os.fspath(target)


def _lower(
    request: Request, libraries: Libraries, **options: Any
) -> tuple[Report, bytes | None]:
    with _job(request) as (job, label), _noise.silenced(request.verbose):
        from optrail._inspect.model_report import report_on

        return report_on(
            job,
            label,
            libraries,
            request.progress,
            max_steps=request.max_steps,
            **options,
        )


def report(
    request: Request,
    kernels: _kernels.KernelSource | Iterable[_kernels.KernelSource],
    atol: float | None,
) -> Report:
    warn_if_untried()
    chosen = _kernels.chosen(kernels)
    source = _given_pte(request)
    if source is None:
        return _lower(request, Libraries(chosen, _kernels.available()), atol=atol)[0]
    pte = read_pte(source)
    # The other lists only explain a missing kernel, and are slow to read.
    covered = all(_kernels.providers(name, chosen) for name in pte.operators)
    libraries = Libraries(chosen, () if covered else _kernels.available())
    label = "the .pte" if isinstance(source, bytes | bytearray) else os.fspath(source)
    return pte_report.report_on(pte, label, libraries)


def pte_source(request: Request) -> PteSource:
    """The given .pte, or that of the given model."""
    warn_if_untried()
    source = _given_pte(request)
    if source is not None:
        return source
    portable = _kernels.chosen("portable")
    lowered, buffer = _lower(request, Libraries(portable, portable), run=False)
    if buffer is None:
        raise Blocked(lowered)
    return buffer
