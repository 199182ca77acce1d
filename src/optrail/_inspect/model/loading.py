"""A .py or .pt2 file to a job, or to what its owner must change. Both run its code."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import torch

from optrail._base import noise, opnames
from optrail._base.errors import InputError, summary
from optrail._inspect.model import missing_build, script_module
from optrail._torch import schemas
from optrail._torch.job import Job, make_job, unpack
from optrail._torch.provenance import origin_of_error

_REMOVED_FUNCTION = re.compile("'(export_for_training|capture_pre_autograd_graph)'")
#: How a saved graph's JSON names the operator of a call.
_SAVED_OPERATOR = re.compile(rb'"target":\s*"torch\.ops\.(\w+\.\w+\.\w+)"')


@contextlib.contextmanager
def script(path: Path, function: str) -> Iterator[Job]:
    """The job that a script builds. Its neighbours stay importable inside the block."""
    with script_module.runner(path) as run_script:
        ptes_before = missing_build.pte_files_near(path)
        with noise.prints_to_stderr(), _failure_as_input_error(path):
            module = run_script()
        build = getattr(module, function, None)
        if not callable(build) or isinstance(build, torch.nn.Module):
            raise missing_build.error(module, path, function, ptes_before)
        with noise.prints_to_stderr(), _failure_as_input_error(path):
            built = build()
        yield make_job(*unpack(built, f"{path}: {function}() returned"))


@contextlib.contextmanager
def _failure_as_input_error(path: Path) -> Iterator[None]:
    """Turn whatever the script raises into an `InputError` that names its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"{path} raised {summary(error)}"
        origin = origin_of_error(error)
        if origin and not isinstance(error, SyntaxError):  # That names its own line.
            message += f" at {origin.source}"
        removed = _REMOVED_FUNCTION.search(str(error))
        if removed and isinstance(error, ImportError | AttributeError):
            message += (
                f". PyTorch has removed {removed[1]}. Call torch.export.export in its "
                "place, with the same arguments; one export is enough"
            )
        raise InputError(message) from error


def archive(path: Path) -> Job:
    """The job for the exported program in a .pt2 file."""
    # A saved graph may hold ExecuTorch's quantized or dim-order operators.
    import executorch.exir  # noqa: F401

    if unknown := _unknown_operators(path):
        raise InputError(
            f"{path} uses operators that are not registered: {', '.join(unknown)}. "
            "Pass a .py file whose build() imports them and returns "
            "torch.export.load(...)"
        )
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or torch {torch.__version__} cannot read it: "
            + summary(error)
        ) from error
    return make_job(program)


def _unknown_operators(path: Path) -> list[str]:
    """The operators that a .pt2 calls and this process has not registered.

    `torch.export.load` fails on such an operator without saying which it is.
    """
    try:
        with zipfile.ZipFile(path) as pt2:
            if damaged := pt2.testzip():
                raise InputError(f"{path} is damaged: {damaged} fails its checksum")
            graphs = [
                pt2.read(member)
                for member in pt2.namelist()
                if member.endswith(".json")
            ]
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged archive: {summary(error)}") from None
    targets = _SAVED_OPERATOR.findall(b"".join(graphs))
    names = {opnames.from_dotted(target.decode()) for target in targets}
    return sorted(name for name in names if schemas.overload(name) is None)
