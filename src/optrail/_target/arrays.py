"""Arrays to the bytes that a port holds, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optrail._base.compare import as_array
from optrail._base.errors import InputError
from optrail._target.interface import Port


def numpy_type(port: Port) -> np.dtype:
    """The port's type in NumPy, where float32 stands in for bfloat16."""
    return np.dtype("float32" if port.dtype == "bfloat16" else port.dtype)


def long_axes(shape: Sequence[int]) -> list[int]:
    """The sizes that two shapes must share: axes of length 1 may come and go."""
    return [size for size in shape if size != 1]


def packed(value: Any, port: Port) -> bytes:
    """A tensor or an array as the bytes of a port, whose type and shape it needs."""
    try:
        array = as_array(value)
    except ValueError:
        raise InputError(f"{port.name} is not a tensor or an array") from None
    wanted = numpy_type(port)
    if not np.can_cast(array.dtype, wanted, "same_kind"):
        raise InputError(f"{port.name} takes {port.dtype}, not {array.dtype}")
    if long_axes(array.shape) != long_axes(port.shape):
        raise InputError(
            f"{port.name} has shape {list(port.shape)}, not {list(array.shape)}"
        )
    array = array.astype(wanted).reshape(port.shape).transpose(_order(port))
    if port.dtype == "bfloat16":
        array = (array.view(np.uint32) >> 16).astype(np.uint16)
    return array.tobytes()


def unpacked(data: bytes, port: Port) -> np.ndarray:
    if port.dtype == "bfloat16":
        data = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).tobytes()
    order = _order(port)
    stored = np.frombuffer(data, numpy_type(port))
    stored = stored.reshape([port.shape[axis] for axis in order])
    return stored.transpose([order.index(axis) for axis in sorted(order)]).copy()


def _order(port: Port) -> list[int]:
    return list(port.dim_order or range(len(port.shape)))
