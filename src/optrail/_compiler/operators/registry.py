"""The table of operators. It is also the kernel list named ``c``."""

from collections.abc import Callable
from typing import Any, TypeVar

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT

Translator = TypeVar("Translator", bound=Callable[..., Any])

#: Each takes a `Builder`, the `TensorType` of its first result, and then the
#: operator's arguments, with dense tensors. It returns a view of its result, or a list
#: of them. The view's shape is free, as long as its elements are in the right order.
OPERATORS: dict[str, Callable[..., Any]] = {}
#: Those that take a complex tensor, as floats with a last axis of two.
ON_COMPLEX: set[str] = set()


def operator(
    *names: str, on_complex: bool = False
) -> Callable[[Translator], Translator]:
    """Register a translator for these operators. ``aten::`` may be left out."""
    qualified = [name if "::" in name else f"aten::{name}" for name in names]
    if on_complex:
        ON_COMPLEX.update(qualified)

    def register(translator: Translator) -> Translator:
        OPERATORS.update(dict.fromkeys(qualified, translator))
        return translator

    return register


def require_float(*tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor and tensor.dtype != FLOAT:
            raise UnsupportedCall(f"on {tensor.dtype}")
