"""Each tutorial runs alone: as its notebook, and as the code that its page shows."""

import copy
import os
import re
import shutil

import forks
import nbformat
import pytest
import support
from bs4 import BeautifulSoup
from built import (
    HTML,
    ROOT,
    SCRIPTS,
    code_cells,
    download,
    each_script,
    name_of,
    parse,
    require_libraries_of,
)
from miniature import Miniature

pytestmark = pytest.mark.site
#: The reader's own program. It saves a file, and its page explains its warnings.
WHOLE_SCRIPT = "0_whole_script"
NOTEBOOK = "2_decompose"


#: These train or load a model of their own, which has no sizes to change.
OWN_MODEL = (
    "0_whole_script 1_export 4_int8 4d_recording 5_firmware 7_your_model 8_cycles "
    "9_forecast"
)
AT_OTHER_SIZES = [script for script in SCRIPTS if script.stem not in OWN_MODEL.split()]


def assert_leaves_only_what_it_names(script, folder):
    code = script.read_text(encoding="utf-8")
    named = set(re.findall(r"""["']([\w.-]+)["'/]""", code))
    assert set(os.listdir(folder)) <= named


def notebook_of(script):
    path = download(HTML / f"{name_of(script)}.html", ".ipynb")
    return nbformat.read(path, as_version=4)


# A notebook is its script's code again, so in CI one stands for all.
@pytest.mark.parametrize(
    "script",
    [
        pytest.param(s, marks=[pytest.mark.weekly] * (s.stem != NOTEBOOK))
        for s in SCRIPTS
    ],
    ids=lambda script: script.stem,
)
def test_the_downloaded_notebook_runs(script, tmp_path):
    require_libraries_of(script)
    outputs = forks.run_notebook(notebook_of(script), tmp_path)
    errors = "".join(out["text"] for out in outputs if out.get("name") == "stderr")
    assert outputs and "Warning" not in errors
    page = parse(HTML / f"{name_of(script)}.html")
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    assert "text/html" in kinds or not page.select(".optrail table, .optrail svg")
    assert "image/png" in kinds or not page.select("img.sphx-glr-single-img")
    assert_leaves_only_what_it_names(script, tmp_path)


def paste(script, folder, *sizes):
    """What the code that a page shows prints, with its views as HTML."""
    require_libraries_of(script)
    visible = "\n".join(code_cells(parse(HTML / f"{name_of(script)}.html")))
    (folder / "visible.py").write_text(visible, encoding="utf-8")
    (work := folder / "work").mkdir()
    runner, env = ROOT / "tests/site/as_on_page.py", {**os.environ, "MPLBACKEND": "agg"}
    result = forks.python(runner, folder / "visible.py", *sizes, cwd=work, env=env)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr or script.stem == WHOLE_SCRIPT
    assert_leaves_only_what_it_names(script, work)
    return BeautifulSoup(result.stdout, "html.parser"), result.stderr


def words(parts):
    """Without the line that folds a long output."""
    for part in map(copy.copy, parts):
        for fold in part.select("summary"):
            fold.decompose()
        yield from part.get_text().split()


@each_script
def test_the_visible_code_prints_what_its_page_shows(script, tmp_path):
    printed, stderr = paste(script, tmp_path)
    page = parse(HTML / f"{name_of(script)}.html")
    expected = "".join(words(page.select(".optrail-output")))
    # The runtime logs to stderr, which a page shows among the rest.
    for line in re.findall(r"(?m)^\[\w+\.cpp:\d+\].*", page.get_text()):
        assert line in stderr
        expected = expected.replace("".join(line.split()), "")
    assert "".join(words([printed])) == expected != ""
    assert len(printed.select("img")) == len(page.select("img.sphx-glr-single-img"))


@pytest.mark.parametrize(
    ("script", "hidden"),
    [
        pytest.param(
            script,
            hidden,
            marks=[pytest.mark.weekly] * ("gates" not in script.stem),
            id=f"{script.stem}-{hidden}",
        )
        for script in AT_OTHER_SIZES
        for hidden in (48, 64)
    ],
)
def test_the_visible_code_holds_at_the_readers_sizes(script, hidden, tmp_path):
    text = paste(script, tmp_path, 16, hidden)[0].get_text()
    assert "is False" not in text and "loop: False" not in text
    errors = re.findall(r"(?:difference|by)[\w ]*?:? (\de[-+]\d+)", text)
    assert all(float(error) < 1e-4 for error in errors)


def test_a_downloaded_script_is_quiet_from_its_first_import(tmp_path):
    """A fork is past its imports, so this one starts from nothing."""
    script = download(HTML / "tutorials/follow/3_edge.html", ".py")
    result = support.python(script, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "view_copy" in result.stdout and "<div" not in result.stdout


@pytest.mark.weekly
def test_every_script_runs_in_a_new_interpreter():
    result = support.python(ROOT / "tests/site/run_gallery.py")
    assert result.returncode == 0, result.stdout


@pytest.mark.weekly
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
