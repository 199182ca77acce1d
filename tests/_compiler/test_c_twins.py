"""The assembly and its plain C twins give the same bits, under every compiler."""

import functools
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_builds import CORES, m4_image, object_file, pc_program
from c_cells import Cells
from c_host import assert_same, sources, succeed
from support import tool

from optrail._compiler import passes
from optrail._compiler.backend import translate
from optrail._compiler.passes.quantization import Rounding, quantize_weights
from optrail._pte.reader import load_pte
from optrail._target.compilers import find_compiler
from optrail._target.emulator import Emulator
from optrail._target.image import build
from optrail._target.interface import interface_of
from optrail._target.measure import measure

pytestmark = pytest.mark.slow

LEVELS = ("-O0", "-Os", "-O2", "-O3 -ffast-math")
COMPILERS = ("gcc", "clang", "zig")
HOOKS = (Path(__file__).parents[1] / "native/instrumentation.c").read_text()


def _on_many_rows(calls):
    """Each activation after a depthwise convolution, and after a product in tiles."""
    cells, image, outputs = Cells(calls), torch.randn(1, 2, 4, 9), []
    rows = torch.randn(15, 35)
    rows[3, 4] = image[0, 1, 2, 3] = torch.nan
    for activation in (cells.leaky_relu, lambda y: y, cells.relu):
        filters = calls.constant(torch.randn(2, 1, 3, 3))
        y = cells.convolution(image, filters, None, [1], [2], [1], False, [0], 2)
        outputs += activation(y), activation(cells.linear(rows, 30))
    return outputs


@functools.cache
def model(name="model"):
    """One model that calls every tuned kernel, with weights in all three formats."""
    torch.manual_seed(0)
    calls, outputs = Assembler(constants=0), []
    cells, x, h = Cells(calls, size=2), torch.randn(1, 5), torch.randn(1, 31)
    for _ in range(3):
        outputs += *cells.lstm(x, h, h), cells.gru(x, h), cells.rnn(x, h)
    outputs.append(Cells(calls, bias=False).linear(h, 24))
    outputs.append(cells.linear(x, 4))
    outputs += _on_many_rows(calls)
    pte = calls.pte(outputs)
    layers = translate(load_pte(pte), weights="int8").rounded_layers

    def mixed(program):
        quantize_weights(program, Rounding("int16", [*layers[:3], layers[-2]]))
        quantize_weights(program, Rounding("int8", [*layers[3:6], layers[-1]]))

    with pytest.MonkeyPatch.context() as patch:
        steps = passes.pipeline(Rounding()) | {"quantize-weights": mixed}
        patch.setattr(passes, "pipeline", lambda _: steps)
        files = sources(pte, name)
    return files, interface_of(load_pte(pte)), calls.inputs, outputs


def compiled(folder, compiler, core, flags):
    return object_file(folder, model()[0], compiler, core, flags)


def on_the_m4(path):
    files, interface, inputs, _ = model()
    return Emulator(m4_image(path, files), interface).run(*inputs)


def on_the_pc(path):
    files, interface, inputs, _ = model()
    program = pc_program(path, files, interface)
    return [y[0] for y in program.run([x[None] for x in inputs], [False])]


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twin")
    path = compiled(folder, "gcc", "m4", "-O2 -DOPTRAIL_PLAIN_C")
    assert b"smlad" not in succeed([tool("arm-none-eabi-objdump"), "-d", path], folder)
    return on_the_m4(path)


def test_the_twins_are_right(twin):
    files, _, _, expected = model()
    tuned = ("16", "12", "8", "4", "2", "1", "_int16", "_int8")
    assert all(f"op_product{name}(" in files["model.c"] for name in tuned)
    many_rows = "tile", "tile_int16", "tile_int8", "sliding_depthwise_relu"
    assert all(f"op_{name}(" in files["model.c"] for name in many_rows)
    for number, tolerance in zip((-6, -4, -2), (1e-5, 1e-3, 5e-2), strict=True):
        assert_same(twin[number:][:2], expected[number:][:2], (), tolerance)
    for first, tolerance in ((0, 1e-3), (4, 5e-2), (8, 1e-5)):
        assert_same(twin[first : first + 4], expected[first : first + 4], (), tolerance)


