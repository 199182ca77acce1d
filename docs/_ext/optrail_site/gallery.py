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


def scripts(app: Sphinx) -> list[Path]:
    return sorted(Path(app.confdir, "gallery").glob("*/*.py"))


def script_of(app: Sphinx, docname: str) -> Path | None:
    folder, _, name = docname.partition("/")
    script = Path(app.confdir, "gallery", f"{name}.py")
    return script if folder == GENERATED and script.is_file() else None


def copies(config: Config) -> Path:
    """Where the scripts are copied to, and run."""
    return Path(config.optrail_cache, "gallery")


def order(filename: str) -> Any:
    name = Path(filename).name
    return [-ord(letter) for letter in name] if REVERSE_VARIABLE in os.environ else name


def settings(script: Path) -> dict[str, Any]:
    return dict(extract_file_config(script.read_text(encoding="utf-8")))


def absent(script: Path) -> list[str]:
    required = settings(script).get("requires", ())
    return [name for name in required if importlib.util.find_spec(name) is None]


def _copy_to_run(app: Sphinx, folder: Path) -> None:
    """A script runs in its own folder, so what it saves lands beside this copy."""
    shutil.rmtree(folder, ignore_errors=True)
    # Not what the scripts left behind when a reader ran them.
    for file in (*scripts(app), *Path(app.confdir, "gallery").glob("*/*.rst")):
        text = file.read_text(encoding="utf-8")
        if file.suffix == ".py":
            text = hidden.disguised(claims.with_probes(text)) + _LAST_BLOCK
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.parent.name / file.name).write_text(text, encoding="utf-8")


def _configure(app: Sphinx, config: Config) -> None:
    sections = sorted(
        {s.parent.name for s in scripts(app)}, reverse=REVERSE_VARIABLE in os.environ
    )
    skipped = {script: names for script in scripts(app) if (names := absent(script))}
    if skipped and os.environ.get("CI"):
        reasons = "; ".join(
            f"{s.name} needs {', '.join(a)}" for s, a in skipped.items()
        )
        raise ExtensionError(f"in CI every tutorial must run, but {reasons}")
    folder = copies(config)
    _copy_to_run(app, folder)
    excluded = "".join(
        f"(?!{re.escape(str(folder / s.parent.name / s.name))}$)" for s in skipped
    )
    config.sphinx_gallery_conf |= {
        "examples_dirs": [str(folder / section) for section in sections],
        "gallery_dirs": [f"{GENERATED}/{section}" for section in sections],
        "filename_pattern": f"^{excluded}",
        "within_subsection_order": f"{__name__}.order",
    }


def _say_why_not_run(app: Sphinx, docname: str, source: list[str]) -> None:
    if (script := script_of(app, docname)) and (names := absent(script)):
        notice = (
            "\n.. warning::\n\n   This page did not run, so it shows no "
            "output. It needs "
            f"``{'``, ``'.join(names)}``, which the machine that built "
            "the site lacks.\n"
        )
        source[0] = re.sub(
            r"(\n\S.*\n=+\n)", lambda m: m[1] + notice, source[0], count=1
        )


def setup(app: Sphinx) -> None:
    app.connect("config-inited", _configure, priority=2)
    app.connect("source-read", _say_why_not_run)
