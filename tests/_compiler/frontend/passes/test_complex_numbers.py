"""What audio models do between an FFT and its inverse, on real tensors."""

import pytest
import torch
from c_host import assert_same, run_c
from lowering import lowered
from small_graphs import after, operators_in
from support import Function
from torch import fft

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.complex_numbers import split_complex


def spectral(self, x, mask):
    z = fft.rfft(x, norm="ortho")
    phase, mixed = torch.exp(1j * z.angle()), torch.complex(z.imag, mask)
    frames = torch.stft(x, 8, 4, window=torch.hann_window(8), return_complex=True)
    tens = torch.stft(x, 10, 5, window=torch.hann_window(10), return_complex=True)
    return (
        torch.view_as_real(z).square().sum(-1),
        z.real - z.imag,
        fft.irfft(torch.polar(z.abs() * mask, z.angle())),
        fft.irfft(mask * phase + z.conj() * mixed - 2 * z**2 + (0.5 - 1j) * z),
        fft.irfft(z * self.response / (mixed + 3) / (mask + 1)),
        fft.irfft(torch.where(mask > 0.5, z, -z.sgn()).exp()[:, :5], 16),
        fft.irfft(mask),
        fft.irfft(torch.view_as_complex(torch.stack([mask, z.real], -1))),
        frames.abs(),
        torch.cat([frames[..., 1:], frames[..., :1]], -1).mean(1).imag,
        torch.stft(x, 8, 2, center=False, normalized=True, return_complex=False),
        fft.rfft(x.reshape(4, 8), dim=0).abs(),
        torch.einsum("bf,cf->bc", z, mixed.conj()).real,
        torch.istft(tens * 1j, 10, 5, window=torch.hann_window(10)),
    )


@pytest.mark.slow
def test_spectra_and_complex_arithmetic_match_pytorch(tmp_path):
    torch.manual_seed(0)
    model = Function(spectral, response=torch.randn(9, dtype=torch.complex64))
    calls = [(torch.randn(2, 16), torch.rand(2, 9)) for _ in range(3)]
    pte = lowered(model, calls[0]).pte.storage.data
    for outputs, call in zip(run_c(tmp_path, pte, calls), calls, strict=True):
        assert_same(outputs, model(*call))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b - 2j * a.conj(),
        lambda a, b: (a / b) ** 2 + a / 3,
        lambda a, b: torch.cat([a, b]).flip(0).sum(0),
        lambda a, b: torch.polar(a.abs(), b.angle()) + (1j * a.real).exp(),
        lambda a, b: a[:, None] @ b[None] @ (1j * a.real[:, None]),
        lambda a, b: torch.addmm(a, a[:, None], b.conj()[None]),
        lambda a, b: torch.einsum("bi,bij->bj", a.repeat(2, 1), b.repeat(2, 3, 1)),
    ],
    ids=["products", "quotients", "moves", "polar", "mm", "addmm", "einsum"],
)
def test_no_complex_tensor_is_left_of_arithmetic(function):
    def on_pairs(a, b):
        z = function(torch.view_as_complex(a), torch.view_as_complex(b))
        return torch.view_as_real(z)

    graph = after([split_complex], on_pairs, (3, 2), (3, 2))
    assert torch.complex64 not in map(dag.dtype_of, list(graph.nodes)[:-1])


def test_an_fft_stays_complex_between_real_tensors():
    graph = after([split_complex], lambda x: fft.rfft(x).abs(), (8,))
    assert {"_fft_r2c", "view_as_real", "sqrt"} <= set(operators_in(graph))
    assert "abs" not in operators_in(graph)
