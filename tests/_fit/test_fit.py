"""`optrail fit`: what it chooses, what it says, and what it leaves on the disk."""

import itertools
import json
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from firmware_forms import FORMS
from support import Function, lower, python
from toolchain import OnHost, compile_for_m4, compiled
from torch import nn

import optrail
from optrail._target.compilers import find_compiler
from optrail._target.core import Core
from optrail._target.image import build

pytestmark = pytest.mark.slow

CLASSIFIER = """\
import os
import torch
from torch import nn

class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, signal):
        return self.head(self.lstm(signal)[0][:, -1])

def build():
    os.chdir(os.path.dirname(os.path.abspath(__file__)))
    torch.manual_seed(0)
    return Classifier().eval(), (torch.randn(1, 24, 3),)
"""
READS_THE_CYCLES = """
int model_selftest(void);
extern volatile uint32_t model_selftest_cycles;
__attribute__((used, section(".text.model_run"))) uint32_t cycles(void) {
    return model_selftest() ? 0 : model_selftest_cycles;
}
"""


@pytest.fixture
def step(tmp_path):
    path = tmp_path / "step.pte"
    path.write_bytes(FORMS["filter"]().pte)
    return path


@pytest.fixture(scope="module")
def both():
    """The same file fitted for each runtime."""
    pte = FORMS["filter"]().pte
    return {name: optrail.fit(pte, runtime=name) for name in ("executorch", "c")}


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def prose(text):
    return " ".join(str(text).split())


def test_the_json_has_the_fixed_keys_and_both_runtimes(cli, step, tmp_path):
    folder = tmp_path / "new" / "out"
    limits = ("--ram", "64K", "--flash", "256K", "--mhz", "80", "--deadline", "20ms")
    result = cli("fit", step, "-o", folder, *limits, "--json")
    report = json.loads(result.out)
    assert (result.code, report["runtime"], report["fits"]) == (0, "c", True)
    budget, standard = optrail.budget(step), report["runtimes"]["executorch"]
    assert standard["flash_bytes"] == budget.total_flash_bytes["O2"]
    assert standard["ram_bytes"] == budget.total_ram_bytes
    assert standard["instructions"] == budget.instructions["O2"]
    assert standard["cycles"] == budget.cycles["O2"]
    assert standard["estimated"] and not report["estimated"]
    assert standard["max_abs_error"] is None, "nothing but itself to compare it with"
    assert 0 < report["max_abs_error"] < 1e-6 and "-O2" in report["build"]
    assert sum(report["profile"].values()) == report["cycles"]
    assert report["timing"]["seconds"] > report["cycles"] / 80e6
    subprocess.run([*report["compile"].split(), "-Werror"], cwd=folder, check=True)
    (folder / "model.o").unlink()
    assert sorted(contents(folder)) == report["files"]
    assert (folder / "model.pte").read_bytes() == step.read_bytes()


def test_the_header_is_the_same_for_both_and_gives_each_shape(both, tmp_path):
    assert both["c"].files["model.h"] == both["executorch"].files["model.h"]
    both["c"].write(tmp_path)
    source = """#include "model.h"
        constexpr int shape[MODEL_X1_RANK] = MODEL_X1_SHAPE;
        static_assert(shape[1] == 8 && MODEL_X1_SIZE == 8 && MODEL_Y0_BYTES == 4);
        int use(float *p) { return model_init() + model_run(p, p, p, p, p, p); }"""
    assert b"\0model_run\0" in compile_for_m4(source, tmp_path).read_bytes()


def test_the_text_shows_both_runtimes_and_labels_each(both):
    fit = both["c"]
    text, figures = prose(fit), fit.runtimes.values()
    assert "ExecuTorch -O2 (estimated) Plain C -O2 (emulated)" in text
    assert "Flash, bytes " + " ".join(f"{f.flash_bytes:,}" for f in figures) in text
    assert fit.runtimes["c"].build in text and fit.fits is None
    assert re.search(r"aten::addmm.out +op_product\d+\(", str(fit.listing))


