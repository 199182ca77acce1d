import functools
import json
import os
import pty
import re
import zipfile

import pytest
import torch
from support import lower, python
from torch import nn

from optrail._base import versions
from optrail._cli import progress

BUILD = "import torch\ndef build():\n    return {}\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_json_of_the_default_target(cli):
    result = cli("inspect", "--json")
    report = json.loads(result.out)
    assert (result.code, report["format"], report["blocked_at"]) == (0, 1, None)
    assert len(report["operators"]) == 12 and report["max_abs_error"] < 1e-5
    assert report["culprits"] == report["missing"] == []
    assert [stage["calls"] for stage in report["stages"]] == [6, 118, 86]


@pytest.mark.slow
def test_a_noisy_script_with_a_neighbour_keeps_json_clean(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/layers.py").write_text(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def forward(self, x):\n        print('forward')\n        "
        "return x.sort()[0]\n"
    )
    (tmp_path / "src/model.py").write_text(
        "import atexit, os, torch, layers\nprint('hello')\nos.write(1, b'native')\n"
        "atexit.register(print, 'bye')\nif __name__ == '__main__': raise "
        "SystemExit(9)\n"
        "def make():\n    return layers.Net(), (torch.ones(2),)\n"
    )
    result = python("-m", "optrail", "inspect", "src/model.py:make", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["missing"]) == (1, ["aten::sort.values"])
    assert report["findings"][0]["origins"][0]["source"] == "layers.py:5"
    own = re.sub(r"optrail: .*\n", "", result.stderr)
    assert own == "hello\nnativebye\n"


def test_each_script_gets_its_own_neighbour(cli, tmp_path):
    for layer in ("ReLU", "Tanh"):
        (tmp_path / layer).mkdir()
        (tmp_path / layer / "layers.py").write_text(
            f"from torch.nn import {layer} as Net"
        )
        script = "import layers\n" + BUILD.format("layers.Net(), (torch.ones(2),)")
        (tmp_path / layer / "m.py").write_text(script)
        assert f"{layer.lower()}.out" in cli("inspect", f"{layer}/m.py").out


def test_settings_in_a_script_and_strict(cli, tmp_path):
    shapes = "{'dynamic_shapes': ({0: torch.export.Dim.AUTO},)}"
    (tmp_path / "m.py").write_text(
        BUILD.format(f"torch.nn.ReLU(), (torch.ones(2),), None, {shapes}")
    )
    result = cli("inspect", "m.py")
    assert result.code == 0 and result.out.startswith("OK, with 1 warning")
    assert cli("inspect", "m.py", "--strict").code == 1


@functools.cache
def exported_linear():
    return torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),))


def test_a_pt2_is_lowered_and_run(cli):
    torch.export.save(exported_linear(), "m.pt2")
    report = json.loads(cli("inspect", "m.pt2", "--json").out)
    assert "aten::addmm.out" in report["operators"] and report["max_abs_error"] < 1e-5


def test_markdown_and_html(cli, pte_file, tmp_path):
    assert "| `add.out` | 10 | portable |" in cli("inspect", pte_file, "--markdown").out
    assert cli("inspect", pte_file, "--html", "r.html").code == 0
    page = (tmp_path / "r.html").read_text()
    assert "<style>" in page and "add.out" in page
    assert not re.search(r"\bsrc=|url\(|@import|<link(?![^>]*data:)", page)
    (tmp_path / "r.html").write_text("mine")
    assert cli("inspect", pte_file, "--html", "r.html").code == 2
    assert (tmp_path / "r.html").read_text() == "mine"
    assert cli("inspect", pte_file, "--html", "r.html", "--force").code == 0


def test_kernels_replace_the_default(cli, pte_file, tmp_path):
    (tmp_path / "few.yaml").write_text("- op: add.out")
    report = json.loads(cli("inspect", pte_file, "--kernels", "few.yaml", "--json").out)
    assert (
        len(report["missing"]) == 11
        and "--kernels portable" in report["findings"][0]["fix"]
    )
    assert (
        cli("inspect", pte_file, "--kernels", "few.yaml", "--kernels", "portable").code
        == 0
    )


@pytest.mark.parametrize("arguments", [["--help"], ["inspect"], ["budget"], ["header"]])
def test_files_and_help_need_no_torch(arguments, pte_file):
    target = [] if arguments == ["--help"] else [pte_file]
    result = python(
        "-X", "importtime", "-m", "optrail", *arguments, *target, check=True
    )
    assert result.stdout and "optrail._cli" in result.stderr
    assert not re.search(r"\|\s+(torch|numpy|sphinx)\b", result.stderr)
    assert target or "A .py or .pt2 target runs code" in result.stdout


def saved(save):
    def write(path):
        save(str(path))
        return path.read_bytes()

    return write


@saved
def pt2(path):
    torch.export.save(exported_linear(), path)


def pt2_with_an_unknown_operator(path):
    pt2(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(b"ops.aten.linear", b"ops.mine.linear"))
    return path.read_bytes()


