"""What audio models do between an FFT and its inverse, as plain C."""

import pytest
import torch
from c_host import assert_same, run_c
from lowering import lowered
from support import Function
from torch import fft

pytestmark = pytest.mark.slow


def spectral(self, x, mask):
    z = fft.rfft(x, norm="ortho")
    phase, mixed = torch.exp(1j * z.angle()), torch.complex(z.imag, mask)
    frames = torch.stft(x, 8, 4, window=torch.hann_window(8), return_complex=True)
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
    )


def test_spectra_and_complex_arithmetic_match_pytorch(tmp_path):
    torch.manual_seed(0)
    model = Function(spectral, response=torch.randn(9, dtype=torch.complex64))
    calls = [(torch.randn(2, 16), torch.rand(2, 9)) for _ in range(3)]
    pte = lowered(model, calls[0]).pte.storage.data
    for outputs, call in zip(run_c(tmp_path, pte, calls), calls, strict=True):
        assert_same(outputs, model(*call))