@pytest.mark.parametrize(
    ("compiler", "level"), list(itertools.product(COMPILERS, LEVELS))
)
def test_every_build_gives_the_twins_bits(compiler, level, twin, tmp_path):
    path = compiled(tmp_path, compiler, "m4", level)
    assert b"smlad" in succeed([tool("arm-none-eabi-objdump"), "-d", path], tmp_path)
    np.testing.assert_equal(on_the_m4(path), twin)
    # -ffast-math lets a compiler reorder the plain C's sums.
    tolerance = 1e-5 * ("fast" in level)
    pc = on_the_pc(compiled(tmp_path, compiler, "pc", level))
    assert_same(pc, twin, (), tolerance)
    # Each of the other cores meets every compiler, and every level.
    other = (COMPILERS.index(compiler) + LEVELS.index(level)) % 3
    compiled(tmp_path, compiler, list(CORES)[1 + other], level)


@pytest.mark.parametrize(
    ("compiler", "flags", "symbol"),
    [
        ("gcc", "-Os -fstack-protector-all", "__stack_chk_guard"),
        (
            "gcc",
            "-O0 -fstack-protector-all -fno-omit-frame-pointer",
            "__stack_chk_guard",
        ),
        ("gcc", "-O0 --coverage", "__gcov0.op_product_int8"),
        ("gcc", "-O2 -fprofile-arcs", "__gcov0.op_product16"),
        ("gcc", "-O2 -finstrument-functions", "__cyg_profile_func_enter"),
        ("gcc", "-O2 -fno-omit-frame-pointer -ffixed-r9", "op_product16"),
        ("clang", "-O2 -fstack-protector-all", "__stack_chk_guard"),
        ("clang", "-O0 -finstrument-functions", "__cyg_profile_func_enter"),
    ],
)
def test_instrumented_builds_give_the_twins_bits(
    compiler, flags, symbol, twin, tmp_path
):
    files, interface, inputs, _ = model()
    path = compiled(tmp_path, compiler, "m4", flags)
    assert symbol.encode() in succeed([tool("arm-none-eabi-nm"), path], tmp_path)
    image = m4_image(path, {**files, "hooks.c": HOOKS})
    np.testing.assert_equal(Emulator(image, interface).run(*inputs), twin)


@pytest.mark.parametrize("compiler", ["gcc", "zig"])
def test_two_models_share_a_firmware_under_link_time_optimization(compiler, twin):
    if compiler == "gcc":
        tool("arm-none-eabi-gcc")
    files, interface, inputs, _ = model()
    both = {**files, **model("other")[0]}
    kept = ("model_init", "model_reset", "other_init", "other_run", "other_reset")
    flags = "-flto", *(f"-Wl,-u,{function}" for function in kept)
    usual = find_compiler(compiler)
    linker = replace(usual, commands=((*usual.commands[0], *flags),))
    image = build(both, "model", linker)
    for name in ("model", "other"):
        emulator = Emulator(image, replace(interface, name=name))
        np.testing.assert_equal(emulator.run(*inputs), twin)


@pytest.mark.parametrize(
    ("compiler", "level", "allowance"),
    [("gcc", "-O0", 100), ("gcc", "-Og", 100), ("clang", "-O0", 512)],
)
def test_a_debug_builds_stack_is_as_the_readme_says(
    compiler, level, allowance, tmp_path
):
    files, interface, inputs, _ = model()

    def stack_bytes(flags):
        image = m4_image(compiled(tmp_path, compiler, "m4", flags), files)
        return measure(image, interface, [inputs]).stack_bytes

    assert stack_bytes(level) <= stack_bytes("-O2") + allowance
