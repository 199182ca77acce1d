"""Keeping upstream's output out of the way, in the calling thread alone.

Streams, loggers and warning filters belong to the whole process. What is put in their
place here acts only on the thread that asked, and passes on everything else, also if
something keeps hold of it afterwards.
"""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

# What torch and executorch are known to say. Each is harmless here, and most carry a
# path of the machine.
_KNOWN_WARNINGS = (
    r"The tensor attributes? .*_flat_weights",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r".*This API is experimental",
)
_KNOWN_LOG_LINES = {
    "torchao": ("Failed to load", "Skipping import of cpp extensions"),
    "torchao.kernel.intmm": ("Detected no triton",),
    "executorch.exir.pass_manager": ("PassManager is deprecated",),
    "torch.utils._pytree": ("is an Enum subclass",),
    "torch.onnx._internal.exporter._registration": ("torchvision is not installed",),
}
#: Export keeps its state in globals, so only the thread that holds this may export.
EXPORT_LOCK = threading.RLock()
#: Silences native code too. Only the command line, which owns its process, sets it.
native_silencer: ContextVar[Callable[[], contextlib.AbstractContextManager[Any]]] = (
    ContextVar("native_silencer", default=contextlib.nullcontext)
)
#: Where this thread's output goes: "usual", "stderr" or "nowhere".
_route: ContextVar[str] = ContextVar("route", default="usual")


def _is_not_a_known_line(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return not any(text in message for text in _KNOWN_LOG_LINES[record.name])


def filter_known_warnings() -> None:
    """Hide upstream's harmless warnings and log lines, in the whole process."""
    for pattern in _KNOWN_WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    for name in _KNOWN_LOG_LINES:
        logging.getLogger(name).addFilter(_is_not_a_known_line)


def _is_audible(record: object = None) -> bool:
    """Whether this thread's output is shown. It serves as a logging filter too."""
    return _route.get() != "nowhere"


class _RoutedStream:
    """Stands in for stdout or stderr, and writes where the thread's route says."""

    def __init__(self, usual: Any, stderr: Any) -> None:
        self._targets = {"usual": usual, "stderr": stderr, "nowhere": None}

    def write(self, text: str) -> int:
        target = self._targets[_route.get()]
        return len(text) if target is None else target.write(text)

    def flush(self) -> None:
        target = self._targets[_route.get()]
        if target is not None:
            target.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._targets["usual"], name)


class _MatchesWhenSilenced(type):
    """Makes a class count as the base of every class while this thread is silenced."""

    def __subclasscheck__(cls, category: type) -> bool:
        return not _is_audible()


class _SilencedWarning(Warning, metaclass=_MatchesWhenSilenced):
    """As a filter's category: every warning of a silenced thread, and no other."""


@contextlib.contextmanager
def _routed(route: str) -> Iterator[None]:
    """Send what this thread prints along a route, until the block ends."""
    token = _route.set(route)
    try:
        with (
            EXPORT_LOCK,
            warnings.catch_warnings(),
            contextlib.redirect_stdout(_RoutedStream(sys.stdout, sys.stderr)),
            contextlib.redirect_stderr(_RoutedStream(sys.stderr, sys.stderr)),
        ):
            yield
    finally:
        _route.reset(token)


@contextlib.contextmanager
def _logs_silenced() -> Iterator[None]:
    """Make every log handler drop the records of silenced threads."""
    root = logging.root
    # With a handler there, upstream's calls of basicConfig() change nothing.
    placeholder = logging.NullHandler() if root.handlers else logging.StreamHandler()
    placeholder.setLevel(logging.WARNING)
    # An enclosing block may have given a handler the filter already.
    handlers = [each for each in _all_handlers() if _is_audible not in each.filters]
    root.addHandler(placeholder)
    for handler in handlers:
        handler.addFilter(_is_audible)
    try:
        yield
    finally:
        root.removeHandler(placeholder)
        for handler in handlers:
            handler.removeFilter(_is_audible)


def _all_handlers() -> set[logging.Handler]:
    handlers = set(logging.root.handlers)
    for logger in list(logging.root.manager.loggerDict.values()):
        handlers.update(getattr(logger, "handlers", ()))
    return handlers


@contextlib.contextmanager
def silenced(verbose: bool = False) -> Iterator[None]:
    """Drop what this thread prints, logs or warns of, unless ``verbose``."""
    if verbose:
        with EXPORT_LOCK:
            yield
        return
    native_code_silenced = native_silencer.get()
    with EXPORT_LOCK, native_code_silenced(), _routed("nowhere"), _logs_silenced():
        warnings.simplefilter("ignore", _SilencedWarning)
        yield


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Send what this thread prints to stderr, so that stdout holds only results."""
    with _routed("stderr"):
        filter_known_warnings()
        yield


def say_aloud(line: str) -> None:
    """Print a line on stderr, even if this thread is silenced."""
    token = _route.set("usual")
    try:
        print(line, file=sys.stderr, flush=True)
    finally:
        _route.reset(token)
