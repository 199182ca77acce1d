"""Whatever the user names, resolved once. Imports torch only for a model."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optrail._base import file_kinds, noise, progress, versions
from optrail._base.errors import InputError
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.report import Blocked
from optrail._kernels import kernel_lists
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.reader import PteSource

if TYPE_CHECKING:
    from optrail._torch.job import Job

MAX_STEPS = 5000


@dataclass(frozen=True)
class Target:
    """A ``.pte`` that is not yet read, or a model that is ready to lower."""

    label: str
    pte: PteSource | None = None
    job: Job | None = None
    #: With a model, every named kernel list. Reading them may warn, so it comes first.
    known_lists: Sequence[KernelList] = ()


@contextlib.contextmanager
def resolved(
    target: Any,
    args: Any,
    kwargs: Any,
    settings: Mapping[str, Any],
    verbose: bool = False,
) -> Iterator[Target]:
    """With a model, upstream is silenced and a script's imports work in the block."""
    versions.warn_if_untried()
    if hasattr(target, "executorch_program"):
        target = bytes(target.buffer)
    if isinstance(target, bytes | bytearray):
        yield Target("the .pte", pte=target)
        return
    kind = None
    if isinstance(target, str | os.PathLike):
        path, function = path_of(target)
        kind = file_kinds.classify(path)
        if function and kind != "py":
            raise InputError(f"{path} is not a .py file, so :{function} names nothing")
        if args is not None or kwargs is not None or settings:
            raise InputError(
                f"{path} brings its own inputs and settings; pass none here"
            )
        if kind == "pte":
            yield Target(os.fspath(path), pte=path)
            return
    known = kernel_lists.available()
    progress.step("loading PyTorch and the model")
    with noise.TURN, contextlib.ExitStack() as stack:
        with noise.silenced(verbose):
            from optrail import example
            from optrail._inspect.model import loading
            from optrail._torch import modes
            from optrail._torch.job import make_job
        label = os.fspath(target) if kind else type(target).__name__
        if kind == "py":  # What the script itself prints is shown.
            job = stack.enter_context(loading.script(path, function or "build"))
        stack.enter_context(noise.silenced(verbose))
        if target is None:
            (target, args), label = example.build(), "the guide's LSTM"
        if kind == "pt2":
            job = loading.archive(path)
        elif not kind:
            job = make_job(target, args, kwargs, settings)
        with modes.restored():
            yield Target(label, job=job, known_lists=known)


def path_of(target: str | os.PathLike[str]) -> tuple[Path, str]:
    """The path, and the function's name if there is one after a colon."""
    text = os.path.expanduser(target)
    path, colon, name = text.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(text):
        return Path(path), name
    return Path(text), ""


def as_exported(target: Target, max_steps: int) -> tuple[PteSource, list[str]]:
    """The given ``.pte``, or that of the given model just as it is.

    Also the methods with a size that has no bound, which only a model can tell.
    """
    if target.job is None:
        assert target.pte is not None
        return target.pte, []
    from optrail._inspect.model.dimensions import unbounded
    from optrail._inspect.model.model_report import report_on

    lists = Libraries.only("portable")
    report, lowered = report_on(target.job, target.label, lists, max_steps, run=False)
    if lowered.program is None:
        raise Blocked(report)
    open_ended = [name for name, it in lowered.exported.items() if unbounded(it)]
    return bytes(lowered.program.buffer), open_ended
