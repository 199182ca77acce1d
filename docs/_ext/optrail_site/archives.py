"""A folder that a tutorial writes, offered as one download.

A script names it with ``# sphinx_gallery_archive = "NAME"``, and links to it with
``:download:`any text <NAME.zip>```.
"""

import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config

from optrail_site import gallery


def keep(conf: dict[str, Any], filename: str | None, when: str) -> None:
    """After a script has run, zip the folder that it names.

    The zip goes beside the generated page, so it is cached with the page's output.
    """
    if when != "after":
        return
    sections = zip(conf["examples_dirs"], conf["gallery_dirs"], strict=True)
    for scripts, pages in sections:
        script = Path(scripts, str(filename))
        if script.is_file() and (name := gallery.settings(script).get("archive")):
            folder = script.with_name(name)
            _zip(folder, Path(conf["src_dir"], pages, f"{name}.zip"))
            # With its README, sphinx-gallery would take it for a section.
            shutil.rmtree(folder, ignore_errors=True)


def _zip(folder: Path, path: Path) -> None:
    """Write a folder's files to a zip, unless it has none."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    if files:  # Otherwise the page's link fails the build.
        with zipfile.ZipFile(path, "w") as archive:
            for file in files:  # Without dates, so that two builds give the same bytes.
                entry = zipfile.ZipInfo(file.relative_to(folder.parent).as_posix())
                entry.external_attr = file.stat().st_mode << 16
                archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)


def _configure(app: Sphinx, config: Config) -> None:
    """Have sphinx-gallery call `keep` around each script."""
    conf = config.sphinx_gallery_conf
    conf["reset_modules"] = (*conf["reset_modules"], f"{__name__}.keep")
    conf["reset_modules_order"] = "both"


def _unlink_unmade(app: Sphinx, docname: str, source: list[str]) -> None:
    """On a page that did not run, turn each link to its zip into plain text."""
    if (script := gallery.script_of(app, docname)) and gallery.absent(script):
        source[0] = re.sub(
            r":download:`(?!Download )([^<`]*?)\s*<\S+\.zip>`", r"\1", source[0]
        )


def setup(app: Sphinx) -> None:
    app.connect("config-inited", _configure, priority=3)
    app.connect("source-read", _unlink_unmade)
