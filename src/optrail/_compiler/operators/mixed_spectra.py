"""The FFT of a size whose factors are 2, 3 and 5, as one kernel call for each factor.

Its functions take and give dense tensors with a row of floats for each frame.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import Tensor

#: Each has a kernel. A pass of 4 is cheaper than two of 2.
_RADICES = (5, 4, 3, 2)


def require_small_factors(size: int) -> None:
    if prod(_radices(size)) != size:
        raise UnsupportedCall(f"of {size} points, which has a prime factor above 5")


def shared_table(builder: Builder, numbers: np.ndarray) -> Tensor:
    """A table in flash, which every transform that needs the same numbers shares."""
    if numbers.dtype == np.float64:
        # Rounded, so that the sine of half a circle is zero.
        numbers = numbers.round(15).astype(np.float32)
    key = "FFT table", str(numbers.dtype), numbers.tobytes()
    buffer = builder.program.constants.setdefault(key, builder.constant(numbers).buffer)
    return Tensor.whole(buffer, [numbers.size])


def rfft_rows(builder: Builder, x: Tensor, scale: str) -> Tensor:
    """Each row's bins from 0 to half its size, as pairs of floats."""
    frames, size = x.shape
    count = _complex_points(size)
    order = _order(builder, count)
    if size % 2:
        y = builder.empty((frames, 2 * size))
        arguments = _rows(y), _rows(x), order, count, scale
        builder.call("fft_gather_real", *arguments, loops=(frames,))
        _add_passes(builder, y, count)
        return builder.dense(y.sliced(1, 0, size + 1))
    y = builder.empty((frames, size + 2))
    builder.call("fft_gather", _rows(y), _rows(x), order, count, loops=(frames,))
    _add_passes(builder, y, count)
    sines = _quarter_turn(builder, size)
    builder.call("fft_untangle_bins", _rows(y), sines, size, scale, loops=(frames,))
    return y


def irfft_rows(builder: Builder, x: Tensor, size: int, scale: str) -> Tensor:
    """The reverse of `rfft_rows`, which gives ``size`` points for each row."""
    frames, count = x.shape[0], _complex_points(size)
    order, y = _order(builder, count), builder.empty((frames, 2 * count))
    if size % 2:
        arguments = _rows(y), _rows(x), order, count, scale
        builder.call("fft_gather_mirrored", *arguments, loops=(frames,))
        _add_passes(builder, y, count)
        real_parts = y.reshaped(frames, size, 2).sliced(2, 0, 1)
        return builder.dense(real_parts)
    scratch = Pointer(builder.empty([size]), written=True)
    pointers = _rows(y), _rows(x), scratch, _quarter_turn(builder, size), order
    builder.call("fft_gather_untangled", *pointers, size, scale, loops=(frames,))
    _add_passes(builder, y, count)
    return y


def _complex_points(size: int) -> int:
    """An even number of real points is transformed as half as many complex ones."""
    return size if size % 2 else size // 2


def _rows(matrix: Tensor) -> Pointer:
    return Pointer(matrix, (matrix.shape[1],))


def _radices(count: int) -> Sequence[int]:
    """The radix of each pass. Their product is ``count``, unless a factor is left."""
    radices = []
    for radix in _RADICES:
        while count > 1 and count % radix == 0:
            radices.append(radix)
            count //= radix
    return radices


def _order(builder: Builder, count: int) -> Tensor:
    """For each point that the first pass reads, its first float in the input."""
    digit_reversed = np.arange(count).reshape(_radices(count)).transpose()
    return shared_table(builder, 2 * digit_reversed.ravel().astype(np.int32))


def _add_passes(builder: Builder, y: Tensor, count: int) -> None:
    """Transform the first ``count`` complex points of each row, given in `_order`."""
    done = 1
    for radix in _radices(count):
        turns = np.outer(np.arange(done), np.arange(1, radix)) / (done * radix)
        rotations = shared_table(builder, np.exp(-2j * np.pi * turns).view(np.float64))
        arguments = _rows(y), rotations, 2 * done, 2 * count
        builder.call(f"fft_pass_{radix}", *arguments, loops=y.shape[:1])
        done *= radix


def _quarter_turn(builder: Builder, size: int) -> Tensor:
    """What `untangle` reads: the sines from step 0, then the cosines from step 1."""
    angles = 2 * np.pi * np.arange(size // 4 + 1) / size
    return shared_table(builder, np.concatenate([np.sin(angles), np.cos(angles[1:])]))
