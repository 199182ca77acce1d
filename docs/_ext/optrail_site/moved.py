"""Tutorials that were merged into others: their addresses and downloads lead there."""

import hashlib
import posixpath
import shutil
from pathlib import Path

from sphinx.application import Sphinx

_REDIRECT = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Moved</title>
<meta http-equiv="refresh" content="0; url={0}"><link rel="canonical" href="{0}">
<p><a href="{0}">This lesson is now part of another page.</a></p></html>
"""


def _download(site: Path, name: str) -> Path:
    """Where Sphinx puts a downloadable file."""
    folder = hashlib.md5(name.encode(), usedforsecurity=False).hexdigest()
    return site / "_downloads" / folder / posixpath.basename(name)


def _forward(app: Sphinx, error: Exception | None) -> None:
    """Write a redirect at each old address, and copy the new page's downloads there."""
    if error is not None or app.builder.format != "html":
        return
    for old, address in app.config.optrail_moved.items():
        new, _, anchor = address.partition("#")
        if new not in app.env.found_docs:
            continue
        link = f"{posixpath.relpath(new, posixpath.dirname(old))}.html#{anchor}"
        Path(app.outdir, f"{old}.html").write_text(_REDIRECT.format(link), "utf-8")
        for suffix in (".py", ".ipynb", ".zip"):
            copy = _download(Path(app.outdir), old + suffix)
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(_download(Path(app.outdir), new + suffix), copy)


def setup(app: Sphinx) -> None:
    app.add_config_value("optrail_moved", {}, "")
    app.connect("build-finished", _forward, priority=900)  # After downloads.py.
