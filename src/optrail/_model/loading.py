"""A .py or .pt2 file to a job. Both run the file's code."""

import contextlib
import re
import sys
import types
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from optrail._base import noise, opnames
from optrail._base.errors import InputError, summary
from optrail._model.job import Job, make_job, unpack
from optrail._torch import schemas
from optrail._torch.provenance import origin_of_error

_MODULE_NAME = "optrail_model"


@contextlib.contextmanager
def script(path: Path, function: str) -> Iterator[Job]:
    """The job that a script builds. Its neighbours stay importable inside the block."""
    with _importable(path.resolve()) as module:
        with noise.prints_to_stderr():
            built = _build(module, path, function)
        yield make_job(*unpack(built, f"{path}: {function}() returned"))


@contextlib.contextmanager
def _importable(path: Path) -> Iterator[types.ModuleType]:
    module = types.ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    saved_path, saved_argv, known = sys.path[:], sys.argv, set(sys.modules)
    sys.path.insert(0, str(path.parent))
    sys.argv, sys.modules[_MODULE_NAME] = [str(path)], module
    try:
        yield module
    finally:
        sys.path[:], sys.argv = saved_path, saved_argv
        # Forget the neighbours, or the next script would get this one's `layers.py`.
        for name in set(sys.modules) - known:
            top = path.parent / name.partition(".")[0]
            if name == _MODULE_NAME or top.is_dir() or top.with_suffix(".py").is_file():
                file = getattr(sys.modules[name], "__file__", None)
                if file is None or Path(file).is_relative_to(path.parent):
                    del sys.modules[name]


def _build(module: types.ModuleType, path: Path, function: str) -> Any:
    with _blaming(path):
        exec(compile(path.read_bytes(), str(module.__file__), "exec"), vars(module))
    build = getattr(module, function, None)
    if not callable(build) or isinstance(build, torch.nn.Module):
        raise InputError(
            f"{path} has no function {function}(); define one that returns "
            f"(model, args), or name another as {path}:NAME"
        )
    with _blaming(path):
        return build()


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        origin = origin_of_error(error)
        inside = origin and not isinstance(error, SyntaxError)
        where = f" at {origin.source}" if origin and inside else ""
        raise InputError(f"{path} raised {summary(error)}{where}") from error


def archive(path: Path, verbose: bool) -> Job:
    with noise.silenced(verbose):
        # A saved graph may hold ExecuTorch's quantized or dim-order operators.
        import executorch.exir  # noqa: F401

        unknown = _unknown_operators(path)
        if unknown:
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
    """torch.export.load does not say which operator it could not find."""
    try:
        with zipfile.ZipFile(path) as members:
            if member := members.testzip():
                raise InputError(f"{path} is damaged: {member} fails its checksum")
            graphs = [
                members.read(n) for n in members.namelist() if n.endswith(".json")
            ]
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged archive: {summary(error)}") from None
    pattern = rb'"target":\s*"torch\.ops\.(\w+\.\w+\.\w+)"'
    names = {
        opnames.from_dotted(t.decode()) for t in re.findall(pattern, b"".join(graphs))
    }
    return sorted(name for name in names if schemas.overload(name) is None)
