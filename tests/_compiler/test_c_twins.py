"""The assembly and its plain C twins give the same bits, under every compiler."""

import functools
import itertools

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
from optrail._pte.reader import load_pte
from optrail._target.emulator import Emulator
from optrail._target.interface import interface_of

pytestmark = pytest.mark.slow

LEVELS = ("-O0", "-Os", "-O2", "-O3 -ffast-math")
COMPILERS = ("gcc", "clang", "zig")


@functools.cache
def model():
    """One model that calls every tuned kernel, with weights in all three formats."""
    torch.manual_seed(0)
    calls, outputs = Assembler(constants=0), []
    cells, x, h = Cells(calls, size=2), torch.randn(1, 5), torch.randn(1, 31)
    for _ in range(3):
        outputs += *cells.lstm(x, h, h), cells.gru(x, h), cells.rnn(x, h)
    outputs.append(Cells(calls, bias=False).linear(h, 24))
    outputs.append(cells.linear(x, 4))
    pte = calls.pte(outputs)
    large = sorted(translate(load_pte(pte), weights="int8").rounded)
    formats = dict.fromkeys(large[:6], "int16") | dict.fromkeys(large[6:12], "int8")
    with pytest.MonkeyPatch.context() as patch:
        mixed = passes.pipeline(formats)
        patch.setattr(passes, "pipeline", lambda _: mixed)
        files = sources(pte)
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
