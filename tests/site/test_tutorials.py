"""Each tutorial runs alone, as a notebook, and after any other."""

import os
import re
import shutil

import nbclient
import nbformat
import pytest
from built import HTML, SCRIPTS, require_libraries_of
from miniature import Miniature
from support import ROOT, python

pytestmark = pytest.mark.site
each_script = pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)


def test_the_gallery_gives_the_same_output_in_reverse_order(tmp_path):
    site = Miniature(tmp_path)
    shutil.rmtree(tmp_path / "gallery")
    shutil.copytree(ROOT / "gallery", tmp_path / "gallery")
    if (ROOT / ".kernel-lists").is_dir():
        shutil.copytree(ROOT / ".kernel-lists", tmp_path / ".kernel-lists")
    site.environment["OPTRAIL_REVERSE"] = "1"
    result = site.build("dummy", strict=())  # Links to the other pages cannot resolve.
    assert result.returncode == 0, result.log
    order = re.findall(r"generating gallery for .*\] (\w+\.py)", result.log)
    assert order == [script.name for script in reversed(SCRIPTS)]
    for script in SCRIPTS:
        folder = f"docs/tutorials/{script.parent.name}"
        plots = [
            f"images/{plot.name}"
            for plot in (ROOT / folder).glob(f"images/*{script.stem}_*.png")
        ]
        for name in (f"{script.stem}.rst", *plots):
            same = (tmp_path / folder / name).read_bytes() == (
                ROOT / folder / name
            ).read_bytes()
            assert same, f"{name} differs"


def downloaded(script, suffix):
    require_libraries_of(script)
    (path,) = HTML.glob(f"_downloads/*/{script.stem}{suffix}")
    return path


@each_script
def test_the_downloaded_script_runs_alone(script, tmp_path):
    path = shutil.copy(downloaded(script, ".py"), tmp_path)
    result = python(path, cwd=tmp_path, env={**os.environ, "MPLBACKEND": "agg"})
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() and not re.search("<div|<optrail|<svg", result.stdout)
    assert "Warning" not in result.stderr
    assert os.listdir(tmp_path) == [script.name]


@each_script
def test_the_downloaded_notebook_runs(script, tmp_path):
    notebook = nbformat.read(downloaded(script, ".ipynb"), as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("text/html" in output.get("data", {}) for output in outputs)
