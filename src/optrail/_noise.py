"""Keeping upstream's warnings and native logs out of the way."""

import contextlib
import ctypes
import functools
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import IO, Any

# Each is harmless here, and most carry a path of the machine.
_WARNINGS = (
    r"The tensor attributes? .*_flat_weights",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r".*This API is experimental",
)
_LOGS = {
    "torchao": ("Failed to load", "Skipping import of cpp extensions"),
    "torchao.kernel.intmm": ("Detected no triton",),
    "executorch.exir.pass_manager": ("PassManager is deprecated",),
    "torch.utils._pytree": ("is an Enum subclass",),
    "torch.onnx._internal.exporter._registration": ("torchvision is not installed",),
}


class _KnownNoise(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not any(text in record.getMessage() for text in _LOGS[record.name])


_FILTER = _KnownNoise()


def quiet() -> None:
    """Hide the harmless warnings that torch and executorch are known to print.

    Call it before importing ``executorch``. Other warnings still show.
    """
    filter_known_warnings()
    with silenced():
        # The runtime logs five lines about the CPU when it first needs its threads.
        from executorch.extension.pybindings import portable_lib

        getattr(portable_lib, "_threadpool_get_thread_count", int)()


def filter_known_warnings() -> None:
    for pattern in _WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    for name in _LOGS:
        logging.getLogger(name).addFilter(_FILTER)


def flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)


@contextlib.contextmanager
def redirected(target: IO[Any]) -> Iterator[None]:
    """Send stdout and stderr to a file, from Python and from native code alike."""
    flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in saved:
            os.dup2(target.fileno(), descriptor)
        with contextlib.redirect_stdout(target), contextlib.redirect_stderr(target):
            yield
    finally:
        target.flush()
        flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


@contextlib.contextmanager
def silenced(verbose: bool = False) -> Iterator[None]:
    """Drop everything that upstream prints, logs or warns of, unless ``verbose``."""
    if verbose:
        yield
        return
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirected(_sink()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Let a user's script talk without mixing its output into the results."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
        filter_known_warnings()
        yield


@functools.cache
def _sink() -> IO[str]:
    # Never closed: a log handler made while it stands in for stderr keeps it.
    return open(os.devnull, "w", errors="replace")
