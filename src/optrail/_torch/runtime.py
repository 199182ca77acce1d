"""Running a .pte in a child process, since a kernel may abort or crash."""

import os
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from optrail._base import descriptors
from optrail._base.errors import summary

# A fork needs no second import and keeps kernels that the user has loaded, but it is
# only safe on Linux.
_FORK = sys.platform == "linux"


@dataclass(frozen=True)
class Run:
    #: The outputs of each call that finished.
    outputs: list[list[Any]]
    #: The exception or crash that stopped it, if one did.
    failure: str
    #: What the runtime wrote to stderr, which is where it names the operator.
    log: str


def python_runtime() -> Any:
    from executorch.runtime import Runtime

    return Runtime.get()


def run(pte: bytes, method: str, calls: list[list[Any]]) -> Run:
    return run_each(pte, method, [calls])


def run_each(pte: bytes, method: str, runs: list[list[list[Any]]]) -> Run:
    """Sequences of calls, each from the initial state. The outputs are in one list."""
    return _run((pte, [[method]], [[(method, x) for x in calls] for calls in runs]))


def run_in_turn(pte: bytes, calls: list[tuple[str, list[Any]]], *, shared: bool) -> Run:
    """Calls of several methods, each a name and its inputs.

    The methods of one loaded program use the same arenas. Unless they were planned as
    ``shared``, their state would then overlap by chance, so each gets its own.
    """
    names = list(dict(calls))
    return _run((pte, [names] if shared else [[name] for name in names], [calls]))


def _run(request: Any) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if _FORK:
            status = _run_forked(folder, request)
        else:
            torch.save(request, folder / "request")
            status = subprocess.run([sys.executable, "-m", __name__, name]).returncode
        outputs, failure = [], f"crashed with exit status {status}"
        if status == 0:
            outputs, failure = torch.load(folder / "result", weights_only=False)
        log = folder / "log"
        log.touch()
        return Run(outputs, failure, log.read_text(errors="replace"))


def _run_forked(folder: Path, request: Any) -> int:
    python_runtime()
    descriptors.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads.
        child = os.fork()
    if child == 0:
        status = 1
        try:
            torch.set_num_threads(1)  # OpenMP's workers do not survive a fork.
            _serve(folder, *request)
            status = 0
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _serve(
    folder: Path,
    pte: bytes,
    groups: list[list[str]],
    runs: list[list[tuple[str, list[Any]]]],
) -> None:
    """Each group of methods has a program of its own. A run is a list of calls."""
    outputs, failure = [], ""
    with (folder / "log").open("w") as log, descriptors.redirected(log):
        try:
            for calls in runs:
                programs = [python_runtime().load_program(pte) for _ in groups]
                methods = {
                    name: program.load_method(name)
                    for program, names in zip(programs, groups, strict=True)
                    for name in names
                }
                for name, inputs in calls:
                    outputs.append(list(methods[name].execute(inputs)))
        except Exception as error:
            failure = summary(error)
    torch.save((outputs, failure), folder / "result")


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    _serve(_folder, *torch.load(_folder / "request", weights_only=False))
