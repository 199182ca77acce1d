"""Redirecting file descriptors, which only a process of our own may do."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from typing import IO, Any


def flush() -> None:
    """Flush Python's stdout and stderr, and the C library's buffers too."""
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
