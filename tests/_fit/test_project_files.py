"""The folder's README, `main` and CMake file, used as a firmware project would."""

import ctypes
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from c_assembler import Assembler
from c_cells import Cells
from firmware_forms import FORMS
from support import ROOT, lower, tool
from toolchain import FLAGS, run_on_qemu, runtime_libraries
from torch import nn

import optrail

pytestmark = pytest.mark.slow
NATIVE = Path(__file__).parents[1] / "native"
WARNINGS = "-Wall -Wextra -Werror"
#: It fails unless the state changes the output, and a reset undoes that.
CHECK = """
#include "model.h"
#include "relu.h"
int main(void) {
    float x[1] = {1}, y[3], negative[1] = {-2};
    if (model_init() || model_run(x, y) || model_run(x, y + 1)) return 1;
    model_reset();
    if (model_run(x, y + 2) || y[0] == y[1] || y[0] != y[2]) return 2;
    return relu_init() || relu_run(negative, y) || y[0] != 0;
}"""
#: It fills the section for the state with NaN, and then runs the self-test.
GARBAGE_FIRST = """
int model_selftest(void);
int main(void) {
    for (int i = 0; i < 16384; i++) ((volatile int *)0x20100000)[i] = -1;
    return model_selftest();
}"""


@pytest.fixture(scope="module")
def fits():
    relu = optrail.fit(lower(nn.ReLU(), torch.ones(1)), name="relu")
    return optrail.fit(FORMS["stateful"]().pte), relu


def block(text, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)[number]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cmake(project, text, languages, flags=WARNINGS, *options):
    opening = f"cmake_minimum_required(VERSION 3.16)\nproject(board {languages})\n"
    (project / "CMakeLists.txt").write_text(opening + text)
    both = [f"-DCMAKE_{language}_FLAGS={flags}" for language in ("C", "CXX")]
    run(tool("cmake"), "-S", project, "-B", project / "build", *both, *options)
    run("cmake", "--build", project / "build")
    return project / "build/firmware"


def sections(program, prefix=""):
    """The section of each variable."""
    table = run(tool(f"{prefix}objdump"), "-tC", program)
    return {name: at for at, name in re.findall(r" O (\S+)\s+\w+\s+(.+)", table)}


@pytest.mark.parametrize("on_m4", [False, True], ids=["pc", "m4"])
@pytest.mark.parametrize("language", ["C", "CXX"])
def test_a_project_adds_two_models_as_the_readme_says(fits, tmp_path, language, on_m4):
    folder = tmp_path / "our [2] models"
    for fit in fits:
        fit.write(folder)
    readme = (folder / "README.md").read_text()
    assert block(readme, "c").startswith("int model_init(void);\nint model_run(const")
    assert "int relu_run(" in (folder / "relu_README.md").read_text()
    suffix = {"C": "c", "CXX": "cpp"}[language]
    (tmp_path / f"main.{suffix}").write_text(block(readme, "c", 1))
    (tmp_path / f"check.{suffix}").write_text(CHECK)
    start = f'"{NATIVE}/mps2.c"' * on_m4
    text = f"""add_executable(firmware main.{suffix} {start})
        {block(readme, "cmake").replace("path/to/this/folder", f'"{folder.name}"')}
        {block(readme, "cmake", 2)}
        target_compile_definitions(model PRIVATE MODEL_WEIGHTS_SECTION=".qspi")
        add_executable(check check.{suffix} {start})
        target_link_libraries(check PRIVATE model relu)
        """
    flags, options = WARNINGS, []
    if on_m4:
        flags += f" {block(readme, 'text').strip()} -fno-exceptions"
        link = f"--specs=nano.specs -nostartfiles -T {NATIVE}/mps2.ld"
        text += "set_target_properties(firmware check PROPERTIES LINKER_LANGUAGE C)\n"
        options = [
            "-DCMAKE_SYSTEM_NAME=Generic",
            "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
            f"-DCMAKE_C_COMPILER={tool('arm-none-eabi-gcc')}",
            f"-DCMAKE_CXX_COMPILER={tool('arm-none-eabi-gcc')}",
            f"-DCMAKE_EXE_LINKER_FLAGS={link}",
        ]
    languages = language + " C" * (on_m4 and language != "C")
    firmware = cmake(tmp_path, text, languages, flags, *options)
    for program in (firmware, firmware.with_name("check")):
        assert (run_on_qemu if on_m4 else subprocess.run)(program).returncode == 0
    assert {".qspi", ".ccmram"} < set(sections(firmware).values())


