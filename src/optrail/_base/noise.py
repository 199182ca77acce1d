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
#: Export keeps its state in globals, so threads take turns at it.
TURN = threading.RLock()
#: Silences native code too. Only the command line, which owns its process, sets it.
native_silencer: ContextVar[Callable[[], contextlib.AbstractContextManager[Any]]] = (
    ContextVar("native_silencer", default=contextlib.nullcontext)
)
#: Where this thread's output goes: "" for its usual place, "stderr" or "nowhere".
_route: ContextVar[str] = ContextVar("route", default="")


def _is_news(record: logging.LogRecord) -> bool:
    return not any(text in record.getMessage() for text in _LOGS[record.name])


def filter_known_warnings() -> None:
    for pattern in _WARNINGS:
        warnings.filterwarnings("ignore", pattern)
    for name in _LOGS:
        logging.getLogger(name).addFilter(_is_news)


def _audible(_: object = None) -> bool:
    return _route.get() != "nowhere"


class _Stream:
    def __init__(self, usual: Any, stderr: Any) -> None:
        self._targets = {"": usual, "stderr": stderr, "nowhere": None}

    def write(self, text: str) -> int:
        target = self._targets[_route.get()]
        return len(text) if target is None else target.write(text)

    def flush(self) -> None:
        if (target := self._targets[_route.get()]) is not None:
            target.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._targets[""], name)


class _MatchesWhenSilenced(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return not _audible()


class _SilencedWarning(Warning, metaclass=_MatchesWhenSilenced):
    """As a filter's category: every warning of a silenced thread, and no other."""


@contextlib.contextmanager
def _routed(route: str) -> Iterator[None]:
    token = _route.set(route)
    try:
        with (
            TURN,
            warnings.catch_warnings(),
            contextlib.redirect_stdout(_Stream(sys.stdout, sys.stderr)),
            contextlib.redirect_stderr(_Stream(sys.stderr, sys.stderr)),
        ):
            yield
    finally:
        _route.reset(token)


@contextlib.contextmanager
def _logs_silenced() -> Iterator[None]:
    root = logging.root
    # With a handler there, upstream's calls of basicConfig() change nothing.
    placeholder = (
        logging.StreamHandler() if not root.handlers else logging.NullHandler()
    )
    placeholder.setLevel(logging.WARNING)
    loggers = [root, *root.manager.loggerDict.values()]
    handlers = {h for logger in loggers for h in getattr(logger, "handlers", ())}
    handlers = {handler for handler in handlers if _audible not in handler.filters}
    root.addHandler(placeholder)
    for handler in handlers:
        handler.addFilter(_audible)
    try:
        yield
    finally:
        root.removeHandler(placeholder)
        for handler in handlers:
            handler.removeFilter(_audible)


@contextlib.contextmanager
def silenced(verbose: bool = False) -> Iterator[None]:
    """Drop what this thread prints, logs or warns of, unless ``verbose``."""
    if verbose:
        with TURN:
            yield
        return
    with TURN, native_silencer.get()(), _routed("nowhere"), _logs_silenced():
        warnings.simplefilter("ignore", _SilencedWarning)
        yield


@contextlib.contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Let a user's script talk without mixing its output into the results."""
    with _routed("stderr"):
        filter_known_warnings()
        yield


def say_aloud(line: str) -> None:
    token = _route.set("")
    try:
        print(line, file=sys.stderr, flush=True)
    finally:
        _route.reset(token)
