"""What a converter is given: one node, with the values of its inputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from optrail._onnx.graph import Node

#: An array is known ahead, and a tensor depends on the data. A list is a sequence.
Value: TypeAlias = np.ndarray | Tensor | list[Any]
#: Gives the tensor for a constant, which has this name in the file.
TensorMaker = Callable[[str, np.ndarray], Tensor]


class UnsupportedNode(Exception):
    """A node cannot be imported. The message says what about it, as "its axes vary"."""


class NodeCall:
    """Inputs go by their position in ONNX's definition of the operator."""

    def __init__(
        self, node: Node, values: Sequence[Value | None], make_tensor: TensorMaker
    ) -> None:
        self.node, self.values = node, values
        self.make_tensor = make_tensor
        self._read: set[str] = set()

    def attribute(self, name: str, otherwise: Any = None) -> Any:
        """The file's value, or ONNX's default. ``otherwise`` is for if it has none."""
        self._read.add(name)
        return self.node.attributes.get(name, self.node.defaults.get(name, otherwise))

    def ignore(self, *names: str) -> None:
        """Mark attributes that do not change the result."""
        self._read.update(names)

    def require_all_attributes_read(self) -> None:
        """Refuse a setting that the converter did not look at, so none is dropped."""
        for name, value in self.node.attributes.items():
            if name not in self._read and value != self.node.defaults.get(name):
                raise UnsupportedNode(f"it has {name}={value!r}")

    def value(self, position: int) -> Any:
        """None for an optional input that is left out."""
        return self.values[position] if position < len(self.values) else None

    def is_constant(self, position: int) -> bool:
        return isinstance(self.value(position), np.ndarray)

    def tensor(self, position: int) -> Any:
        """An input as a tensor, or None if it is left out."""
        if self.is_constant(position):
            return self.make_tensor(self.node.inputs[position], self.value(position))
        return self.value(position)

    def tensors(self) -> list[Any]:
        return [self.tensor(position) for position in range(len(self.values))]

    def rearranged(self, position: int, array: np.ndarray) -> Tensor:
        """A tensor for an array that was made from a constant input."""
        return self.make_tensor(self.node.inputs[position], array)

    def table(self, array: np.ndarray) -> Tensor:
        """A tensor for an array that the converter worked out, such as indices."""
        return self.make_tensor("table", array)

    def constant(self, position: int, role: str) -> Any:
        """An input that must be known ahead, or None if it is left out."""
        if self.value(position) is None or self.is_constant(position):
            return self.value(position)
        raise UnsupportedNode(f"its input `{role}` depends on the data")

    def integers(self, position: int, role: str) -> Any:
        """A list that is an input in later opsets and an attribute in earlier ones."""
        array = self.constant(position, role)
        return self.attribute(role) if array is None else array.ravel().tolist()

    def number_or_tensor(self, position: int, beside: int) -> Any:
        """A lone constant as a number, if the other input then gives the shape."""
        value, other = self.value(position), self.value(beside)
        is_lone = self.is_constant(position) and value.size == 1
        if is_lone and isinstance(other, Tensor) and value.ndim <= other.dim():
            return value.item()
        return self.tensor(position)
