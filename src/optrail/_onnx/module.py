"""The PyTorch module that computes an ONNX graph."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optrail._base.compare import as_array
from optrail._onnx.calls import UnsupportedNode
from optrail._onnx.graph import Graph
from optrail._onnx.inputs import Inputs
from optrail._onnx.interpreter import Folded, Interpreter
from optrail._onnx.protos import DTYPES
from optrail._onnx.runtime import Session
from optrail._torch.ports import free_attribute_name

_DTYPE_NAMES = {str(dtype).removeprefix("torch.") for dtype in DTYPES.values()}


@dataclass(eq=False)
class Source:
    """What was read from the file. All copies of a module share it."""

    graph: Graph
    inputs: Inputs
    session: Session
    #: The floats that the file computes in, and the module replaces by float32.
    other_floats: list[str]
    #: What a report on the model must say.
    warnings: tuple[str, ...] = ()
    #: The parameter that holds each constant, by `_identity`.
    parameter_names: dict[tuple[Any, ...], str] = field(default_factory=dict)
    #: The folded nodes' results, by the shapes of the inputs.
    folded: dict[Hashable, Folded] = field(default_factory=lambda: defaultdict(dict))

    def __deepcopy__(self, memo: object) -> "Source":
        return self

    @property
    def input_names(self) -> list[str]:
        return [port.name for port in self.inputs.varying]

    def scope(self, inputs: tuple[Tensor, ...]) -> dict[str, Any]:
        """The values that the graph starts from."""
        return self.inputs.constants | dict(zip(self.input_names, inputs, strict=True))

    def folded_for(self, inputs: tuple[Tensor, ...]) -> Folded:
        return self.folded[tuple(tuple(map(int, x.shape)) for x in inputs)]


class OnnxModel(nn.Module):
    """Takes the file's inputs in order, and returns its output or a tuple of them."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        source = self.source
        if len(inputs) != len(source.input_names):
            raise TypeError(
                f"the model takes {source.input_names}, not {len(inputs)} inputs"
            )
        interpreter = Interpreter(self._tensor_for, source.folded_for(inputs))
        outputs = interpreter.output_tensors(source.graph, source.scope(inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def add_weight(self, name: str, array: np.ndarray) -> Tensor:
        """The parameter for a constant of the file, made if it is not there yet."""
        if array.dtype.name not in _DTYPE_NAMES:
            raise UnsupportedNode(f"it works on {array.dtype.name}")
        names, identity = self.source.parameter_names, _identity(name, array)
        if identity not in names:
            names[identity] = free_attribute_name(self, name)
            weight = nn.Parameter(_tensor(array), requires_grad=False)
            self.register_parameter(names[identity], weight)
        return getattr(self, names[identity])

    def has_the_weights_of_the_file(self) -> bool:
        return all(
            _identity(identity[0], as_array(getattr(self, name))) == identity
            for identity, name in self.source.parameter_names.items()
        )

    def _tensor_for(self, name: str, array: np.ndarray) -> Tensor:
        parameter = self.source.parameter_names.get(_identity(name, array))
        # Inputs of other shapes than the example's bring constants of their own.
        return _tensor(array) if parameter is None else getattr(self, parameter)


def _identity(name: str, array: np.ndarray) -> tuple[Any, ...]:
    return name, array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(np.array(array, order="C"))
