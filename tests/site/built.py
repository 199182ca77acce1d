"""The site that `make html` built."""

import importlib.util
import os
from pathlib import Path

import pytest
from sphinx_gallery.py_source_parser import extract_file_config
from support import ROOT

#: OPTRAIL_SITE points the tests at a site that was built elsewhere.
HTML = Path(os.environ.get("OPTRAIL_SITE", ROOT / "_build/html")).resolve()
SCRIPTS = sorted(ROOT.glob("gallery/*/*.py"))
TUTORIALS = [f"tutorials/{script.parent.name}/{script.stem}" for script in SCRIPTS]
PAGES = sorted(
    {page.stem for page in ROOT.glob("docs/*.md")}
    | {f"tutorials/{script.parent.name}/index" for script in SCRIPTS}
    | {*TUTORIALS, "search", "genindex", "py-modindex"}
)


def require_libraries_of(script):
    for name in extract_file_config(script.read_text()).get("requires", ()):
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"{name} is not installed")
