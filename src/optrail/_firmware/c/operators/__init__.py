"""For each operator, the kernel calls that compute it."""

from optrail._firmware.c.operators import (
    elementwise,
    indexing,
    layout,
    norms,
    products,
    reductions,
    windows,
)
from optrail._firmware.c.operators.registry import OPERATORS

__all__ = [
    "OPERATORS",
    "elementwise",
    "indexing",
    "layout",
    "norms",
    "products",
    "reductions",
    "windows",
]
