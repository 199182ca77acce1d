"""The table of ONNX operators that may work on the data."""

from collections.abc import Callable
from typing import Any, TypeVar

from optrail._onnx.calls import NodeCall

Converter = TypeVar("Converter", bound=Callable[[NodeCall], Any])

#: Each returns its node's result, or a tuple of them. It raises `UnsupportedNode` for a
#: node that it cannot compute exactly.
CONVERTERS: dict[str, Callable[[NodeCall], Any]] = {}


def converts(*operators: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(operators, converter))
        return converter

    return register
