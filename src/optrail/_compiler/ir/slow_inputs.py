"""Inputs that send a kernel down its longest path, so that it is priced at its worst.

Which path is the longest depends on the C compiler, so each kernel has a list of
candidates, and all are tried.
"""

from enum import Enum
from math import inf, nan

import numpy as np


class Ramp(Enum):
    """Elements that all differ, for the kernels that compare them with each other."""

    RISING = 1
    FALLING = -1


#: What one tensor is filled with: a ramp, or one number throughout.
Filling = float | Ramp
#: Candidates, each with a filling for every tensor that the call reads.
SlowInputs = tuple[tuple[Filling, ...], ...]


def each_of(*fillings: Filling) -> SlowInputs:
    """Candidates for a kernel whose time depends on its first tensor alone."""
    return tuple((filling,) for filling in fillings)


#: For a search or a sort along an axis.
ORDERS = each_of(Ramp.RISING, Ramp.FALLING, nan)
#: For a sum that may take a square root or an exponential of what it finds.
SPREADS = each_of(Ramp.RISING, Ramp.FALLING, 0, nan, inf)


def filled(filling: Filling, size: int, dtype: str) -> np.ndarray:
    """The elements of a tensor with that filling."""
    if isinstance(filling, Ramp):
        numbers = filling.value * np.arange(size)
        if dtype == "float32":
            # Within a few units, so that a softmax takes no short cut for any of them.
            return (numbers / size).astype(dtype)
        return numbers.astype(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.full(size, filling).astype(dtype)