def test_the_cmake_lines_of_the_page_work_as_printed(fits, tmp_path):
    page = (ROOT / "docs/projects.md").read_text()
    fits[0].write(tmp_path / "out")
    text = "add_executable(firmware out/example/model_main.c)\n"
    run(firmware := cmake(tmp_path, text + block(page, "cmake"), "C"))
    assert {".qspi", ".ccmram"}.isdisjoint(sections(firmware).values())
    run(cmake(tmp_path, text + block(page, "cmake") + block(page, "cmake", 2), "C"))
    assert {".qspi", ".ccmram"} < set(sections(firmware).values())


def test_the_folder_builds_by_itself_on_a_pc(fits, tmp_path):
    fits[0].write(tmp_path)
    line = block((tmp_path / "README.md").read_text(), "sh")
    run("sh", "-c", line.replace("cc ", f"cc {WARNINGS} ", 1), cwd=tmp_path)
    run(tool("cmake"), "-B", "build", f"-DCMAKE_C_FLAGS={WARNINGS}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run(tmp_path / "build/model_example")


def test_the_users_own_readme_and_cmake_file_stay(fits, tmp_path):
    text = """include(model.optrail.cmake)
        add_executable(firmware example/model_main.c)
        target_link_libraries(firmware PRIVATE model)"""
    for file in ("README.md", "CMakeLists.txt"):
        (tmp_path / file).write_text("Ours, about model.h")
    for overwrite in (False, True):
        fits[0].write(tmp_path, overwrite=overwrite)
        for file in ("README.md", "CMakeLists.txt"):
            assert (tmp_path / file).read_text() == "Ours, about model.h"
    run(cmake(tmp_path, text, "C"))
    (tmp_path / "README.md").unlink()
    fits[0].write(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.glob("*README.md")] == ["README.md"]


def test_the_glue_builds_with_cmake_and_moves_to_its_sections(tmp_path):
    pte = FORMS["stateful"]().pte
    optrail.fit(pte, output=tmp_path / "out", runtime="executorch")
    # The wheel's libraries stand in for a build of ExecuTorch.
    text = f"""add_library(executorch INTERFACE)
        target_compile_options(executorch INTERFACE {" ".join(FLAGS)})
        target_link_libraries(executorch INTERFACE {" ".join(runtime_libraries())})
        add_library(executorch_kernels INTERFACE)
        add_subdirectory(out)
        target_compile_definitions(model PRIVATE
            MODEL_WEIGHTS_SECTION=".qspi" MODEL_STATE_SECTION=".ccmram")
        set_target_properties(model PROPERTIES POSITION_INDEPENDENT_CODE ON)
        add_library(firmware MODULE out/example/model_main.c)
        set_target_properties(firmware PROPERTIES PREFIX "" SUFFIX "")
        target_link_options(firmware PRIVATE -Wl,-Bsymbolic)
        target_link_libraries(firmware PRIVATE model)"""
    firmware = cmake(tmp_path, text, "C CXX")
    assert ctypes.CDLL(str(firmware)).main() == 0
    placed = sections(firmware)
    assert placed["model_data"] == ".qspi"
    assert {at for name, at in placed.items() if "::arena" in name} == {".ccmram"}


@pytest.mark.parametrize("keyword", ["", "PRIVATE"], ids=["plain", "keyword"])
def test_the_cmake_lines_suit_either_form_of_linking(fits, tmp_path, keyword):
    """CubeMX and the Pico's examples use the plain form. CMake refuses a mixture."""
    fits[0].write(tmp_path / "out")
    readme = block((tmp_path / "out/README.md").read_text(), "cmake")
    lines = block((ROOT / "docs/projects.md").read_text(), "cmake")
    assert lines == readme.replace("path/to/this/folder", "out")
    own = f"target_link_libraries(firmware {keyword} m)\n"
    text = "add_executable(firmware out/example/model_main.c)\n" + own + lines + own
    run(cmake(tmp_path, text, "C"))


def test_the_library_keeps_its_level_in_a_project_like_zephyrs(fits, tmp_path):
    fits[0].write(tmp_path / "out")
    line = "target_link_libraries(app PRIVATE model)"
    for page in (ROOT / "docs/projects.md", tmp_path / "out/README.md"):
        assert f"`{line}`" in page.read_text()
    (tmp_path / "empty.c").write_text("")
    text = f"""add_library(zephyr_interface INTERFACE)
        target_compile_options(zephyr_interface INTERFACE -Os)
        add_custom_target(zephyr_generated_headers)
        add_library(app STATIC out/example/model_main.c)
        target_link_libraries(app PUBLIC zephyr_interface)
        add_executable(firmware empty.c)
        target_link_libraries(firmware app)
        add_subdirectory(out model)
        {line}"""
    run(cmake(tmp_path, text, "C", WARNINGS, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"))
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    (command,) = (c["command"] for c in commands if c["file"].endswith("/model.c"))
    assert re.findall(r" (-O\w)", command) == ["-Os", "-O2"]


@pytest.mark.parametrize("main", ["example/model_main.c", "selftest/model_selftest.c"])
def test_each_main_builds_in_place_and_in_cubeides_layout(fits, tmp_path, main):
    out, core = tmp_path / "out", tmp_path / "Core"
    fits[0].write(out)
    compiler = tool("cc"), *WARNINGS.split(), "-o", tmp_path / "firmware"
    run(*compiler, out / "model.c", out / main)
    run(tmp_path / "firmware")
    for folder, files in (
        ("Src", [out / "model.c", out / main]),
        ("Inc", out.glob("*.h")),
    ):
        (core / folder).mkdir(parents=True)
        for file in files:
            shutil.copy(file, core / folder)
    shutil.rmtree(out)
    run(*compiler, f"-I{core}/Inc", *core.glob("Src/*.c"))
    run(tmp_path / "firmware")


def test_the_state_section_has_all_static_ram_and_may_start_as_garbage(tmp_path):
    torch.manual_seed(0)
    calls, x = Assembler(constants=0), torch.randn(1, 33)
    cells = Cells(calls)
    pte = calls.pte([cells.linear(cells.tanh(cells.linear(x, 41)), 40)])
    stateful = FORMS["stateful"]().pte
    script = tmp_path / "board.ld"
    placed = block((ROOT / "docs/projects.md").read_text(), "text").strip()
    board = (NATIVE / "mps2.ld").read_text().replace(".ccmram : { *(.ccmram) }", placed)
    script.write_text("MEMORY { CCMRAM : ORIGIN = 0x20100000, LENGTH = 64K }\n" + board)
    (tmp_path / "main.c").write_text(GARBAGE_FIRST)
    for name, model, weights in (("a", pte, "int8"), ("b", stateful, "float32")):
        out, firmware = tmp_path / name, tmp_path / f"{name}.elf"
        optrail.fit(model, output=out, weights=weights)
        gcc = (
            tool("arm-none-eabi-gcc"),
            *block((out / "README.md").read_text(), "text").split(),
        )
        section = '-DMODEL_STATE_SECTION=".ccmram"'
        run(*gcc, section, "-c", out / "model.c", "-o", out / "model.o")
        in_ram = set(sections(out / "model.o", "arm-none-eabi-").values()) - {".rodata"}
        assert in_ram == {".ccmram"}
        sources = (
            NATIVE / "mps2.c",
            tmp_path / "main.c",
            out / "selftest/model_selftest.c",
        )
        link = "--specs=nano.specs", "-nostartfiles", "-T", script, "-o", firmware
        run(*gcc, "-DMODEL_SELFTEST_NO_MAIN", *sources, out / "model.o", *link)
        assert re.search(
            r"\.ccmram +NOBITS", run("arm-none-eabi-readelf", "-S", firmware)
        )
        assert run_on_qemu(firmware).returncode == 0
