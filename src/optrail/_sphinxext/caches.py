"""Keeping cached output honest, and filling the caches on a second core.

sphinx-gallery and myst-nb only watch a page's own text. Everything else that output
depends on goes into a fingerprint, and a new fingerprint empties both caches.
"""

import atexit
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ExtensionError

from optrail import _kernels
from optrail._errors import InputError
from optrail._sphinxext import gallery

_STAMP = "fingerprint"


def fingerprint(scripts: list[Path]) -> str:
    package = Path(__file__).parents[1]
    files = sorted(package.rglob("*.py"))
    files += [
        p
        for name in _kernels.IN_WHEEL | _kernels.IN_CHECKOUT
        if (p := _kernels.locate(name))
    ]
    if root := _kernels.checkout():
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
        if _kernels.checkout():
            _kernels.chosen(_kernels.IN_CHECKOUT)
    except InputError as error:
        raise ExtensionError(str(error)) from None
    if mismatch := _kernels.version_mismatch():
        print(f"warning: {mismatch}", file=sys.stderr)  # Sphinx's own would fail -W.
    config.optrail_fingerprint = key = fingerprint(gallery.scripts(app))
    _renew(Path(app.srcdir, gallery.GENERATED), key)
    cache = Path(config.optrail_cache)
    config.nb_execution_cache_path = str(cache / "notebooks")
    if _renew(cache, key):
        command = [sys.executable, "-m", f"{__package__}.prefetch", app.srcdir, cache]
        # If it fails, the page runs again in the build proper, which reports the error.
        quiet = subprocess.DEVNULL
        worker = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet)
        app.connect("env-before-read-docs", lambda *_: worker.wait())
        atexit.register(worker.terminate)


def setup(app: Sphinx) -> None:
    app.add_config_value("optrail_cache", "", "")
    app.add_config_value("optrail_fingerprint", "", "env")
    app.connect("config-inited", _prepare, priority=1)