def test_a_deadline_is_judged_in_cycles_with_the_wait_states(cli, both, step, tmp_path):
    def verdict(cycles, *flags):
        clock = ("--mhz", "100", "--deadline", f"{cycles * 10}ns", *flags)
        return cli("fit", step, "-o", tmp_path / "out", "--force", *clock).code

    fit = both["c"]
    assert fit.instructions < fit.cycles - 1
    assert verdict(fit.cycles - 1, "--wait-states", "0") == 1
    assert verdict(fit.cycles + 1, "--wait-states", "0") == 0
    assert verdict(fit.cycles + 1) == 1
    wide = optrail.fit(fit.pte, mhz=100, wait_states=4, flash_width=128).timing
    enough = wide.cycles + wide.stall_cycles + 1
    assert verdict(enough, "--wait-states", "4", "--flash-width", "128") == 0
    assert verdict(enough, "--wait-states", "4", "--flash-width", "64") == 1


def test_executorch_at_the_edge_of_the_flash_is_built_for_size(both):
    pte = both["c"].pte
    fit = optrail.fit(
        pte, runtime="executorch", flash=optrail.budget(pte).total_flash_bytes["Os"]
    )
    assert (fit.runtime, fit.fits) == ("executorch", True)
    assert "-Os" in fit.files["model_build.md"]
    assert "at -Os fits" in prose(fit) and "estimate's possible error" in prose(fit)


def test_a_file_that_executorch_cannot_run_is_refused_for_it():
    pte = lower(Function(lambda x: x * x), torch.ones(3, dtype=torch.uint16))
    with pytest.raises(optrail.InputError, match="fails on this machine.*aten::mul"):
        optrail.fit(pte, runtime="executorch")


def test_what_a_file_leaves_open_is_said():
    counter = Function(lambda self, x: self.total.add_(x) * 2, total=torch.ones(3))
    fit = optrail.fit(lower(counter, torch.ones(3)), (torch.full((3,), 4.0),))
    assert "no initial value for its state" in fit.warnings[0]
    assert "{8.0f, 8.0f, 8.0f}" in fit.files["selftest/model_selftest.c"]
    dynamic = ({0: torch.export.Dim("rows", max=5)},)
    fit = optrail.fit(lower(nn.ReLU(), torch.ones(3), dynamic_shapes=dynamic))
    assert "largest shape" in fit.warnings[0] and "dynamic" in prose(fit)
    assert "#define MODEL_X_SIZE 5 " in fit.files["model.h"]


def test_a_runtime_that_was_asked_for_and_does_not_fit_names_the_other(both):
    fit = optrail.fit(both["c"].pte, runtime="executorch", flash="32K")
    assert (fit.runtime, fit.fits) == ("executorch", False)
    assert fit.advice[0].startswith("Plain C, without `--runtime executorch`, would")
    assert fit.largest[0].name == "ExecuTorch's code"


def test_when_no_option_helps_the_part_that_it_names_is_enough(cli, step, tmp_path):
    folder, deadline = tmp_path / "out", ("--deadline", "100us")
    limits = ("--flash", "1K", "--ram", "64", "--mhz", "8")
    result = cli("fit", step, "-o", folder, *limits, *deadline)
    text = prose(result.out)
    assert result.code == 1 and text.startswith("Does not fit.")
    assert re.search(r"make the model smaller, starting with `addmm", text)
    assert "--weights" not in text and "model's script" in text
    part = " ".join(re.findall(r"`(--(?:flash|ram|mhz) \w+)`", text)).split()
    assert cli("fit", step, "-o", folder, *part, *deadline, "--force").code == 0


def test_no_part_is_advised_that_does_not_exist(both):
    fit = optrail.fit(both["c"].pte, flash="1K", mhz=80, deadline="1us")
    assert "find a part" not in fit.advice[-1] and "--mhz" not in fit.advice[-1]
    assert re.search(r"even at 240 MHz, a call takes [\d.]+ us", fit.advice[-1])