BAD = [
    ("m.pte", b"", "is empty"),
    ("m.pte", b"hello, world", "not an ExecuTorch program"),
    ("m.pte", b"\0\0\0\0ET13" + bytes(40), "has format ET13"),
    ("m.pte", lambda _: lower(nn.Linear(2, 2), torch.ones(2))[:-4], "weights end"),
    ("m.pte", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ("m.txt", b"hello", "not a .py, .pt2, .pte or .onnx"),
    ("m.pt2", b"hello", "not a .pt2 archive"),
    ("m.pt2", lambda path: pt2(path)[:-100], "truncated"),
    ("m.pt2", pt2_with_an_unknown_operator, "not registered: mine::linear.default"),
    (
        "m.pt2",
        saved(lambda path: torch.save(nn.Linear(1, 1).state_dict(), path)),
        "state dict",
    ),
    (
        "m.pt",
        saved(lambda path: torch.save({}, path, _use_new_zipfile_serialization=False)),
        "state dict",
    ),
    (
        "m.pte",
        saved(lambda path: torch.jit.script(nn.ReLU()).save(path)),
        "TorchScript",
    ),
    ("m.pte", b"\x08\x0a\x12\x07pytorch", "ONNX"),
    ("m.py", b"def build(:", "SyntaxError"),
    ("m.py", b"\xff\x00", "m.py raised"),
    ("m.py", b"\nraise ValueError('two\\nlines')", "ValueError: two at m.py:2"),
    ("m.py", b"import sys; sys.exit(0)", "SystemExit"),
    ("m.py", b"import nowhere", "No module named 'nowhere'"),
    (
        "m.py",
        BUILD.format("torch.nn.ReLU()"),
        "returned a ReLU; expected (model, args)",
    ),
    ("m.py", BUILD.format("{}, ()"), "not a torch.nn.Module"),
    ("m.py", BUILD.format("torch.nn.ReLU(), torch.ones(2)"), "args must be a tuple"),
    ("m.py", BUILD.format("torch.nn.ReLU(), (), {}, {'x': 1}"), "keys among"),
    (
        "m.py",
        BUILD.format("torch.nn.Linear(3, 3), (torch.ones(2),)"),
        "fails on its example inputs",
    ),
]


def assert_refused(result, cause):
    assert (result.code, result.out) == (2, "")
    # A file without code also gets a recipe, which test_scripts.py follows.
    (line,) = [
        line
        for line in result.err.partition("Put the model's class")[0].splitlines()
        if not line.startswith("optrail: warning")
    ]
    assert line.startswith("optrail: error: ") and cause in line


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[row[2] for row in BAD])
def test_a_bad_file_gets_one_line(cli, tmp_path, name, content, cause):
    content = content(tmp_path / name) if callable(content) else content
    (tmp_path / name).write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    for command in ("inspect", "budget"):
        assert_refused(cli(command, name, "--json"), cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a command"),
        ("inspect absent.py", "no such file"),
        ("inspect .", "is a folder"),
        ("inspect lstm.pte:build", "names nothing"),
        ("inspect lstm.pte --kernels absent.yaml", "no such file"),
        ("inspect lstm.pte --html absent/r.html", "no folder"),
        ("inspect --max-steps -1", "non-negative"),
        ("inspect --json --markdown", "not allowed"),
        ("budget lstm.pte --ram lots", "is not a size"),
        ("budget lstm.pte --method other", "it has forward"),
        ("header lstm.pte --name 1;x", "not a C name"),
        ("header lstm.pte -o lstm.pte --force", "the input itself"),
    ],
)
def test_bad_arguments_get_one_line(cli, pte_file, arguments, cause):
    assert_refused(cli(*arguments.split()), cause)


def test_an_unforeseen_failure_is_one_line_too(pte_file):
    broken = (
        "from optrail import _cli; from optrail._api import budgeting; "
        "budgeting.budget_of = None; exit(_cli.main())"
    )
    result = python("-c", broken, "budget", pte_file)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "optrail: error: unexpected TypeError" in result.stderr
    assert "Traceback" in python("-c", broken, "budget", pte_file, "--verbose").stderr


def test_budget_of_a_blocked_model_exits_1(cli, tmp_path):
    (tmp_path / "m.py").write_text(
        BUILD.format("torch.nn.BatchNorm1d(2), (torch.ones(2, 2),)")
    )
    result = cli("budget", "m.py")
    assert (result.code, result.out) == (1, "") and "blocked at edge" in result.err


def test_an_untried_version_warns(cli, pte_file, monkeypatch):
    monkeypatch.setattr(versions, "installed", lambda package: "9.9.9")
    result = cli("budget", pte_file)
    assert "warning: executorch 9.9.9 is untried" in result.err
    assert result.code == 0 and "unverified" in result.out


def test_an_untried_pair_of_tried_versions_warns(cli, pte_file, monkeypatch):
    pair = {"torch": "2.15.0", "executorch": "1.4.1"}
    monkeypatch.setattr(versions, "installed", pair.get)
    assert "it was tried on torch 2.13.0" in cli("inspect", pte_file).err


def test_progress_reaches_a_terminal_and_is_erased():
    reader, terminal = pty.openpty()
    stderr = os.dup(2)
    os.dup2(terminal, 2)
    try:
        with progress.Progress() as line:
            os.dup2(stderr, 2)
            line.step("lowering")
            shown = os.read(reader, 200)  # Waits for the first tick.
    finally:
        os.dup2(stderr, 2)
    assert b"optrail: lowering (" in shown
    assert os.read(reader, 200).endswith(b"\r\x1b[K")
