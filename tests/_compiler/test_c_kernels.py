"""Each C kernel against ExecuTorch's own, on random calls."""

import functools
import re
from dataclasses import replace

import pytest
from c_assembler import Assembler
from c_calls import FAMILIES, Draw, not_in_executorch
from c_host import (
    STRICT,
    assert_same,
    run_c,
    run_executorch,
    sources,
    succeed,
    write,
)
from support import tool

import optrail
from optrail._base import opnames
from optrail._compiler.codegen import library
from optrail._compiler.operators import OPERATORS
from optrail._compiler.operators.registry import ON_COMPLEX
from optrail._pte.reader import load_pte, read_pte
from optrail._target.compilers import find_compiler
from optrail._target.image import build
from optrail._target.interface import interface_of
from optrail._target.measure import measure

pytestmark = pytest.mark.slow
TRANSLATED = {op for op in OPERATORS if opnames.key(op) not in opnames.PRIMITIVES}
# Where ExecuTorch 1.4.1 itself differs from eager, the C follows eager.
HOST_DIFFERS = re.compile(
    r"""sign\.out.*float  # Of NaN.
    | remainder.*int  # The host's takes the sign of the dividend.
    | (add|sub)\.out.*int.*float.*3]  # The host's scales the wrong operand.
    """,
    re.VERBOSE,
)


@functools.cache
def assembled(families, rounds=1, seed=0):
    assembler, draw = Assembler(seed), Draw(seed)
    for family in families * rounds:
        family(draw, assembler.call)
    return assembler, assembler.pte()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_kernels_match_the_host_runtime_and_eager(family, tmp_path):
    calls, pte = assembled((family,), FAMILIES[family])
    (actual,) = run_c(tmp_path, pte, [calls.inputs])
    assert_same(actual, calls.results.values(), calls.labels.values())
    if family is not_in_executorch:
        return
    (host,) = run_executorch(pte, [calls.inputs])
    rows = zip(actual, host, calls.labels.values(), strict=True)
    comparable = [row for row in rows if not HOST_DIFFERS.match(row[2])]
    assert_same(*zip(*comparable, strict=True))


def test_the_random_calls_reach_every_operator():
    reached = read_pte(assembled(tuple(FAMILIES), seed=1)[1]).operators
    assert set(reached) == TRANSLATED - ON_COMPLEX  # Those are in test_spectra.py.


def test_the_kernel_list_names_what_is_translated():
    assert set(optrail.kernel_list("c")) == TRANSLATED


@pytest.mark.parametrize("name", ["gcc", "zig"])
def test_every_kernel_is_right_on_the_m4_and_gives_no_warning(name):
    if name == "gcc":
        tool("arm-none-eabi-gcc")
    calls, pte = assembled(tuple(FAMILIES), seed=1)
    compiler = find_compiler(name)
    strict = replace(compiler, commands=((*compiler.commands[-1], *STRICT),))
    image = build(sources(pte), "model", strict)
    measured = measure(image, interface_of(load_pte(pte)), [calls.inputs])
    assert_same(measured.outputs[0], calls.results.values(), calls.labels.values())


def test_an_optimizing_host_compiler_gives_no_warning(tmp_path):
    write(tmp_path, sources(assembled(tuple(FAMILIES), seed=1)[1]))
    succeed([tool("gcc"), *STRICT, "-O2", "-c", "model.c"], tmp_path)


def test_the_kernel_files_are_c_by_themselves(tmp_path):
    files = sorted(library.KERNELS.glob("*.c"))
    succeed([tool("gcc"), "-std=c99", "-Werror", "-fsyntax-only", *files], tmp_path)