def test_a_model_that_does_not_fit_names_its_layers_and_what_helps(
    cli, monkeypatch, tmp_path
):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net.py").write_text(CLASSIFIER)
    monkeypatch.chdir(tmp_path)
    limits = ("--flash", "12K", "--mhz", "80", "--deadline", "2ms")
    result = cli("fit", "models/net.py", "-o", "out", *limits)
    text = prose(result.out)
    assert result.code == 1 and "lstm (LSTM)" in text
    assert re.search("What fit changed.* a loop of 24 steps", text)
    (helpful,) = re.findall(r"`(--[^`]*)` would fit", text)
    assert helpful == "--weights int8 --stream"

    again = ("-o", "out", *limits, *helpful.split(), "--force", "--json")
    result = cli("fit", "models/net.py", *again)
    report = json.loads(result.out)
    assert (result.code, report["fits"], report["reference"]) == (0, True, "eager")
    assert f"{report['flash_bytes']:,} bytes of flash" in text
    # The script changes the working folder, which must not move the output.
    assert OnHost(tmp_path / "out").call("selftest") == 0
    assert "Input x (signal): float32 [1, 1, 3]" in Path("out/model.h").read_text()


def test_a_streamed_model_is_right_on_executorch_after_a_reset_too(tmp_path):
    torch.manual_seed(0)
    model = Function(
        lambda self, x: self.head(self.rnn(x)[0]) + x,
        rnn=nn.GRU(1, 4),
        head=nn.Linear(4, 1),
    )
    signal, folder = torch.randn(100, 1, 1), tmp_path / "out"
    fit = optrail.fit(
        model, (signal[:6],), output=folder, stream=True, runtime="executorch"
    )
    assert fit.max_abs_error < 1e-6
    firmware = OnHost(folder)
    assert firmware.call("init") == 0
    for _ in range(2):
        outputs = firmware.outputs(signal, (1, 1))
        np.testing.assert_allclose(outputs, model(signal).detach(), atol=1e-5)
        firmware.call("reset")


def test_what_plain_c_lacks_is_refused_by_name(cli, tmp_path):
    source, folder = tmp_path / "m.pte", tmp_path / "out"
    source.write_bytes(lower(Function(lambda x: x * 2), torch.ones(3).double()))
    result = cli("fit", source, "-o", folder, "--runtime", "c", "--json")
    assert result.code == 1 and not folder.exists()
    assert "float64" in result.err and "--runtime executorch can run" in result.err
    assert json.loads(result.out)["runtime"] is None
    assert cli("fit", source, "-o", folder, "--runtime", "executorch").code == 0


def test_a_blocked_model_gets_inspects_diagnosis(cli, tmp_path):
    script, folder = tmp_path / "m.py", tmp_path / "out"
    script.write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x if x.sum() > 0 else -x\n"
        "def build():\n"
        "    return Net().eval(), (torch.ones(2),)\n"
    )
    result = cli("fit", script, "-o", folder)
    assert (result.code, result.out) == (1, cli("inspect", script).out)
    source = tmp_path / "m.pte"
    source.write_bytes(lower(Function(lambda x: x.sort().values), torch.ones(3)))
    report = json.loads(cli("fit", source, "-o", folder, "--json").out)
    assert (report["blocked_at"], report["fits"]) == ("kernels", False)
    assert report["missing"] == ["aten::sort.values"] and not folder.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stream"], "cannot be streamed"),
        (["--weights", "int16", "--runtime", "executorch"], "only in plain C"),
        (["--name", "../up"], "not a C name"),
        (["--name", "Math"], "standard header <math.h>"),
        (["--name", "n" * 250], "too long"),
        (["--tolerance", "nan"], "non-negative number"),
        (["--data", "none.npz"], "no such file"),
        (["--deadline", "2ms"], "needs the part's clock"),
        (["--ram", "lots"], "lots"),
    ],
)
def test_unusable_flags_are_named(cli, step, tmp_path, flags, message):
    result = cli("fit", step, "-o", tmp_path / "out", *flags)
    assert (result.code, result.out) == (2, "") and message in result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["model.h", "model.c", "selftest/model_selftest.c"])
