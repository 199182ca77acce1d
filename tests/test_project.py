"""What holds the project's shape: its ranges, its layers and its types."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import ROOT, python, tool

from optrail._base import versions

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_declared_range_and_the_docs_match_the_tried_versions():
    for package, tried in versions.TRIED.items():
        assert f"{package}>={tried[0]}" in PROJECT["dependencies"]
    page = (ROOT / "docs/install.md").read_text()
    table = re.findall(r"^\| ([\d.]+) \| ([\d.]+) \|", page, re.M)
    assert tuple(table) == versions.TRIED_PAIRS
    torches = re.findall(
        r"^TORCH_(\S+) := (\S+)", (ROOT / "Makefile").read_text(), re.M
    )
    assert torches and {(t, e) for e, t in torches} <= set(versions.TRIED_PAIRS)


@pytest.mark.pinned
@pytest.mark.parametrize(
    ("module", "statement", "contract"),
    [
        ("_base/errors.py", "from optrail._pte import reader", "Imports point down"),
        (
            "_pte/program.py",
            "from optrail._pte import reader",
            "No cycle inside a layer",
        ),
        ("_cli/output.py", "import torch", "The commands call the API"),
    ],
)
def test_lint_refuses_a_wrong_import_even_a_lazy_one(
    tmp_path, module, statement, contract
):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "src/optrail", tmp_path / "optrail", ignore=ignored)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with (tmp_path / "optrail" / module).open("a") as file:
        file.write(f"def late():\n    {statement}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and f"{contract} BROKEN" in result.stdout


@pytest.mark.pinned
def test_lint_refuses_a_private_field_of_another_object():
    check = ("-m", "ruff", "check", "--stdin-filename", "src/optrail/new.py")
    source = "def size_of(method):\n    return method._size\n"
    result = python(*check, input=source, cwd=ROOT)
    assert result.returncode == 1 and "SLF001" in result.stdout


@pytest.mark.slow
@pytest.mark.pinned
def test_a_users_type_checker_sees_the_api(tmp_path):
    (tmp_path / "user.py").write_text(
        "import optrail\noptrail.inspcet()\nsize: str = optrail.budget().pte_bytes\n"
        "missing: list[str] = optrail.inspect().missing\n"
    )
    result = python("-m", "mypy", tmp_path / "user.py", cwd=ROOT)
    assert re.findall(r"user.py:(\d): error: .*\[(.*)\]", result.stdout) == [
        ("2", "attr-defined"),
        ("3", "assignment"),
    ]


@pytest.mark.parametrize("version", [(3, 10), (3, 15)])
def test_make_refuses_a_python_that_cannot_work_at_once(tmp_path, version):
    posing = tmp_path / "python"
    posing.write_text(
        f'#!/bin/sh\nexec {sys.executable} -c "import sys; '
        f'sys.version_info = {version}; $2"\n'
    )
    posing.chmod(0o755)
    command = [tool("make"), "html", f"PYTHON={posing}", f"VENV={tmp_path}/venv"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode and "needs Python 3.11 to 3.14" in result.stderr
    assert not (tmp_path / "venv").exists()
