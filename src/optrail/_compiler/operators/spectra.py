"""The real FFT and its inverse. A complex tensor is floats, with a last axis of two."""

import numpy as np

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import literal
from optrail._compiler.operators.mixed_spectra import (
    irfft_rows,
    require_small_factors,
    rfft_rows,
    shared_table,
)
from optrail._compiler.operators.registry import operator, require_float


@operator("view_as_real_copy.out", "view_as_complex_copy.out", on_complex=True)
def same_floats(builder: Builder, out: TensorType, x: Tensor) -> Tensor:
    return x


def _moved_last(x: Tensor, axis: int, is_complex: bool) -> Tensor:
    """Swap ``axis`` with the last one. A complex number's two parts stay after it."""
    return x.swapped(axis, x.rank - 2 if is_complex else x.rank - 1)


def _only_axis(dims: list[int], rank: int) -> int:
    if len(dims) != 1:
        raise UnsupportedCall(f"over {len(dims)} axes")
    return range(rank)[dims[0]]


def _is_power_of_two(size: int) -> bool:
    """These sizes have kernels of their own, which need fewer tables."""
    return size > 1 and size.bit_count() == 1


def _sines(builder: Builder, size: int) -> Tensor:
    """A whole turn of the sine, in ``size`` steps."""
    return shared_table(builder, np.sin(2 * np.pi * np.arange(size) / size))


def _scale(size: int, normalization: int) -> str:
    """ATen's ``normalization`` divides by 1, by the size's root, or by the size."""
    return literal(size ** (-normalization / 2))


@operator("_fft_r2c.out", on_complex=True)
def rfft(
    builder: Builder,
    out: TensorType,
    x: Tensor,
    dims: list[int],
    norm: int,
    onesided: bool,
) -> Tensor:
    require_float(x)
    if not onesided:
        raise UnsupportedCall("with both sides of the spectrum")
    axis = _only_axis(dims, x.rank)
    size = x.shape[axis]
    require_small_factors(size)
    x = builder.dense(_moved_last(x, axis, is_complex=False))
    frames, scale = x.size // size, _scale(size, norm)
    shape = (*x.shape[:-1], size // 2 + 1, 2)
    if _is_power_of_two(size):
        sines, y = _sines(builder, size), builder.empty(shape)
        pointers = Pointer(y, (size + 2,)), Pointer(x, (size,))
        builder.call("op_rfft", *pointers, sines, size, scale, loops=(frames,))
    else:
        y = rfft_rows(builder, x.reshaped(frames, size), scale).reshaped(*shape)
    return _moved_last(y, axis, is_complex=True)


@operator("_fft_c2r.out", on_complex=True)
def irfft(
    builder: Builder, out: TensorType, x: Tensor, dims: list[int], norm: int, size: int
) -> Tensor:
    require_small_factors(size)
    axis, bins = _only_axis(dims, x.rank - 1), size // 2 + 1
    x = builder.dense(_moved_last(x, axis, is_complex=True).sliced(-2, 0, bins))
    frames, scale = x.size // (2 * bins), _scale(size, norm)
    shape = (*x.shape[:-2], size)
    x = x.reshaped(frames, 2 * bins)
    if _is_power_of_two(size):
        sines, y = _sines(builder, size), builder.empty(shape)
        scratch = Pointer(builder.empty([size]), written=True)
        pointers = Pointer(y, (size,)), Pointer(x, (size + 2,)), scratch
        builder.call("op_irfft", *pointers, sines, size, scale, loops=(frames,))
    else:
        y = irfft_rows(builder, x, size, scale).reshaped(*shape)
    return _moved_last(y, axis, is_complex=False)
