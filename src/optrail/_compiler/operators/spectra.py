"""The real FFT and its inverse. A complex tensor is floats, with a last axis of two."""

import numpy as np

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import Tensor, TensorType
from optrail._compiler.literals import literal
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


def _sines(builder: Builder, size: int) -> Tensor:
    """A whole turn of the sine, in ``size`` steps."""
    if size < 2 or size.bit_count() != 1:
        raise UnsupportedCall(f"of {size} points, which is no power of two")
    # Rounded, so that the sine of half a circle is zero.
    sines = np.sin(2 * np.pi * np.arange(size) / size).round(15).astype(np.float32)
    # Every transform of one size shares the table.
    key = "sines", size
    buffer = builder.program.constants.setdefault(key, builder.constant(sines).buffer)
    return Tensor.whole(buffer, [size])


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
    x = builder.dense(_moved_last(x, axis, is_complex=False))
    size = x.shape[-1]
    sines = _sines(builder, size)
    y = builder.empty((*x.shape[:-1], size // 2 + 1, 2))
    pointers = Pointer(y, (size + 2,)), Pointer(x, (size,))
    frames = x.size // size
    builder.call("op_rfft", *pointers, sines, size, _scale(size, norm), loops=(frames,))
    return _moved_last(y, axis, is_complex=True)


@operator("_fft_c2r.out", on_complex=True)
def irfft(
    builder: Builder, out: TensorType, x: Tensor, dims: list[int], norm: int, size: int
) -> Tensor:
    sines, axis = _sines(builder, size), _only_axis(dims, x.rank - 1)
    x = builder.dense(
        _moved_last(x, axis, is_complex=True).sliced(-2, 0, size // 2 + 1)
    )
    x = x.reshaped(*x.shape[:-2], size + 2)
    y = builder.empty((*x.shape[:-1], size))
    scratch = Pointer(builder.empty([size]), written=True)
    pointers = Pointer(y, (size,)), Pointer(x, (size + 2,)), scratch
    frames = y.size // size
    builder.call(
        "op_irfft", *pointers, sines, size, _scale(size, norm), loops=(frames,)
    )
    return _moved_last(y, axis, is_complex=False)
