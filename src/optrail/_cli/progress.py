"""A line on stderr that shows a long run is alive."""

import contextlib
import os
import threading
import time

from optrail._base import progress
from optrail._display.values import printable

#: A terminal line is rewritten each second; a log gets a new line this often.
_SECONDS_BETWEEN_LOG_LINES = 10.0


class Progress:
    """While it is active, a thread shows the current step and the time so far."""

    def __init__(self) -> None:
        self._step = "working"
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def step(self, doing: str) -> None:
        self._step = doing

    def notice(self, text: str) -> None:
        self._write(f"optrail: {printable(text)}\n")

    def __enter__(self) -> "Progress":
        # Its own descriptor, because stderr is silenced while upstream works.
        self._stderr = os.dup(2)
        self._terminal = os.isatty(self._stderr)
        self._token = progress.listener.set(self)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        progress.listener.reset(self._token)
        self._done.set()
        self._thread.join()
        os.close(self._stderr)

    def _write(self, text: str) -> None:
        erase = "\r\x1b[K" if self._terminal else ""
        with contextlib.suppress(OSError):
            os.write(self._stderr, (erase + text).encode())

    def _tick(self) -> None:
        start = time.monotonic()
        interval = 1 if self._terminal else _SECONDS_BETWEEN_LOG_LINES
        while not self._done.wait(interval):
            line = f"optrail: {self._step} ({time.monotonic() - start:.0f} s)"
            self._write(line if self._terminal else line + "\n")
        self._write("")  # On a terminal, this erases the line.
