"""What the text of tutorials and pages must keep to, and the runner of tutorials."""

import re

import pytest
from built import ROOT, SCRIPTS, each_script
from support import python

SOURCES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *SCRIPTS]
PRIVATE = re.compile(
    r"\b(?:optrail|guide)(?:\.\w+)*\._(?!_)\w+"
    r"|from optrail[\w.]* import (?:\([^)]*?|[^\n(]*?)\b_(?!_)\w+"
)


@pytest.mark.parametrize(
    ("code", "private"),
    [
        ("from optrail._base import versions", True),
        ("import optrail._pte.reader as reader", True),
        ("from optrail import guide, _api", True),
        ("from optrail.example import (\n    build,\n    _GPT2,\n)", True),
        ("optrail.example._GPT2()", True),
        ("from optrail.guide import must_fail\n_ = optrail.__version__", False),
    ],
)
def test_a_private_name_is_recognised(code, private):
    assert bool(PRIVATE.search(code)) == private


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_no_page_or_tutorial_uses_a_private_name(source):
    text = source.read_text(encoding="utf-8")
    if source.name == "contributing.md":  # Its prose describes the private modules.
        text = "".join(re.findall("```.*?```", text, re.DOTALL))
    assert PRIVATE.findall(text) == []


@each_script
def test_quiet_comes_before_executorch_is_imported(script):
    """Its import is noisy, and the forks that run the tutorials cannot hear that."""
    before, quiet, _ = script.read_text(encoding="utf-8").partition("\nquiet()")
    assert not (quiet and re.search("^(import|from) executorch", before, re.MULTILINE))


def test_no_example_escapes_the_doctest_build():
    for page in ROOT.glob("docs/*.md"):
        rest = re.sub(r"```\{doctest\}.*?```", "", page.read_text(), flags=re.S)
        assert not re.search(r"^\s*>>>", rest, re.M)


def run_gallery(folder):
    # -S leaves out every installed package, Sphinx included.
    return python("-S", ROOT / "tests/site/run_gallery.py", folder, cwd=folder)


def test_the_runner_passes_skips_and_fails(tmp_path):
    assert "there is no tutorial" in run_gallery(tmp_path).stderr
    (part := tmp_path / "part").mkdir()
    (part / "saves.py").write_text("open('model.pte', 'x').close()")
    (part / "needs.py").write_text(
        '# sphinx_gallery_requires = ["json", "no_such_wheel"]\nimport no_such_wheel'
    )
    result = run_gallery(tmp_path)
    assert (result.returncode, result.stdout.splitlines()) == (
        0,
        [
            "skipped part/needs.py: it needs no_such_wheel",
            "passed  part/saves.py",
            "1 passed, 1 skipped, 0 failed",
        ],
    )
    assert not list(tmp_path.rglob("*.pte"))
    (part / "breaks.py").write_text("assert 1 > 2, 'a false claim'")
    result = run_gallery(part)
    assert result.returncode == 1 and "a false claim" in result.stdout
    assert result.stdout.endswith("1 passed, 1 skipped, 1 failed\n")
