"""Where the tutorials are, their order, and what each needs in order to run."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ExtensionError
from sphinx_gallery.py_source_parser import extract_file_config

from optrail_site import thumbnails

#: The folder under docs/ that sphinx-gallery writes to.
GENERATED = "tutorials"
#: Set to run the tutorials last to first, which must change no output.
REVERSE_VARIABLE = "OPTRAIL_REVERSE"


def scripts(app: Sphinx) -> list[Path]:
    return sorted(Path(app.confdir, "gallery").glob("*/*.py"))


def order(filename: str) -> Any:
    name = Path(filename).name
    return [-ord(letter) for letter in name] if REVERSE_VARIABLE in os.environ else name


def _settings(script: Path) -> dict[str, Any]:
    return dict(extract_file_config(script.read_text(encoding="utf-8")))


def _absent(script: Path) -> list[str]:
    required = _settings(script).get("requires", ())
    return [name for name in required if importlib.util.find_spec(name) is None]


def _configure(app: Sphinx, config: Config) -> None:
    sections = sorted(
        {s.parent.name for s in scripts(app)}, reverse=REVERSE_VARIABLE in os.environ
    )
    skipped = {script: absent for script in scripts(app) if (absent := _absent(script))}
    if skipped and os.environ.get("CI"):
        reasons = "; ".join(
            f"{s.name} needs {', '.join(a)}" for s, a in skipped.items()
        )
        raise ExtensionError(f"in CI every tutorial must run, but {reasons}")
    excluded = "".join(f"(?!.*{re.escape(script.name)}$)" for script in skipped)
    config.sphinx_gallery_conf |= {
        "examples_dirs": [f"../gallery/{section}" for section in sections],
        "gallery_dirs": [f"{GENERATED}/{section}" for section in sections],
        "filename_pattern": f"^{excluded}",
        "within_subsection_order": f"{__name__}.order",
    }


def _say_why_not_run(app: Sphinx, docname: str, source: list[str]) -> None:
    script = Path(app.confdir, "gallery", docname.removeprefix(f"{GENERATED}/") + ".py")
    if (
        docname.startswith(f"{GENERATED}/")
        and script.is_file()
        and (absent := _absent(script))
    ):
        notice = (
            "\n.. warning::\n\n   This page did not run, so it shows no "
            "output. It needs "
            f"``{'``, ``'.join(absent)}``, which the machine that built "
            "the site lacks.\n"
        )
        source[0] = re.sub(
            r"(\n\S.*\n=+\n)", lambda m: m[1] + notice, source[0], count=1
        )


def _finish_generated_files(app: Sphinx) -> None:
    for script in scripts(app):
        folder = Path(app.srcdir, GENERATED, script.parent.name)
        if labels := _settings(script).get("thumbnail_flow"):
            thumbnail = (
                folder / "images" / "thumb" / f"sphx_glr_{script.stem}_thumb.png"
            )
            _update(thumbnail, thumbnails.flow(labels))
        # A notebook has no Sphinx to resolve roles, so leave only their text.
        notebook = folder / f"{script.stem}.ipynb"
        text = notebook.read_text(encoding="utf-8")
        text = re.sub(
            r":(?:term|doc|ref|func):`([^`<]+?)(?:(?: |\\n)<[^`>]+>)?`", r"\1", text
        )
        _update(notebook, text.encode())


def _update(path: Path, content: bytes) -> None:
    """An untouched file keeps its pages from being rebuilt."""
    if not path.is_file() or path.read_bytes() != content:
        path.write_bytes(content)


def setup(app: Sphinx) -> None:
    app.connect("config-inited", _configure, priority=2)
    app.connect("builder-inited", _finish_generated_files, priority=900)
    app.connect("source-read", _say_why_not_run)
