"""Where the tutorials are, their order, and what each needs in order to run."""

import importlib.util
import os
import re
import shutil
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ExtensionError
from sphinx_gallery.py_source_parser import extract_file_config

from optrail_site import claims, hidden

#: The folder under docs/ that sphinx-gallery writes to.
GENERATED = "tutorials"
#: Set to run the tutorials last to first, which must change no output.
REVERSE_VARIABLE = "OPTRAIL_REVERSE"
#: Shows nothing, and marks where the script ends and the downloads begin.
_LAST_BLOCK = "\n\n# %%\n# .. The end of the script.\n"
_TITLE = re.compile(r"\n\S.*\n=+\n")


def scripts(app: Sphinx) -> list[Path]:
    return sorted(Path(app.confdir, "gallery").glob("*/*.py"))


def script_of(app: Sphinx, docname: str) -> Path | None:
    """The script behind a page; None if the page is no tutorial."""
    folder, _, name = docname.partition("/")
    script = Path(app.confdir, "gallery", f"{name}.py")
    return script if folder == GENERATED and script.is_file() else None


def copies(config: Config) -> Path:
    """Where the scripts are copied to, and run."""
    return Path(config.optrail_cache, "gallery")


def order(filename: str) -> Any:
    """The sort key of a section's scripts: by name, backwards in a reverse run."""
    name = Path(filename).name
    if REVERSE_VARIABLE in os.environ:
        return [-ord(letter) for letter in name]
    return name


def settings(script: Path) -> dict[str, Any]:
    """The values of a script's `# sphinx_gallery_NAME = ...` comments."""
    return dict(extract_file_config(script.read_text(encoding="utf-8")))


def absent(script: Path) -> list[str]:
    """The libraries that a script requires and this machine lacks."""
    required = settings(script).get("requires", ())
    return [name for name in required if importlib.util.find_spec(name) is None]


def _copy_to_run(app: Sphinx, folder: Path) -> None:
    """Fill a folder with the sections' headers and the scripts as they are to be run.

    A script runs in its own folder, so what it saves lands there and not in `gallery/`.
    Nothing else is copied, since a reader's run of the scripts leaves files there.
    """
    shutil.rmtree(folder, ignore_errors=True)
    for header in Path(app.confdir, "gallery").glob("*/*.rst"):
        _write_copy(header, folder, header.read_text(encoding="utf-8"))
    for script in scripts(app):
        code = claims.with_probes(script.read_text(encoding="utf-8"))
        _write_copy(script, folder, hidden.disguised(code) + _LAST_BLOCK)


def _copy_of(file: Path, folder: Path) -> Path:
    """Where the copy of one of the gallery's files lies in that folder."""
    return folder / file.parent.name / file.name


def _write_copy(file: Path, folder: Path, text: str) -> None:
    copy = _copy_of(file, folder)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(text, encoding="utf-8")


def _configure(app: Sphinx, config: Config) -> None:
    """Point sphinx-gallery at the copies, and have it run those that can run here."""
    skipped = [script for script in scripts(app) if absent(script)]
    if skipped and os.environ.get("CI"):
        reasons = "; ".join(
            f"{script.name} needs {', '.join(absent(script))}" for script in skipped
        )
        raise ExtensionError(f"in CI every tutorial must run, but {reasons}")
    folder = copies(config)
    _copy_to_run(app, folder)
    sections = sorted(
        {script.parent.name for script in scripts(app)},
        reverse=REVERSE_VARIABLE in os.environ,
    )
    # sphinx-gallery runs the paths that match, so this matches all but the skipped.
    pattern = "^"
    for script in skipped:
        pattern += f"(?!{re.escape(str(_copy_of(script, folder)))}$)"
    config.sphinx_gallery_conf |= {
        "examples_dirs": [str(folder / section) for section in sections],
        "gallery_dirs": [f"{GENERATED}/{section}" for section in sections],
        "filename_pattern": pattern,
        "within_subsection_order": f"{__name__}.order",
    }


def _say_why_not_run(app: Sphinx, docname: str, source: list[str]) -> None:
    """Put a warning under the title of a tutorial that lacks a library."""
    script = script_of(app, docname)
    if script is None or not absent(script):
        return
    libraries = ", ".join(f"``{name}``" for name in absent(script))
    notice = (
        "\n.. warning::\n\n   This page did not run, so it shows no output. It needs "
        f"{libraries}, which the machine that built the site lacks.\n"
    )
    source[0] = _TITLE.sub(lambda title: title[0] + notice, source[0], count=1)


def setup(app: Sphinx) -> None:
    app.connect("config-inited", _configure, priority=2)
    app.connect("source-read", _say_why_not_run)
