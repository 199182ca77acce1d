"""Element types and numbers, as C spells them."""

from typing import Any

import numpy as np

FLOAT = "float32"
#: The element types that the kernels compute with, and their names in C.
TYPES = {
    FLOAT: "float",
    **{dtype: f"{dtype}_t" for dtype in ("int64", "int32", "int16", "int8", "uint8")},
    "bool": "bool",
}
_SPECIAL = {
    "inf": "INFINITE",
    "-inf": "-INFINITE",
    "nan": "NOT_A_NUMBER",
    "True": "true",
    "False": "false",
    str(-(2**63)): "INT64_MIN",
}


def typed(kernel: str, dtype: str) -> str:
    """The name of a kernel's version for one element type."""
    return kernel if dtype == FLOAT else f"{kernel}_{dtype}"


def converted(numbers: Any, dtype: str) -> np.ndarray:
    """A cast that overflows silently, as ATen's does."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(numbers).astype(dtype)


def literals(array: np.ndarray) -> list[str]:
    """The shortest text that reads back as each element."""
    suffix = {FLOAT: "f", "uint64": "u"}.get(str(array.dtype), "")
    texts = array.ravel().astype(str).tolist()
    return [_SPECIAL.get(text, text + suffix) for text in texts]


def initializer(array: np.ndarray, width: int) -> str:
    """An array's elements between braces, with ``width`` of them to a line."""
    items = literals(array) or ["0"]  # C has no empty array.
    rows = (", ".join(items[i : i + width]) for i in range(0, len(items), width))
    return "{\n" + "".join(f"    {row},\n" for row in rows) + "}"


def literal(number: Any, dtype: str = FLOAT) -> str:
    return literals(converted(number, dtype))[0]
