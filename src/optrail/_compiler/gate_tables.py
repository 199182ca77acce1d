"""The tables from which `codegen/kernels/gates.c` reads the sigmoid and tanh."""

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from optrail._compiler.literals import FLOAT, initializer

#: The entries of each table to one unit of the sigmoid's argument. The cubics run
#: backwards, so that the sigmoid's small values have positive indices.
CUBIC_STEPS = -4
LINE_STEPS = 12
#: What one look-up reads of each table.
ENTRY_BYTES = {"gate_cubics": 16, "gate_scales": 4, "gate_lines": 8}

#: The cubics come in groups of four. The last group starts at this index, and is
#: stored this many times too small.
_GROUP = 4
_LAST_GROUP = 60
_SHRINKAGE = 2.0**20


def definitions() -> dict[str, str]:
    """Each table as a C array, by its name."""
    tables = {
        "gate_cubics": _cubics(),
        "gate_scales": _scales(),
        "gate_lines": _lines(),
    }
    return {name: _c_array(name, table) for name, table in tables.items()}


def _c_array(name: str, table: np.ndarray) -> str:
    entries = initializer(table.astype(FLOAT), 4)
    return f"static const float {name}[{table.size}] = {entries};"


def _sigmoid_pieces(centres: np.ndarray, steps: int, degree: int) -> np.ndarray:
    """For each centre, nearly the best polynomial for sigmoid((centre + r) / steps).

    A row has the coefficients from the constant term up, and holds for |r| <= 1/2.
    """
    remainders = chebyshev.chebpts1(degree + 1) / 2
    arguments = np.add.outer(remainders, centres) / steps
    return polynomial.polyfit(remainders, 1 / (1 + np.exp(-arguments)), degree).T


def _cubics() -> np.ndarray:
    """Twice the sigmoid, which is tanh + 1, around each index from -64 to 63."""
    centres = np.arange(-64, 64)
    table = 2 * _sigmoid_pieces(centres, CUBIC_STEPS, degree=3)
    # An index past either end reads that end's group, where tanh must be exactly 1 or
    # -1. The sigmoid needs the last group's digits, and `_scales` restores their size.
    table[:_GROUP] = (2, 0, 0, 0)
    table[centres >= _LAST_GROUP] /= _SHRINKAGE
    # tanh is odd. With no even terms, it keeps its digits however near it is to 0.
    table[centres == 0, 0] = 1
    table[centres == 0, 2] = 0
    return table


def _scales() -> np.ndarray:
    """For each group of indices from 0 up, what turns a cubic into the sigmoid.

    From the last group on, the sigmoid is an exponential. So each further group is
    the last one again, at a smaller scale.
    """
    starts = _GROUP * np.arange(128)
    decay = np.exp((starts - _LAST_GROUP) / CUBIC_STEPS)
    scales = np.where(starts < _LAST_GROUP, 0.5, 0.5 * _SHRINKAGE * decay)
    is_too_small = np.exp(starts / CUBIC_STEPS) < np.finfo(FLOAT).tiny
    scales[is_too_small] = 0
    return scales


def _lines() -> np.ndarray:
    """The sigmoid as base + slope * t, for t around each index from -256 to 255."""
    centres = np.arange(-256, 256)
    at_centres, slopes = _sigmoid_pieces(centres, LINE_STEPS, degree=1).T
    table = np.stack([at_centres - centres * slopes, slopes], axis=1)
    table[0] = (0, 0)
    table[-1] = (1, 0)
    table[centres == 0, 0] = 0.5
    return table
