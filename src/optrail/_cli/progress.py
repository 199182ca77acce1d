"""A line on stderr that shows a long run is alive."""

import os
import threading
import time

from optrail._base import progress

#: A terminal line is rewritten each second; a log gets a new line this often.
_SECONDS_BETWEEN_LOG_LINES = 10.0


class Progress:
    def __init__(self) -> None:
        self._step = ""
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __call__(self, step: str) -> None:
        self._step = step

    def __enter__(self) -> "Progress":
        # Its own descriptor, because stderr is silenced while upstream works.
        self._stderr = os.dup(2)
        self._listening = progress.reported_to(self)
        self._listening.__enter__()
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._listening.__exit__(None, None, None)
        self._done.set()
        self._thread.join()
        os.close(self._stderr)

    def _tick(self) -> None:
        start, terminal = time.monotonic(), os.isatty(self._stderr)
        erase = "\r\x1b[K" if terminal else ""
        while not self._done.wait(1.0 if terminal else _SECONDS_BETWEEN_LOG_LINES):
            line = (
                f"optrail: {self._step or 'working'} ({time.monotonic() - start:.0f} s)"
            )
            os.write(self._stderr, (erase + line if terminal else line + "\n").encode())
        os.write(self._stderr, erase.encode())
