"""Having samples lowered in another process, where they can harm nothing."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from optrail._base import progress
from optrail._why.trials import SampleTrial

_WORKER = [sys.executable, "-P", "-m", "optrail._why.sampling.worker"]
#: As many sources as fit on any system's command line.
_BATCH = 400
#: Sets a worker's replies, which are JSON, apart from what upstream prints.
MARK = "optrail-reply "


class WorkerError(RuntimeError):
    """The worker stopped before it reached a sample."""


def _replies(sources: Sequence[str]) -> Iterator[Any]:
    """Start a worker on these sources, and yield each of its replies."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
    has_replied = False
    last_line = "the process stopped without an error message"
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*_WORKER, *sources],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as worker,
    ):
        try:
            for line in worker.stdout or ():
                last_line = line.strip() or last_line
                if MARK in line:
                    has_replied = True
                    yield json.loads(line.partition(MARK)[2])
        finally:
            worker.kill()
    if not has_replied:
        raise WorkerError(last_line)


def all_sources() -> list[str]:
    """Every source of samples, which a worker lists when it is given none."""
    return list(_replies([]))


def lowered(
    sources: Sequence[str],
) -> Iterator[tuple[str, tuple[SampleTrial, ...] | None]]:
    """Each source with its trials, or with None if it crashed or broke its worker."""
    done = 0
    while done < len(sources):  # After a crash, a new worker takes the rest.
        progress.step(f"lowering sample calls, {done:,} of {len(sources):,} done")
        replies = _replies(sources[done : done + _BATCH])
        # A worker replies twice for each source: with its name, in case that source
        # kills it, and then with its rows.
        for source in replies:
            rows = next(replies, None)
            if rows is None:
                yield source, None
            else:
                yield source, tuple(SampleTrial.of_row(row) for row in rows)
            done += 1
