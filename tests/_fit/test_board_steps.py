"""The stream's loop and the self-test's steps, as the page and the README give them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT, Function, tool
from toolchain import run_on_qemu

import optrail

pytestmark = pytest.mark.slow
NATIVE = Path(__file__).parents[1] / "native"
PAGE = (ROOT / "docs/projects.md").read_text()
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
CHANNELS, STEPS, RECORDINGS = 6, 30, 2
#: The reader's half of the loop: it reads time steps from stdin and prints outputs.
SENSOR = """
#include <stdio.h>
#define CHANNELS {channels}
static int steps_left;
bool read_input({inputs}) {{
    if (steps_left == 0) return false;
    for (int step = 0; step < MODEL_HOP; step++, steps_left--)
        for (int channel = 0; channel < CHANNELS; channel++)
            if (scanf("%f", &{place}) != 1) return false;
    {other_inputs}
    return true;
}}
void use_output({outputs}) {{ printf("%.9g\\n", {printed}); }}
int main(void) {{
    if (model_init()) return 1;
    for (int recording = 0; recording < {recordings}; recording++) {{
        steps_left = {steps};
        if (run_recording()) return 2;
    }}
    return 0;
}}
"""
#: A project's own `main`.
OWN_MAIN = """
int main(void) {
    check_model();
    return fflush(stdout);
}
"""
#: What a board's support code gives `printf`: a heap, and a way out for characters.
BOARD_SUPPORT = """
void *_sbrk(int bytes) {
    static char heap[8192] __attribute__((aligned(8))), *next = heap;
    next += bytes;
    return next - bytes;
}
int _write(int file, const char *text, int length) {
    (void)file;
    for (int i = 0; i < length; i++) {
        register int put_char __asm__("r0") = 3;
        register const char *character __asm__("r1") = text + i;
        __asm__ volatile("bkpt 0xab" : "+r"(put_char) : "r"(character) : "memory");
    }
    return length;
}
"""


def block(text, language, holding):
    """The one block of code that has these words."""
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    (found,) = (code for code in blocks if holding in code)
    return found


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def delayed():
    """The model of the Streaming page, which the picture shows, and its firmware."""
    torch.manual_seed(0)
    script = {}
    exec(block((ROOT / "docs/streaming.md").read_text(), "python", "Conv1d(6"), script)
    model, args = script["build"]()
    return model, optrail.fit(model, args, stream=True)


def assert_streams_as_pytorch(fit, loop, expected_of, folder, **sensor):
    """Run the loop over two recordings, so that a missing reset or skip would show."""
    fit.write(folder)
    sizes = {"channels": CHANNELS, "steps": STEPS, "recordings": RECORDINGS}
    (folder / "app.c").write_text(loop + SENSOR.format(**sizes, **sensor))
    run(tool("cc"), *WARNINGS, "app.c", "model.c", "-o", "app", cwd=folder)
    generator = torch.Generator().manual_seed(1)
    readings = torch.randn(RECORDINGS, STEPS, CHANNELS, generator=generator)
    printed = run(folder / "app", input=" ".join(map(str, readings.flatten().tolist())))
    expected = expected_of(readings).detach().flatten()
    np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=1e-5)


def place_for(shape):
    return re.search(rf"\| `{re.escape(shape)}` \|.*\| `(.*)` \|", PAGE)[1]


def test_the_pages_loop_and_layout_suit_a_model_with_a_delay(delayed, tmp_path):
    model, fit = delayed
    loop = block(PAGE, "c", "run_recording")
    assert loop == block(fit.files["README.md"], "c", "run_recording")
    assert_streams_as_pytorch(
        fit,
        loop,
        lambda readings: model(readings.transpose(1, 2)),
        tmp_path,
        inputs="float *x",
        place=place_for("[1, CHANNELS, MODEL_HOP]"),
        other_inputs="",
        outputs="const float *y",
        printed="y[0]",
    )
    picture = (ROOT / "docs/_static/hop-and-delay.svg").read_text()
    assert f"MODEL_HOP = {fit.hop}<" in picture
    assert f"MODEL_DELAY = {fit.delay}<" in picture
    assert picture.count(">skip<") == fit.delay == 4


def test_the_readmes_loop_has_every_port_and_time_may_come_first(delayed, tmp_path):
    def forward(self, readings, gain):
        features = self.convolutions(readings.transpose(1, 2)).transpose(1, 2)
        smoothed = self.lstm(features)[0]
        return smoothed * gain, features

    lstm = torch.nn.LSTM(1, 1, batch_first=True)
    model = Function(forward, convolutions=delayed[0], lstm=lstm).eval()
    gain = torch.tensor([3.0])
    fit = optrail.fit(model, (torch.randn(1, 14, CHANNELS), gain), stream=True)
    assert "each window of 14 time steps" in fit.files["README.md"]
    assert_streams_as_pytorch(
        fit,
        block(fit.files["README.md"], "c", "run_recording"),
        lambda readings: sum(model(readings, gain)),
        tmp_path,
        inputs="float *x, float *gain",
        place=place_for("[1, MODEL_HOP, CHANNELS]"),
        other_inputs="*gain = 3;",
        outputs="const float *y0, const float *y1",
        printed="y0[0] + y1[0]",
    )


@pytest.mark.parametrize(
    ("source", "main"), [("page", "main.c"), ("readme", "main.cpp")]
)
def test_the_self_test_joins_a_project_that_has_a_main(delayed, tmp_path, source, main):
    _, fit = delayed
    fit.write(tmp_path / "out")
    readme = fit.files["README.md"].replace("path/to/this/folder", "out")
    text = {"page": PAGE, "readme": readme}[source]
    (tmp_path / main).write_text(block(text, "c", "check_model") + OWN_MAIN)
    (tmp_path / "support.c").write_text(BOARD_SUPPORT)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(board C CXX)
        add_executable(firmware {main} support.c "{NATIVE}/mps2.c")
        set_target_properties(firmware PROPERTIES LINKER_LANGUAGE C)
        {block(text, "cmake", "add_subdirectory")}
        {block(text, "cmake", "NO_MAIN")}""")
    flags = f"{block(readme, 'text', '-mcpu').strip()} {' '.join(WARNINGS)}"
    link = f"--specs=nano.specs --specs=nosys.specs -nostartfiles -T {NATIVE}/mps2.ld"
    toolchain = {
        "SYSTEM_NAME": "Generic",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "C_COMPILER": tool("arm-none-eabi-gcc"),
        "CXX_COMPILER": tool("arm-none-eabi-gcc"),
        "C_FLAGS": flags,
        "CXX_FLAGS": f"{flags} -fno-exceptions",
        "EXE_LINKER_FLAGS": link,
    }
    options = [f"-DCMAKE_{name}={value}" for name, value in toolchain.items()]
    run(tool("cmake"), "-B", "build", *options, cwd=tmp_path)

    def printed_by_the_board():
        run("cmake", "--build", "build", cwd=tmp_path)
        done = run_on_qemu(tmp_path / "build/firmware")
        assert done.returncode == 0
        return (done.stdout + done.stderr).splitlines()[-1]

    assert printed_by_the_board() == "result 0, 0 cycles"  # QEMU counts none.
    # As if the self-test were from a run of `fit` with other weights.
    selftest = tmp_path / "out/selftest/model_selftest.c"
    first_expected = r"(expected_y\[\d+\]\[\d+\] = \{\s+\{)"
    selftest.write_text(re.sub(first_expected, r"\g<1>1 + ", selftest.read_text()))
    assert printed_by_the_board() == "result 3, 0 cycles"


