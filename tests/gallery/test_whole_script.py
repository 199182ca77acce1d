"""The first tutorial, typed as its page shows it and run in a process of its own."""

import re

import pytest
import torch
from executorch.runtime import Runtime
from sphinx_gallery.py_source_parser import remove_ignore_blocks
from support import ROOT, python

import optrail

pytestmark = [pytest.mark.slow, pytest.mark.pinned]
SOURCE = (ROOT / "gallery/follow/0_whole_script.py").read_text(encoding="utf-8")
#: Each message that the page explains, by a few of its words.
EXPLAINED = (
    "were assigned during export",
    "isinstance(treespec, LeafSpec)",
    "Failed to load",
    "is an Enum subclass",
    "cpuinfo_utils.cpp",
)
#: The page puts one more message, Lightning's, in its own words.
WORKERS_PRINTED = "does not have many workers"
WORKERS_EXPLAINED = "more ``DataLoader`` workers"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    without_optrail = 'import sys; sys.modules["optrail"] = None\n'
    script = without_optrail + remove_ignore_blocks(SOURCE)
    (folder / "script.py").write_text(script, encoding="utf-8")
    result = python("script.py", cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder, result


def test_it_saves_the_trained_model(run):
    folder, _ = run
    assert sorted(path.name for path in folder.iterdir()) == ["model.pte", "script.py"]
    model, (x,) = optrail.example.build()
    saved = Runtime.get().load_program(folder / "model.pte")
    torch.testing.assert_close(saved.load_method("forward").execute([x])[0], model(x))


def test_it_prints_the_operators_of_every_stage(run, walk):
    _, result = run
    _, aten, core, edge = re.split(r"(?m)^(?:ATen|Core ATen|Edge):", result.stdout)
    edge, final = edge.split("\n\n")
    for printed, stage in {aten: walk.aten, core: walk.core, edge: walk.edge}.items():
        assert set(printed.split()) == {
            name.removesuffix(".default") for name in stage.operators
        }
    portable = optrail.kernel_list("portable")
    assert dict(re.findall(r"(?m)^(aten::\S+) +(\S+)", final)) == {
        name: portable.get(name).function for name in walk.final.operators
    }


def test_the_page_explains_every_warning_that_it_prints(run):
    _, result = run
    section = SOURCE.partition("# The warnings")[2]
    for words in (*EXPLAINED, WORKERS_EXPLAINED):
        assert words in section
    # Python's and torch's warnings name a file; Lightning's reports do not.
    warned = re.findall(r"(?m)^.*\.(?:py:\d+|cpp:\d+|so\b).*", result.stderr)
    for line in warned:
        assert any(words in line for words in (*EXPLAINED, WORKERS_PRINTED)), line
    assert all(words in result.stderr for words in EXPLAINED[:2])


def test_its_function_sees_into_subgraphs():
    class Frozen(torch.nn.LSTM):
        def forward(self, x):
            with torch.no_grad():
                return super().forward(x)[0]

    names = {}
    exec(re.search(r"def operators.*?\n\n", SOURCE, re.DOTALL)[0], names)
    exported = torch.export.export(Frozen(1, 3), (torch.ones(2, 1),))
    assert "lstm" not in exported.graph_module.code
    assert "aten::lstm.input" in names["operators"](exported)


def test_the_front_page_explains_every_warning_of_its_recipes(tmp_path):
    page = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    recipes = re.findall(r"```\{testcode\}\n(.*?)```", page, re.DOTALL)
    (tmp_path / "script.py").write_text("\n".join(recipes))
    result = python("script.py", cwd=tmp_path)
    assert result.returncode == 0 and result.stdout.count(".") > 13, result.stderr
    explained = EXPLAINED[:4]
    section = page.partition("### The warnings")[2]
    assert all(words in section for words in explained)
    assert "were assigned during export" in result.stderr
    for line in result.stderr.splitlines():
        is_quoted_code = line.startswith(" ")
        assert is_quoted_code or any(words in line for words in explained), line


def test_it_marks_each_change_from_the_old_workflow():
    changes = " ".join(re.findall("# CHANGED: (.*)", remove_ignore_blocks(SOURCE)))
    for old in ("export_for_training", "training mode", "SimpleLSTM()", "kernels/aten"):
        assert old in changes
