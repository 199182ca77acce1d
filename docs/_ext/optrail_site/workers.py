"""Running the changed tutorials on two cores, before sphinx-gallery looks for them.

Its own `parallel` starts new interpreters, which lose the gain by importing torch
again. These workers are forks. They only fill sphinx-gallery's cache: a script that
fails here runs again in the build proper, which reports the error.
"""

import contextlib
import gc
import importlib
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.logging import getLogger
from sphinx_gallery.gen_rst import generate_file_rst

from optrail_site import gallery

_WORKERS = 2


def _folder_of(app: Sphinx, script: Path) -> Path:
    """The folder that sphinx-gallery writes a script's page to."""
    return Path(app.srcdir, gallery.GENERATED, script.parent.name)


def _has_run(app: Sphinx, script: Path) -> bool:
    """Whether sphinx-gallery's cache holds the output of this very script."""
    cached = _folder_of(app, script) / script.name
    has_finished = cached.is_file() and cached.with_suffix(".py.md5").is_file()
    return has_finished and cached.read_bytes() == script.read_bytes()


def _run(app: Sphinx, waiting: Any) -> None:
    """Run scripts from the queue until it gives None, or a script fails."""
    with contextlib.suppress(Exception):
        for script in iter(waiting.get, None):
            folder = _folder_of(app, script)
            folder.mkdir(parents=True, exist_ok=True)
            settings = app.config.sphinx_gallery_conf
            generate_file_rst(script.name, folder, script.parent, settings)


def _run_changed(app: Sphinx) -> None:
    """Run the scripts that are not in the cache in forks, and wait for them."""
    # Elsewhere a fork is unsafe. In reverse, the point is that all share one process.
    if sys.platform != "linux" or gallery.REVERSE_VARIABLE in os.environ:
        return
    changed = [
        script
        for script in sorted(gallery.copies(app.config).glob("*/*.py"))
        if not gallery.absent(script) and not _has_run(app, script)
    ]
    if len(changed) < _WORKERS:
        return
    getLogger(__name__).info(f"running {len(changed)} tutorials...")
    importlib.import_module("executorch.exir")
    fork = multiprocessing.get_context("fork")
    waiting = fork.SimpleQueue()
    for script in changed:
        waiting.put(script)
    for _ in range(_WORKERS):
        waiting.put(None)  # Tells one worker to stop.
    gc.freeze()  # Looking through what is imported would copy its memory.
    workers = [fork.Process(target=_run, args=(app, waiting)) for _ in range(_WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", _run_changed, priority=400)