def test_a_copy_of_the_self_test_may_define_the_macro_itself(delayed, tmp_path):
    _, fit = delayed
    fit.write(tmp_path)
    first_line = re.search("`(#define MODEL_SELFTEST.*?)`", PAGE)[1]
    selftest = fit.files["selftest/model_selftest.c"]
    (tmp_path / "copy.c").write_text(f"{first_line}\n{selftest}")
    (tmp_path / "main.c").write_text(block(PAGE, "c", "check_model") + OWN_MAIN)
    run(tool("cc"), *WARNINGS, "main.c", "copy.c", "model.c", "-o", "app", cwd=tmp_path)
    assert run(tmp_path / "app") == "result 0, 0 cycles\n"


def test_the_table_of_results_follows_the_self_tests_codes(delayed):
    files = delayed[1].files
    codes = re.search(r"enum \{ (.*) \}", files["selftest/model_selftest.c"])[1]
    words = {
        "PASSED": "matched",
        "INIT_FAILED": "`model_init` failed",
        "RUN_FAILED": "`model_run` returned an error",
        "WRONG_OUTPUT": "output was wrong",
        "RESET_FAILED": "after `model_reset`",
    }
    for text in (PAGE, files["README.md"]):
        meanings = dict(re.findall(r"(?m)^\| (\d) \| (.*?) \|", text))
        for number, code in enumerate(codes.split(", ")):
            assert words[code] in meanings[str(number)]
