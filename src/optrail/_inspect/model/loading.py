"""A .py or .pt2 file to a job, or to what its owner must change. Both run its code."""

import ast
import contextlib
import os
import re
import shlex
import types
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import torch

from optrail._base import noise, opnames
from optrail._base.errors import InputError, summary
from optrail._inspect.model import script_module
from optrail._torch import schemas
from optrail._torch.job import Job, make_job, unpack
from optrail._torch.provenance import origin_of_error

_REMOVED = "'(export_for_training|capture_pre_autograd_graph)'"


@contextlib.contextmanager
def script(path: Path, function: str) -> Iterator[Job]:
    """The job that a script builds. Its neighbours stay importable inside the block."""
    with script_module.surroundings(path) as load:
        before = _pte_files(path)
        with noise.prints_to_stderr(), _blaming(path):
            module = load()
        build = getattr(module, function, None)
        if not callable(build) or isinstance(build, torch.nn.Module):
            raise _no_function(module, path, function, before)
        with noise.prints_to_stderr(), _blaming(path):
            built = build()
        yield make_job(*unpack(built, f"{path}: {function}() returned"))


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        origin = origin_of_error(error)
        inside = not isinstance(error, SyntaxError)
        where = f" at {origin.source}" if origin and inside else ""
        fix, removed = "", re.search(_REMOVED, str(error))
        if removed and isinstance(error, ImportError | AttributeError):
            fix = (
                f". PyTorch has removed {removed[1]}. Call torch.export.export in its "
                "place, with the same arguments; one export is enough"
            )
        raise InputError(f"{path} raised {summary(error)}{where}{fix}") from error


def archive(path: Path) -> Job:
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


def _pte_files(script: Path) -> dict[Path, int]:
    """The .pte files that a script may write, each with when it last changed."""
    strings = (
        n.value for n in script_module.syntax_of(script) if isinstance(n, ast.Constant)
    )
    named = [text for text in strings if isinstance(text, str) and text[-4:] == ".pte"]
    found = {}
    for folder in (Path.cwd(), script.absolute().parent):
        near = [*folder.glob("*.pte"), *folder.glob("*/*.pte")]
        for file in [*near, *(folder / name for name in named)]:
            if os.path.isfile(file):
                found[file.resolve()] = file.stat().st_mtime_ns
    return found


def _no_function(
    module: types.ModuleType, path: Path, function: str, before: dict[Path, int]
) -> InputError:
    error = InputError(
        f"{path} has no function {function}(); define one that returns "
        f"(model, args), or name another as {path}:NAME"
    )
    error.add_note(f"Add this at its end:\n\ndef {function}():\n    {_body(module)}\n")
    for file, changed in _pte_files(Path(str(module.__file__))).items():
        if before.get(file) != changed:
            error.add_note(
                f"It wrote {file.name}, which needs no change to the script: "
                f"optrail inspect {shlex.quote(str(file))}"
            )
    return error


def _body(module: types.ModuleType) -> str:
    """In the script's own names, as far as they show."""
    values = dict(reversed(vars(module).items()))
    models = {n: v for n, v in values.items() if isinstance(v, torch.nn.Module)}
    exported = [
        name
        for name, value in values.items()
        if isinstance(value, torch.export.ExportedProgram) and value.example_inputs
    ]
    if exported:
        return f"return {exported[-1]}"
    classes = [
        f"{name}()"
        for name, value in values.items()
        if isinstance(value, type)
        and issubclass(value, torch.nn.Module)
        and value.__module__ == module.__name__
    ]
    # A loss is a module too, so take the one with the most weights.
    by_size = sorted(models, key=lambda n: -len(list(models[n].parameters())))
    model = [*by_size, *classes, "model"][0]
    for name, value in values.items():
        if re.search("example|sample|dummy|input|^x$", name, re.IGNORECASE):
            if isinstance(value, torch.Tensor):
                return f"return {model}.eval(), ({name},)"
            if isinstance(value, tuple) and any(map(torch.is_tensor, value)):
                return f"return {model}.eval(), {name}"
    return f"return {model}.eval(), (torch.randn(1, 5, 1),)  # Your input's shape."
