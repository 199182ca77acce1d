"""The FFT in plain C, and complex arithmetic around it."""

import pytest
import torch
from c_assembler import Assembler
from c_host import assert_same, run_c, sources
from support import tool

from optrail._compiler.backend import refusals
from optrail._compiler.operators.registry import ON_COMPLEX
from optrail._pte.reader import load_pte
from optrail._target.compilers import find_compiler
from optrail._target.image import build
from optrail._target.interface import interface_of
from optrail._target.measure import measure


def rfft(calls, x, axis=-1, norm=0):
    spectrum = calls.call("_fft_r2c.out", x, [axis % x.dim()], norm, True)
    return calls.call("view_as_real_copy.out", spectrum)


def irfft(calls, pairs, size, axis=-1, norm=2):
    spectrum = calls.call("view_as_complex_copy.out", pairs)
    return calls.call("_fft_c2r.out", spectrum, [axis % spectrum.dim()], norm, size)


@pytest.mark.slow
def test_every_size_scale_and_axis_matches_pytorch(tmp_path):
    torch.manual_seed(0)
    calls, outputs = Assembler(), []
    other_sizes = 1, 3, 5, 6, 9, 10, 12, 20, 30, 48, 75, 250, 320, 400, 405, 480, 960
    for number, size in enumerate(
        [*(2**power for power in range(1, 12)), *other_sizes]
    ):
        norm = number % 3
        outputs.append(rfft(calls, torch.randn(2, size) / size**0.5, norm=norm))
        pairs = torch.randn(2, size // 2 + 1, 2) / size**0.5
        outputs.append(irfft(calls, pairs, size, norm=norm))
    outputs.append(rfft(calls, torch.randn(16, 2, 3), axis=0))
    outputs.append(irfft(calls, torch.randn(2, 9, 3, 2), 16, axis=1))
    outputs.append(rfft(calls, torch.randn(2, 15, 3), axis=1))
    outputs.append(irfft(calls, torch.randn(7, 2, 3, 2), 12, axis=0))
    assert_same(*run_c(tmp_path, calls.pte(outputs), [calls.inputs]), outputs)


@pytest.mark.slow
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize(
    ("size", "flash_bytes", "cycles"), [(512, 6000, 30_000), (400, 7000, 32_000)]
)
def test_the_usual_sizes_on_the_m4(size, flash_bytes, cycles, inverse):
    calls = Assembler(constants=0)
    if inverse:
        y = irfft(calls, torch.randn(size // 2 + 1, 2), size)
    else:
        y = rfft(calls, torch.rand(size))
    pte = calls.pte([y])
    assert set(load_pte(pte).operators) < ON_COMPLEX
    tool("arm-none-eabi-gcc")
    image = build(sources(pte), "model", find_compiler("gcc"))
    interface = interface_of(load_pte(pte))
    run = measure(image, interface, [calls.inputs])
    assert_same(run.outputs[0], [y])
    assert run.flash_bytes < flash_bytes and run.cycles < cycles
    silence = [torch.zeros_like(x) for x in calls.inputs]
    assert measure(image, interface, [silence]).cycles == run.cycles


def test_a_transform_that_has_no_kernel_is_named():
    calls, x = Assembler(constants=0), torch.ones(4, 8)
    odd = rfft(calls, torch.ones(7))
    both = calls.call("_fft_r2c.out", x, [1], 0, False)
    calls.call("_fft_r2c.out", x, [0, 1], 0, True)
    calls.call("abs.out", both)
    assert set(refusals(load_pte(calls.pte([odd])))) == {
        "the operator aten::_fft_r2c.out of 7 points, which has a prime factor above 5",
        "the operator aten::_fft_r2c.out with both sides of the spectrum",
        "the operator aten::_fft_r2c.out over 2 axes",
        "the operator aten::abs.out on complex numbers",
    }
