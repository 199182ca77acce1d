"""The emulated Cortex-M4: against QEMU, against known code, and in a reader's hands."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from firmware_forms import FORMS
from support import lower, tool
from toolchain import on_qemu
from torch import nn

import optrail
from optrail._pte.reader import load_pte
from optrail._target.compilers import find_compiler
from optrail._target.image import build
from optrail._target.interface import header_text, interface_of
from optrail._target.measure import measure

pytestmark = pytest.mark.slow
INSTRUCTIONS_A_TICK = 1.25


@pytest.fixture(scope="module")
def stateful():
    return optrail.fit(FORMS["stateful"]().pte, runtime="c", compiler="zig")


@pytest.fixture(scope="module")
def measured():
    """Measure C for `model_run(const float *x, float *y)`, of three floats each."""
    interface = interface_of(load_pte(lower(nn.ReLU(), torch.ones(3))))

    def run(body, before="", compiler="zig"):
        source = f"""#include "model.h"
            {before}
            int model_init(void) {{ return 0; }}
            void model_reset(void) {{}}
            int model_run(const float *x, float *y) {{ {body} }}"""
        files = {"model.c": source, "model.h": header_text(interface)}
        image = build(files, "model", find_compiler(compiler))
        return measure(image, interface, [[np.ones(3)]])

    return run


def test_qemu_agrees_on_instructions_stack_and_every_bit_of_the_output(tmp_path):
    tool("arm-none-eabi-gcc")
    folder = tmp_path / "out"
    fit = optrail.fit(FORMS["scan"]().pte, output=folder, runtime="c", compiler="gcc")
    board = on_qemu(folder, Path(__file__).parents[1] / "native/timed.c")
    assert board.returncode == 0, board.stderr
    ticks, stack, *bits = (int(n, 16) for n in re.findall(r"(?m)^\w{8}$", board.stderr))
    x = (np.arange(20) % 17 - 8) / 4
    run = measure(fit._image, fit._interface, [[x]])
    # QEMU's count includes the call itself, and one reading of the timer.
    assert 0 <= ticks * INSTRUCTIONS_A_TICK - run.instructions <= 8
    assert run.instructions > 10_000
    assert run.stack_bytes - 8 < stack <= run.stack_bytes
    assert run.outputs[0][0].view(np.uint32).ravel().tolist() == bits


def test_the_self_test_passes_on_a_board_and_notices_faults(stateful, tmp_path):
    folder = tmp_path / "out"
    stateful.write(folder)
    selftest, source = folder / "selftest/model_selftest.c", folder / "model.c"
    assert on_qemu(folder, selftest).returncode == 0
    right = source.read_text()
    source.write_text(right.replace("op_lstm_gates(", "if (0) op_lstm_gates("))
    assert on_qemu(folder, selftest).returncode == 3
    once = "void model_reset(void) { static int calls; if (calls++) return;"
    source.write_text(right.replace("void model_reset(void) {", once))
    assert on_qemu(folder, selftest).returncode == 4


def test_flash_ram_stack_and_instructions_are_those_of_known_code(measured):
    def figures(turns, table, variables, frame):
        return measured(
            f"""char frame[{frame}]; frame[0] = 0;
            __asm__ volatile("" : : "r"(frame) : "memory");
            int n = {turns}, i = (int)x[0];
            __asm__ volatile("1: subs %0, #1; ite ne; nopne; nopeq.w; bne 1b"
                             : "+l"(n) : : "cc");
            variables[i] = table[i]; y[0] = variables[2 * i]; return frame[0];""",
            f"const float table[{table}] = {{1}}; float variables[{variables}];",
        )

    small, large = figures(300, 100, 100, 600), figures(1300, 350, 200, 1000)
    assert large.instructions - small.instructions == 5 * 1000
    assert large.flash_bytes - small.flash_bytes == 4 * 250
    assert (small.static_bytes, large.static_bytes) == (400, 800)
    assert large.stack_bytes - small.stack_bytes == 400
    assert np.isnan(small.outputs[0][0][1]), "an unwritten output must show"


def test_zig_links_its_support_library_when_the_code_needs_it(measured):
    run = measured("y[0] = (float)((int64_t)x[0] << 40); return 0;")
    assert run.outputs[0][0][0] == 2.0**40


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 7;", "model_run returned 7"),
        ("*(volatile float *)&weight = 2; return 0;", "stopped in model_run"),
        ("return missing;", "failed: .*missing"),
    ],
)
def test_code_that_fails_is_reported(measured, body, message):
    with pytest.raises(optrail.InputError, match=message):
        measured(body, "const float weight = 1;")


def test_a_reader_streams_through_the_emulator_and_resets_it(stateful):
    form, board = FORMS["stateful"](), stateful.emulator()
    first, again = (np.stack([board.run(x) for x in form.samples]) for _ in range(2))
    np.testing.assert_allclose(first, form.expected, atol=1e-5)
    assert not np.allclose(again[0], first[0])
    board.reset()
    assert board.run(form.samples[0].item()) == first[0]
    assert stateful.emulator().run(form.samples[0]) == first[0]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"takes 1 input \(x \[1, 1\]\), not 0"),
        ([np.ones(2)], r"x has shape \[1, 1\], not \[2\]"),
        (["a"], "x takes float32"),
        ([[[1], [2, 3]]], "not a tensor"),
    ],
)
def test_the_emulator_names_a_wrong_input(stateful, inputs, message):
    with pytest.raises(optrail.InputError, match=message):
        stateful.emulator().run(*inputs)


def test_gcc_is_taken_from_the_path_and_zig_otherwise(monkeypatch):
    tool("arm-none-eabi-gcc")
    assert re.fullmatch(r"arm-none-eabi-gcc [\d.]+ -O2", find_compiler().label)
    assert find_compiler("zig").label.startswith("zig ")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert find_compiler().label.startswith("zig ")
    with pytest.raises(optrail.InputError, match="no arm-none-eabi-gcc"):
        find_compiler("gcc")


@pytest.mark.parametrize("missing", ["unicorn", "capstone", "ziglang"])
def test_without_the_extra_the_files_are_still_written(
    missing, cli, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, missing, None)
    pte = FORMS["stateful"]().pte
    (tmp_path / "m.pte").write_bytes(pte)
    folder = tmp_path / "out"
    flags = ("-o", folder, "--flash", "16K", "--compiler", "zig")
    result = cli("fit", tmp_path / "m.pte", *flags)
    text = " ".join(result.out.split())
    assert result.code == 0 and text.startswith("Not measured.")
    assert "were not measured" in text and "optrail[emulator]" in text
    assert (folder / "model.c").is_file() and (folder / "selftest").is_dir()
    # The weights alone can still say that it does not fit.
    fit = optrail.fit(pte, flash=100, compiler="zig")
    assert (fit.fits, fit.flash_bytes, fit.cycles) == (False, None, None)
    assert fit.max_abs_error < 1e-6, "this machine's compiler still checks it"
    with pytest.raises(optrail.InputError, match=r"optrail\[emulator\]"):
        fit.emulator()
    fit = optrail.fit(pte, runtime="executorch", flash="16K", compiler="zig")
    assert fit.advice[0].startswith("Plain C, without `--runtime executorch`, may fit")
