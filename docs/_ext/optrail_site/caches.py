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


def fingerprint(scripts: list[Path]) -> str:
    folders = (Path(optrail.__file__).parent, Path(__file__).parent)
    files = sorted(
        file
        for folder in folders
        for file in folder.rglob("*.*")
        if "__pycache__" not in file.parts
    )
    files += [
        p
        for name in kernel_lists.IN_WHEEL | kernel_lists.IN_CHECKOUT
        if (p := kernel_lists.locate(name))
    ]
    if root := kernel_lists.checkout():
        files.append(root / "version.txt")
    digest = hashlib.sha256(sys.version.encode())
    for file in files:
        digest.update(
            file.name.encode() + (file.read_bytes() if file.is_file() else b"absent")
        )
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


def _prepare(app: Sphinx, config: Config) -> None:
    try:
        for name in kernel_lists.IN_CHECKOUT if kernel_lists.checkout() else ():
            kernel_lists.kernel_list(name)
    except InputError as error:
        raise ExtensionError(str(error)) from None
    if mismatch := kernel_lists.version_mismatch():
        print(f"warning: {mismatch}", file=sys.stderr)  # Sphinx's own would fail -W.
        # Said once, here and beside the comparison: not in each page's output.
        warnings.filterwarnings("ignore", re.escape(mismatch))
        os.environ["PYTHONWARNINGS"] = f"ignore:{mismatch.partition(',')[0]}"
    config.optrail_fingerprint = key = fingerprint(gallery.scripts(app))
    _renew(Path(app.srcdir, gallery.GENERATED), key)
    cache = Path(config.optrail_cache)
    config.nb_execution_cache_path = str(cache / "notebooks")
    if _renew(cache, key):
        command = [sys.executable, "-m", f"{__package__}.prefetch", app.srcdir, cache]
        # If it fails, the page runs again in the build proper, which reports the error.
        quiet = subprocess.DEVNULL
        worker = subprocess.Popen(
            list(map(str, command)),
            cwd=Path(__file__).parents[1],
            stdout=quiet,
            stderr=quiet,
        )
        app.connect("env-before-read-docs", lambda *_: worker.wait())
        atexit.register(worker.terminate)


def setup(app: Sphinx) -> None:
    app.add_config_value("optrail_cache", "", "")
    app.add_config_value("optrail_fingerprint", "", "env")
    app.connect("config-inited", _prepare, priority=1)
