"""Scripts as users keep them."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import torch

import optrail

NET = """\
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return x.tanh()
"""
BUILD = "def build():\n    return Net().eval(), (torch.ones(2),)\n"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def assert_is_tanh(target):
    report = optrail.inspect(target)
    assert (report.blocked_at, report.operators) == (None, ["aten::tanh.out"])


@pytest.mark.parametrize(
    ("statement", "init"),
    [
        ("from ..layers import Net", ""),
        ("from ..layers import Net", None),
        ("from .near import Net", "from . import model"),
        ("from app.layers import Net", ""),
        ("from app.layers import Net", None),
        ("from near import Net", ""),
    ],
)
def test_a_script_inside_a_package(statement, init):
    once = "open('runs', 'a').write('x')\n"
    write(
        {
            "src/app/layers.py": NET,
            "src/app/nets/near.py": NET,
            "src/app/nets/model.py": f"import torch\n{statement}\n{once}{BUILD}",
        }
    )
    if init is not None:
        write({"src/app/__init__.py": "", "src/app/nets/__init__.py": init})
    assert_is_tanh("src/app/nets/model.py")
    assert Path("runs").read_text() == "x"
    assert not [name for name in sys.modules if name.startswith(("app.", "near"))]
    assert "app" not in sys.modules


@pytest.mark.parametrize("saved_as", ["__main__", "net"])
def test_a_script_that_unpickles_its_own_class(saved_as):
    write({"net.py": NET + "torch.save(Net().eval(), 'net.pt')"})
    runpy.run_path("net.py", run_name=saved_as)
    load = "model = torch.load('net.pt', weights_only=False)\n"
    write({"net.py": NET + load + "def build():\n    return model, (torch.ones(2),)"})
    main = sys.modules["__main__"]
    assert_is_tanh("net.py")
    assert sys.modules["__main__"] is main and "net" not in sys.modules


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "loss, net = torch.nn.MSELoss(), Net()\nnet.w = torch.nn.Parameter()\n"
        "sample = (torch.ones(2),)",
        "program = torch.export.export(Net(), (torch.ones(2),))",
    ],
    ids=["a class", "an instance", "a program"],
)
def test_the_lines_shown_for_a_missing_build_work(cli, rest):
    write({"m.py": NET + rest})
    result = cli("inspect", "m.py")
    assert result.code == 2 and "It wrote" not in result.err
    lines = re.search(r"^def build.*\n.*\n", result.err, re.M)[0]
    write({"m.py": f"{NET}{rest}\n{lines}"})
    assert_is_tanh("m.py")


def test_a_script_without_build_is_pointed_to_the_file_it_wrote(cli, pte_file):
    write({"m.py": "import shutil\nshutil.copy('lstm.pte', 'my model.pte')"})
    (command,) = re.findall(r"optrail (inspect .*)", cli("inspect", "m.py").err)
    assert "my model.pte" in command and cli(*shlex.split(command)).code == 0


@pytest.mark.parametrize(
    "call",
    [
        "from torch.export import export_for_training\n"
        "def build():\n    return export_for_training(Net(), (torch.ones(2),))",
        "def build():\n"
        "    return torch.export.export_for_training(Net(), (torch.ones(2),))",
    ],
    ids=["import", "attribute"],
)
def test_the_fix_for_export_for_training_works(cli, call):
    write({"m.py": NET + call})
    assert "Call torch.export.export in its place" in cli("inspect", "m.py").err
    write({"m.py": NET + call.replace("export_for_training", "export")})
    assert_is_tanh("m.py")


def test_a_script_moves_neither_the_output_nor_its_caller(cli, tmp_path):
    meddling = (
        "import os\nos.chdir('elsewhere')\ntorch.manual_seed(5)\n"
        "torch.set_grad_enabled(False)\ntorch.set_default_dtype(torch.float64)\n"
    )
    write({"m.py": NET + meddling + BUILD, "elsewhere/keep": ""})
    seeds = torch.get_rng_state()
    result = cli("inspect", "m.py", "--html", "r.html")
    assert result.code == 0, result.err
    assert (tmp_path / "r.html").is_file() and os.listdir("elsewhere") == ["keep"]
    assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float32
    assert torch.equal(seeds, torch.get_rng_state())


CLASS = """\
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv1d(5, 2, 1)
    def forward(self, x):
        return self.conv(x)
"""


def save_safetensors(model, path):
    pytest.importorskip("safetensors.torch").save_file(model.state_dict(), path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "save",
    [
        lambda model, path: torch.save(model.state_dict(), path),
        lambda model, path: torch.jit.trace(model, torch.ones(1, 5, 1)).save(path),
        save_safetensors,
    ],
    ids=["state dict", "TorchScript", "safetensors"],
)
def test_a_file_without_code_says_how_to_build_its_model(save):
    write({"net.py": CLASS})
    trained = runpy.run_path("net.py", run_name="net")["Net"]().eval()
    save(trained, "it's saved.bin")
    with pytest.raises(optrail.InputError) as refusal:
        optrail.inspect("it's saved.bin")
    write({"net.py": CLASS + refusal.value.__notes__[0].partition("\n\n")[2]})
    model, args = runpy.run_path("net.py")["build"]()
    assert model(*args).equal(trained(*args))
    assert optrail.inspect("net.py").blocked_at is None
