"""The commands and the C of the README and the Cortex-M4 pages, run as printed."""

import ctypes
import json
import re
import shlex
import subprocess
import textwrap

import numpy as np
import pytest
import torch
from support import ROOT, tool
from toolchain import FLAGS, compile_for_m4, compiled, on_qemu, runtime_libraries

import optrail
from optrail._base import versions

pytestmark = pytest.mark.slow
README = ROOT / "README.md"
STEPS = 300
SENSOR = f"""
#include <string.h>
float samples[{STEPS}], outputs[{STEPS}][3];
static int count;
bool read_input(float *x) {{
    if (count < {STEPS}) *x = samples[count];
    return count < {STEPS};
}}
void use_output(const float *y) {{ memcpy(outputs[count++], y, sizeof *outputs); }}
"""


def blocks(page, language):
    text = (ROOT / "gallery/cortex_m4" / page).read_text()
    found = re.findall(rf"code-block:: {language}\n((?:#(?:    .*)?\n)+)", text)
    return [textwrap.dedent(re.sub(r"(?m)^#", "", block)).strip() for block in found]


C_BLOCKS = re.findall(r"```c\n(.*?)```", (ROOT / "docs/projects.md").read_text(), re.S)
(APPLICATION,) = [block for block in C_BLOCKS if "run_recording" in block]


@pytest.fixture
def typed(cli, tmp_path, monkeypatch):
    """Run a block of commands in an empty folder, and give what each printed."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        if line.startswith("optrail "):
            result = cli(*shlex.split(line)[1:])
            assert result.code == 0, result.out + result.err
            return result.out
        strict = f'cc() {{ {tool("cc")} -Wall -Wextra -Werror "$@"; }}; {line}'
        return subprocess.check_output(strict, shell=True, text=True)

    return lambda block: [run(line) for line in block.splitlines()]


def application(folder, *defines):
    """The page's C and the firmware beside it, as a library for this machine."""
    (folder.parent / "app.c").write_text(APPLICATION + SENSOR)
    app, library = folder.parent / "app.o", folder.parent / f"app{len(defines)}.so"
    compiled("gcc", "-fPIC", f"-I{folder}", "-c", app.with_suffix(".c"), "-o", app)
    shared = ["-shared", "-fPIC", "-Wl,-Bsymbolic", app, "-o", library]
    if glue := sorted(folder.glob("*.cpp")):
        compiled("g++", *FLAGS, *defines, *glue, *runtime_libraries(), *shared)
    else:
        compiled("gcc", *folder.glob("*.c"), *shared)
    return ctypes.CDLL(str(library))


def assert_follows_eager(app):
    signal = torch.randn(1, STEPS, 1, generator=torch.Generator().manual_seed(0))
    (ctypes.c_float * STEPS).in_dll(app, "samples")[:] = signal.flatten().tolist()
    assert app.model_init() == 0 and app.run_recording() == 0
    outputs = np.ctypeslib.as_array((ctypes.c_float * 3 * STEPS).in_dll(app, "outputs"))
    expected = optrail.example.trained_lstm()(signal)[0].detach()
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_run_it_on_a_cortex_m4(typed, tmp_path):
    (commands,), folder = blocks("6_run.py", "sh"), tmp_path / "firmware"
    assert typed(commands)[-1].endswith("passed\n")
    assert compile_for_m4(APPLICATION, folder, "c").is_file()
    assert_follows_eager(application(folder))


def test_your_own_model(typed, tmp_path):
    (script,), folder = blocks("7_your_model.py", "python"), tmp_path / "firmware"
    (tmp_path / "model.py").write_text(script)
    first, with_data = blocks("7_your_model.py", "sh")
    assert typed(first)[-1].endswith("passed\n")
    assert on_qemu(folder, folder / "selftest/model_selftest.c").returncode == 0
    assert compile_for_m4(APPLICATION, folder, "c").is_file()

    x, labels = optrail.example.basic_motions("test")
    np.savez("test.npz", x=x.numpy(), labels=labels.numpy())
    (report,) = typed(with_data)
    assert "40 recordings" in " ".join(report.split())


def test_forecast_a_heartbeat(typed, tmp_path):
    page = (ROOT / "gallery/cortex_m4/9_forecast.py").read_text()
    training = page.partition("\noptions = ")[0]
    exec(training.replace("range(300)", "range(0)"), {})  # It saves the data.
    build = "\ndef build():\n    return model.eval(), example\n"
    (tmp_path / "model.py").write_text(training + build)
    (command,) = blocks("9_forecast.py", "sh")
    data = json.loads(typed(f"{command} --json")[0])["data"]
    assert data["rmse"] == pytest.approx(data["reference_rmse"], rel=0.01)
    assert data["agreement"] is None and data["rmse"] < 20


def test_firmware_for_executorch(typed, tmp_path):
    (command,), folder = blocks("5_firmware.py", "sh"), tmp_path / "firmware"
    typed(command)
    assert compile_for_m4(APPLICATION, folder, "c").is_file()

    app = application(folder)
    assert app.model_run(*[(ctypes.c_float * 3)()] * 2) == 0x2
    assert_follows_eager(app)
    assert application(folder, "-DMODEL_METHOD_POOL_BYTES=512").model_init() == 0x21


def test_the_error_codes_have_the_runtimes_names():
    page = (ROOT / "gallery/cortex_m4/5_firmware.py").read_text()
    include = versions.package_folder("executorch") / "include/executorch"
    header = (include / "runtime/core/error.h").read_text()
    codes = re.findall(r"(?m)^# (0x\w+), ``(\w+)``$", page)
    assert len(codes) == 4 and all(f"{n} = {code}," in header for code, n in codes)


def test_the_readmes_commands_run(typed, tmp_path):
    (tmp_path / "model.py").write_text("from optrail.example import build")
    commands = re.findall(r"(?m)^\.venv/bin/(.*?) *(?:#.*)?$", README.read_text())
    inspected, fitted = typed("\n".join(commands))
    assert "sigmoid" in inspected and fitted.startswith("Fits.")


@pytest.mark.pinned
def test_the_readmes_figures_come_from_their_commands(typed, request):
    text = README.read_text()
    commands = re.findall(r"\| `\.venv/bin/(.*)` \|", text)
    inspected, fit = map(json.loads, typed("\n".join(f"{c} --json" for c in commands)))
    step = (
        f"{fit['flash_bytes']:,} bytes of flash, {fit['ram_bytes']:,} bytes of RAM and "
        f"{fit['cycles']:,} estimated cycles"
    )
    if request.config.getoption("--rewrite-golden"):
        README.write_text(text := re.sub(r"[\d,]+ bytes of flash.* cycles", step, text))
    assert step in text and f"**{len(inspected['operators'])} kernels**" in text