def test_no_file_is_replaced_unasked(both, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(optrail.InputError, match="exists; pass --force"):
        both["c"].write(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize(("old", "new"), [("c", "executorch"), ("executorch", "c")])
def test_force_removes_the_other_runtimes_sources_and_nothing_else(
    both, tmp_path, old, new
):
    both[new].write(tmp_path / "clean")
    folder = tmp_path / "out"
    both[old].write(folder)
    mine = {"main.c": b"mine", "model_b.c": b"/* Written by optrail */"}
    for name, text in mine.items():
        (folder / name).write_bytes(text)
    both[new].write(folder, overwrite=True)
    assert contents(folder) == contents(tmp_path / "clean") | mine


def test_a_source_of_the_users_own_is_not_taken_for_stale(both, tmp_path):
    (tmp_path / "model.cpp").write_text("mine")
    both["c"].write(tmp_path, overwrite=True)
    assert (tmp_path / "model.cpp").read_text() == "mine"


@pytest.mark.parametrize("method", ["write_bytes", "replace", "unlink"])
@pytest.mark.parametrize("error", [OSError(28, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_failure_just_after_any_step_leaves_the_folder_as_it_was(
    both, monkeypatch, tmp_path, method, error, count
):
    both["executorch"].write(tmp_path / "old")
    before, real, calls = contents(tmp_path), getattr(Path, method), []

    def failing(*arguments, **options):
        calls.append(real(*arguments, **options))
        if len(calls) == count:
            raise error

    monkeypatch.setattr(Path, method, failing)
    for folder in ("old", "new/deeper")[: 1 if method == "unlink" else 2]:
        calls.clear()
        with pytest.raises((optrail.InputError, KeyboardInterrupt)):
            both["c"].write(tmp_path / folder, overwrite=True)
    assert contents(tmp_path) == before and not (tmp_path / "new").exists()


def test_force_spares_a_model_whose_name_extends_this_ones(both, tmp_path):
    pte = both["c"].pte
    longer = optrail.fit(pte, name="model_weights", output=tmp_path / "a")
    before = contents(tmp_path / "a")
    both["executorch"].write(tmp_path / "a", overwrite=True)
    both["c"].write(tmp_path / "b")
    for fit, folder in ((both["c"], "a"), (longer, "b")):
        with pytest.raises(optrail.InputError, match="belongs to another model"):
            fit.write(tmp_path / folder, overwrite=True)
    assert before.items() <= contents(tmp_path / "a").items()


def test_the_files_of_the_first_release_are_recognised(both, tmp_path):
    openings = {
        "model.h": "Tensors are dense. */\n#ifndef OPTRAIL_MODEL_INTERFACE_H",
        "model.cpp": "ExecuTorch behind the functions of model.h, with no heap. */",
        "model_data.cpp": "The bytes of model.pte, which stay in flash. */",
        "model_build.md": "-->\ntarget_sources(firmware PRIVATE model.cpp)",
    }
    for name, text in openings.items():
        (tmp_path / name).write_text(f"/* Written by optrail. {text}")
    both["c"].write(tmp_path, overwrite=True)
    assert sorted(contents(tmp_path)) == json.loads(both["c"].to_json())["files"]


def test_the_self_test_reads_the_cycle_counter(both):
    """The emulator has no DWT, so one that gains 700 at each read stands in."""
    fit, reads = both["c"], itertools.count(2**32 - 1000, 700)
    files = {**fit.files, "model.c": fit.files["model.c"] + READS_THE_CYCLES}
    del files["example/model_main.c"]
    core = Core(build(files, "model", find_compiler()), 0)

    def register(cpu, offset, size, _):
        return next(reads) % 2**32 if offset == 0x1004 else 0

    core._cpu.mmio_map(0xE0000000, 0x10000, register, None, lambda *_: None, None)
    assert core.call("cycles") == 700


def test_the_input_is_never_written_over(cli, step, tmp_path):
    source = step.rename(tmp_path / "model.pte")
    inode = source.stat().st_ino
    assert cli("fit", source, "-o", tmp_path).code == 0
    assert source.stat().st_ino == inode
    source = source.rename(tmp_path / "net.c")
    result = cli("fit", source, "-o", tmp_path, "--name", "net", "--force")
    assert result.code == 2 and "is the input itself" in result.err
    result = cli("fit", source, "-o", source / "out")
    assert result.code == 2 and "is not a folder" in result.err
    assert source.read_bytes() == FORMS["filter"]().pte


def test_two_models_share_a_folder_and_a_firmware(both, tmp_path):
    both["c"].write(tmp_path)
    optrail.fit(FORMS["stateful"]().pte, output=tmp_path, runtime="c", name="model_b")
    (tmp_path / "main.c").write_text(
        '#include "model.h"\n#include "model_b.h"\n'
        "int model_selftest(void), model_b_selftest(void);\n"
        "int main(void) { return model_selftest() || model_b_selftest(); }\n"
    )
    no_mains = ("-DMODEL_SELFTEST_NO_MAIN", "-DMODEL_B_SELFTEST_NO_MAIN")
    sources = *tmp_path.glob("*.c"), *tmp_path.glob("selftest/*.c")
    compiled("gcc", *no_mains, *sources, "-o", tmp_path / "firmware")
    assert subprocess.run([tmp_path / "firmware"]).returncode == 0


def test_the_public_names_need_no_torch():
    code = "import sys, optrail; optrail.fit, optrail.Fit; exit('torch' in sys.modules)"
    assert python("-c", code).returncode == 0


def test_a_long_model_that_cannot_be_lowered_gets_the_diagnosis():
    def forward(self, x):
        y = self.rnn(x)[0]
        return y if y.sum() > 0 else -y

    with pytest.raises(optrail.InputError, match="blocked at export.*torch.cond"):
        optrail.fit(Function(forward, rnn=nn.GRU(2, 2)), (torch.randn(2000, 1, 2),))


def test_the_most_accurate_format_that_fits_is_named():
    torch.manual_seed(0)
    pte = lower(nn.Linear(64, 64), torch.ones(1, 64))
    for flash, weights in (("12K", "int16"), ("7K", "int8")):
        advice = " ".join(optrail.fit(pte, flash=flash).advice)
        assert re.findall(r"`--weights (\w+)` would fit", advice) == [weights]
    assert optrail.fit(pte, flash="12K", weights="int16").fits


def test_a_streams_header_says_what_the_report_does(tmp_path):
    x, h = torch.randn(5, 1, 2), torch.randn(1, 1, 3)
    fit = optrail.fit(nn.GRU(2, 3), (x, h), stream=True, output=tmp_path / "out")
    header, report = fit.files["model.h"], json.loads(fit.to_json())
    assert (report["hop"], report["delay"]) == (1, 0)
    assert "#define MODEL_HOP 1\n#define MODEL_DELAY 0\n" in header
    for port, says in (
        ("x0", "next 1 time step; time is axis 0"),
        ("x1", "only in the first call after a reset"),
        ("y0", "next part"),
        ("y1", "the whole input since the last reset"),
    ):
        assert re.search(rf"put {port} .*\n.*{says}", header)
    assert (
        "every 5 time steps" in header
        and OnHost(tmp_path / "out").call("selftest") == 0
    )


def test_tensors_inside_an_unknown_object_are_not_baked_in():
    model = Function(lambda x, more: x + more.offset)
    with pytest.raises(optrail.InputError, match="blocked at export"):
        optrail.fit(model, (torch.ones(2), SimpleNamespace(offset=torch.ones(2))))


def test_explain_prints_every_pass_whole_and_the_c_has_the_layers_names(cli, tmp_path):
    model = Function(lambda self, x: self.lstm(x)[0], lstm=nn.LSTM(1, 2, 2))
    fit = optrail.fit(model, (torch.randn(3, 1, 1),), explain=True)
    names, text = list(fit.passes), str(fit)
    assert names[0] == "front end: trace" and "back end: import" in names[3:-1]
    assert all(f"After {name}" in text for name in names)
    assert (
        max(ir.count("\n") for ir in fit.passes.values()) > 40 and "folded;" not in text
    )
    assert json.loads(fit.to_json())["passes"] == fit.passes
    assert "lstm_" in fit.files["model_weights.h"]

    (tmp_path / "m.py").write_text(
        "import torch\n"
        "def build():\n"
        "    return torch.nn.RNN(1, 1, bidirectional=True), (torch.ones(3, 1, 1),)\n"
    )
    result = cli(
        "fit", tmp_path / "m.py", "-o", tmp_path / "out", "--stream", "--explain"
    )
    assert result.code == 1 and "After front end: trace" in result.err
