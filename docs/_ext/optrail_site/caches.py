"""Keeping cached output honest, and filling the caches on a second core.

sphinx-gallery and myst-nb only watch a page's own text. Everything else that output
depends on goes into a fingerprint, and a new fingerprint empties both caches.
"""

import atexit
import hashlib
import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ExtensionError

import optrail
from optrail._base.errors import InputError
from optrail._kernels import kernel_lists
from optrail_site import gallery

_STAMP = "fingerprint"


def _files_behind_output() -> list[Path]:
    """The package, this extension, and the kernel lists on this machine."""
    files = []
    for folder in (Path(optrail.__file__).parent, Path(__file__).parent):
        files += [
            file for file in folder.rglob("*.*") if "__pycache__" not in file.parts
        ]
    files.sort()
    for name in kernel_lists.IN_WHEEL | kernel_lists.IN_CHECKOUT:
        if path := kernel_lists.locate(name):
            files.append(path)
    if root := kernel_lists.checkout():
        files.append(root / "version.txt")
    return files


def fingerprint(scripts: list[Path]) -> str:
    """A hash of all that a page's output depends on, other than its own text."""
    digest = hashlib.sha256(sys.version.encode())
    for file in _files_behind_output():
        digest.update(file.name.encode())
        digest.update(file.read_bytes() if file.is_file() else b"absent")
    # The name of each of these folders holds a library and its version.
    libraries = {
        info.name for entry in sys.path for info in Path(entry).glob("*.dist-info")
    }
    names = [f"{script.parent.name}/{script.name}" for script in scripts]
    digest.update(repr((sorted(libraries), names)).encode())
    return digest.hexdigest()


def _renew(folder: Path, key: str) -> bool:
    """Empty a cache that was filled under another fingerprint; True if it was."""
    stamp = folder / _STAMP
    if stamp.is_file() and stamp.read_text() == key:
        return False
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    stamp.write_text(key)
    return True


def _check_kernel_lists() -> None:
    """Stop if a checkout's list cannot be read, and warn once of a wrong version."""
    if kernel_lists.checkout():
        try:
            for name in kernel_lists.IN_CHECKOUT:
                kernel_lists.kernel_list(name)
        except InputError as error:
            raise ExtensionError(str(error)) from None
    if mismatch := kernel_lists.version_mismatch():
        print(f"warning: {mismatch}", file=sys.stderr)  # Sphinx's own would fail -W.
        # Said once, here and beside the comparison: not in each page's output.
        warnings.filterwarnings("ignore", re.escape(mismatch))
        before_first_comma = mismatch.partition(",")[0]  # A comma would end the filter.
        os.environ["PYTHONWARNINGS"] = f"ignore:{before_first_comma}"


def _start_prefetch(app: Sphinx, cache: Path) -> None:
    """Run the MyST pages in another process, which Sphinx waits for before reading."""
    # If it fails, the page runs again in the build proper, which reports the error.
    worker = subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.prefetch", str(app.srcdir), str(cache)],
        cwd=Path(__file__).parents[1],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    app.connect("env-before-read-docs", lambda *_: worker.wait())
    atexit.register(worker.terminate)


def _prepare(app: Sphinx, config: Config) -> None:
    """Empty the caches if the fingerprint has changed, and begin to fill them again."""
    _check_kernel_lists()
    key = fingerprint(gallery.scripts(app))
    config.optrail_fingerprint = key
    _renew(Path(app.srcdir, gallery.GENERATED), key)
    cache = Path(config.optrail_cache)
    config.nb_execution_cache_path = str(cache / "notebooks")
    if _renew(cache, key):
        _start_prefetch(app, cache)


def setup(app: Sphinx) -> None:
    app.add_config_value("optrail_cache", "", "")
    app.add_config_value("optrail_fingerprint", "", "env")
    app.connect("config-inited", _prepare, priority=1)
