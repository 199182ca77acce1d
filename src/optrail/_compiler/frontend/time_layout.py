"""Where time lies in a tensor, told by its *stride*: the elements between two samples.

An axis number changes with every reshape, but a stride survives any, also one that
merges time with another axis. In a shape of (2, 5, 3) with time in the middle, the
stride is 3 and the length 5, and so they are in (10, 3).
"""

import math
from collections.abc import Sequence

from torch import Tensor


def stride_along(shape: Sequence[int], axis: int) -> int:
    """The elements between two neighbours along ``axis``."""
    return math.prod(shape[axis + 1 :])


def with_size(shape: Sequence[int], axis: int, size: int) -> list[int]:
    """The shape with another size along one axis."""
    return [*shape[:axis], size, *shape[axis + 1 :]]


def find_time_axis(shape: Sequence[int], stride: int, length: int) -> int | None:
    """The axis that holds all ``length`` samples, or None if no one axis does."""
    for axis in reversed(range(len(shape))):
        inner = stride_along(shape, axis)
        if stride % inner == 0 and inner * shape[axis] % (stride * length) == 0:
            return axis
    return None


def time_axis_of(shape: Sequence[int], stride: int, length: int) -> int:
    """``find_time_axis``, for a shape that is known to have one."""
    axis = find_time_axis(shape, stride, length)
    assert axis is not None
    return axis


def sample_shape(shape: Sequence[int], stride: int, length: int) -> list[int]:
    """The shape of one of a window's ``length`` samples."""
    axis = time_axis_of(shape, stride, length)
    return with_size(shape, axis, shape[axis] // length)


def split_time(window: Tensor, stride: int, length: int) -> Tensor:
    """The samples along a new first axis, each with a time axis of length 1."""
    shape = sample_shape(window.shape, stride, length)
    if window.numel() != stride * length:
        window = window.reshape(-1, length, stride).transpose(0, 1)
    return window.reshape(length, *shape)


def join_time(samples: Tensor, stride: int, shape: Sequence[int]) -> Tensor:
    """The window of ``shape`` that ``split_time`` would split into ``samples``."""
    length = len(samples)
    if samples.numel() != stride * length:
        samples = samples.reshape(length, -1, stride).transpose(0, 1)
    return samples.reshape(shape)
