"""Whatever the user names, resolved once. Imports torch only for a model."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optrail._api.onnx_files import Shapes, Values, require_onnx
from optrail._base import file_kinds, noise, progress, versions
from optrail._base.errors import InputError
from optrail._compiler.errors import Refused as Refused
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.report import Blocked
from optrail._kernels import kernel_lists
from optrail._kernels.kernel_lists import KernelList
from optrail._pte.reader import PteSource

if TYPE_CHECKING:
    from optrail._torch.job import Job


@dataclass(frozen=True)
class Target:
    """A ``.pte`` that is not yet read, or a model that is ready to lower."""

    label: str
    pte: PteSource | None = None
    job: Job | None = None
    #: With a model, every named kernel list that this machine has.
    known_lists: Sequence[KernelList] = ()


@contextlib.contextmanager
def resolved(
    target: Any,
    args: Any,
    kwargs: Any,
    settings: Mapping[str, Any],
    verbose: bool = False,
    shape: Shapes | None = None,
    values: Values | None = None,
) -> Iterator[Target]:
    """Turn a path, bytes, a module or a program into a `Target`.

    With a model, upstream is silenced and a script's imports work until the block ends.
    ``shape`` and ``values`` are for the inputs of an ONNX file.
    """
    versions.warn_if_untried()
    if hasattr(target, "executorch_program"):
        target = bytes(target.buffer)
    file_kind = None
    if isinstance(target, str | os.PathLike):
        path, function = path_of(target)
        file_kind = file_kinds.classify(path)
        if function and file_kind != "py":
            raise InputError(f"{path} is not a .py file, so :{function} names nothing")
        if args is not None or kwargs is not None or settings:
            raise InputError(
                f"{path} brings its own inputs and settings; pass none here"
            )
    if file_kind == "onnx":
        require_onnx(path)
    elif shape or values:
        raise InputError(
            "--shape and --set are for the inputs of an ONNX file. Any other model "
            "takes its sizes from its example inputs"
        )
    if isinstance(target, bytes | bytearray):
        yield Target("the .pte", pte=target)
        return
    if file_kind == "pte":
        yield Target(os.fspath(path), pte=path)
        return
    # Reading the lists may warn, so it comes before anything is silenced.
    known_lists = kernel_lists.available()
    progress.step("loading PyTorch and the model")
    with noise.EXPORT_LOCK, contextlib.ExitStack() as stack:
        with noise.silenced(verbose):
            from optrail import example
            from optrail._inspect.model import loading
            from optrail._torch import modes
            from optrail._torch.job import make_job

        if file_kind == "py":  # Before the silence, so that the script's prints show.
            job = stack.enter_context(loading.script(path, function or "build"))
        stack.enter_context(noise.silenced(verbose))
        if file_kind == "py":
            label = os.fspath(target)
        elif file_kind == "pt2":
            label, job = os.fspath(target), loading.archive(path)
        elif file_kind == "onnx":
            from optrail._onnx.importing import from_file

            label, job = os.fspath(target), make_job(*from_file(path, shape, values))
        elif target is None:
            model, args = example.build()
            label, job = "the guide's LSTM", make_job(model, args, kwargs, settings)
        else:
            label, job = type(target).__name__, make_job(target, args, kwargs, settings)
        with modes.restored():
            yield Target(label, job=_with_reference(job), known_lists=known_lists)


def _with_reference(job: Job) -> Job:
    """A model from an ONNX file is checked against ONNX Runtime on that file."""
    if "optrail._onnx.importing" not in sys.modules:  # Then onnx may not be installed.
        return job
    from optrail._onnx.importing import with_the_file_as_reference

    return with_the_file_as_reference(job)


def path_of(target: str | os.PathLike[str]) -> tuple[Path, str]:
    """Split ``model.py:name`` into its path and the name, which may be empty."""
    text = os.path.expanduser(target)
    path, colon, name = text.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(text):
        return Path(path), name
    return Path(text), ""


def as_exported(target: Target, max_steps: int) -> tuple[PteSource, list[str]]:
    """The target's ``.pte``, and the names of its methods with an unbounded size.

    A model is lowered just as it is. A file does not tell which sizes had no bound,
    so for one the list is empty.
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
    unbounded_methods = [
        name for name, exported in lowered.exported.items() if unbounded(exported)
    ]
    return bytes(lowered.program.buffer), unbounded_methods
