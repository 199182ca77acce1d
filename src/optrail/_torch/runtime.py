"""Running a .pte in a child process, since a kernel may abort or crash."""

import os
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from optrail._base import descriptors
from optrail._base.errors import summary

# A fork needs no second import and keeps kernels that the user has loaded, but it is
# only safe on Linux.
_FORK = sys.platform == "linux"


@dataclass(frozen=True)
class Run:
    """What running a .pte gave."""

    #: The outputs of each call that finished.
    outputs: list[list[Any]]
    #: The exception or crash that stopped it, if one did.
    failure: str
    #: What the runtime wrote to stderr, which is where it names the operator.
    log: str


class _Request(NamedTuple):
    """What the child process is to run."""

    pte: bytes
    #: The file is loaded once for each group of these names of methods.
    method_groups: list[list[str]]
    #: Each sequence starts from the initial state. A call is a method and its inputs.
    sequences: list[list[tuple[str, list[Any]]]]


def python_runtime() -> Any:
    """ExecuTorch's runtime for this machine, imported on first use."""
    from executorch.runtime import Runtime

    return Runtime.get()


def run(pte: bytes, method: str, calls: list[list[Any]]) -> Run:
    """Call one method on each list of inputs in turn."""
    return run_each(pte, method, [calls])


def run_each(pte: bytes, method: str, runs: list[list[list[Any]]]) -> Run:
    """Run sequences of calls, each from the initial state. The outputs are joined."""
    sequences = [[(method, inputs) for inputs in calls] for calls in runs]
    return _run_in_child(_Request(pte, [[method]], sequences))


def run_in_turn(pte: bytes, calls: list[tuple[str, list[Any]]], *, shared: bool) -> Run:
    """Run one sequence of calls to several methods, each a name and its inputs.

    The methods of one loaded program use the same arenas. Unless they were planned as
    ``shared``, their state would then overlap by chance, so each gets its own.
    """
    names = list(dict.fromkeys(name for name, _ in calls))
    groups = [names] if shared else [[name] for name in names]
    return _run_in_child(_Request(pte, groups, [calls]))


def _run_in_child(request: _Request) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if _FORK:
            status = _run_forked(folder, request)
        else:
            torch.save(request, folder / "request")
            status = subprocess.run([sys.executable, "-m", __name__, name]).returncode
        if status == 0:
            outputs, failure = torch.load(folder / "result", weights_only=False)
        else:
            outputs, failure = [], f"crashed with exit status {status}"
        log = folder / "log"
        log.touch()  # The child may have died before it made one.
        return Run(outputs, failure, log.read_text(errors="replace"))


def _run_forked(folder: Path, request: _Request) -> int:
    """Serve a request in a fork of this process, and return its exit status."""
    python_runtime()  # Imported here, so that each child need not import it again.
    descriptors.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads.
        child = os.fork()
    if child == 0:
        status = 1
        try:
            torch.set_num_threads(1)  # OpenMP's workers do not survive a fork.
            _serve(folder, request)
            status = 0
        finally:
            os._exit(status)
    _, wait_status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(wait_status)


def _serve(folder: Path, request: _Request) -> None:
    """The child's work: run the request, and leave its result and log in a folder."""
    outputs, failure = [], ""
    with (folder / "log").open("w") as log, descriptors.redirected(log):
        try:
            for calls in request.sequences:
                # The programs must outlive their methods.
                programs, methods = [], {}
                for names in request.method_groups:
                    program = python_runtime().load_program(request.pte)
                    programs.append(program)
                    for name in names:
                        methods[name] = program.load_method(name)
                for name, inputs in calls:
                    outputs.append(list(methods[name].execute(inputs)))
        except Exception as error:
            failure = summary(error)
    torch.save((outputs, failure), folder / "result")


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    _serve(_folder, torch.load(_folder / "request", weights_only=False))
