"""Matrix products and Fourier transforms."""

import numpy as np
import torch
from torch import Tensor

from optrail._onnx.calls import NodeCall
from optrail._onnx.operators.registry import converts


@converts("MatMul")
def matmul(call: NodeCall) -> Tensor:
    return call.tensor(0) @ call.tensor(1)


@converts("Gemm")
def gemm(call: NodeCall) -> Tensor:
    a = _matrix(call, 0, call.attribute("transA"))
    b = _matrix(call, 1, call.attribute("transB"))
    alpha, beta, bias = call.attribute("alpha"), call.attribute("beta"), call.tensor(2)
    if bias is not None and alpha == beta == 1:
        return torch.addmm(bias, a, b)
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if bias is None else product + bias * beta


def _matrix(call: NodeCall, position: int, is_transposed: bool) -> Tensor:
    if not is_transposed:
        return call.tensor(position)
    if call.is_constant(position):  # Transposed now, and not in every call.
        return call.rearranged(position, call.value(position).T)
    return call.tensor(position).t()


@converts("Einsum")
def einsum(call: NodeCall) -> Tensor:
    return torch.einsum(call.attribute("equation"), *call.tensors())


def _signal(x: Tensor) -> Tensor:
    """ONNX gives a signal a last axis: 1 long if it is real, and 2 if complex."""
    return x.squeeze(-1) if x.shape[-1] == 1 else torch.view_as_complex(x.contiguous())


@converts("STFT")
def stft(call: NodeCall) -> Tensor:
    x, window = call.tensor(0), call.tensor(2)
    signal = x if x.dim() == 2 else _signal(x)
    (step,) = call.integers(1, "frame_step")
    (length,) = call.integers(3, "frame_length") or window.shape
    frames = signal.unfold(1, length, step)
    transform = torch.fft.rfft if call.attribute("onesided") else torch.fft.fft
    return torch.view_as_real(transform(frames if window is None else frames * window))


@converts("DFT")
def dft(call: NodeCall) -> Tensor:
    x, lengths = call.tensor(0), call.integers(1, "dft_length")
    given_axis = call.integers(2, "axis")
    axis = np.ravel(-2 if given_axis is None else given_axis).item() % x.dim()
    length = lengths[0] if lengths else None
    is_inverse, is_onesided = call.attribute("inverse"), call.attribute("onesided")
    if is_inverse and is_onesided:
        return torch.fft.irfft(_signal(x), length, axis).unsqueeze(-1)
    if is_inverse:
        return torch.view_as_real(torch.fft.ifft(_signal(x), length, axis))
    transform = torch.fft.rfft if is_onesided else torch.fft.fft
    return torch.view_as_real(transform(_signal(x), length, axis))
