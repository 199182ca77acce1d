"""A model whose inputs and outputs go by name, and which keeps some of them itself."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from optrail._torch.job import Entry, flatten, plain_copy, tensors_in
from optrail._torch.upstream import pytree

#: The attribute under which `NamedPorts` holds the model.
WRAPPED = "wrapped_model"


def free_attribute_name(module: nn.Module, name: str) -> str:
    """An identifier that is close to ``name``, and that the module does not have."""
    attribute = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    if not attribute[:1].isalpha():
        attribute = f"tensor_{attribute}"
    candidate, number = attribute, 1
    while hasattr(module, candidate):
        number += 1
        candidate = f"{attribute}_{number}"
    return candidate


class NamedPorts(nn.Module):
    """Takes each input as a keyword, and returns a dict of the output tensors.

    ``input_names`` has a name for every leaf of the entry's arguments. ``state`` maps
    an input to the output that replaces it in the next call. Such an input becomes a
    buffer, which starts as the example's.
    """

    def __init__(
        self,
        entry: Entry,
        input_names: Sequence[str],
        output_names: Sequence[str],
        state: Mapping[str, str],
    ) -> None:
        super().__init__()
        self.add_module(
            WRAPPED, entry.model.module() if entry.is_exported else entry.model
        )
        self.training = False
        self._is_exported = entry.is_exported
        if entry.is_exported:  # The flag means nothing there, but reports read it.
            for module in self.modules():
                module.training = False
        # The arguments' nesting, with a position in ``input_names`` for each leaf.
        self._positions = entry.inputs_from(list(range(len(input_names))))
        self._input_names, self._output_names = tuple(input_names), tuple(output_names)
        self._next_value = dict(state)
        self._buffer_names: dict[str, str] = {}
        for name, example in zip(input_names, entry.leaves, strict=True):
            if name in state:
                self._buffer_names[name] = free_attribute_name(self, name)
                self.register_buffer(self._buffer_names[name], plain_copy(example))

    def train(self, mode: bool = True) -> "NamedPorts":
        # An exported program's mode is fixed, and asking for another raises.
        return self if self._is_exported else super().train(mode)

    def forward(self, /, **inputs: Any) -> dict[str, Tensor]:
        for name, buffer in self._buffer_names.items():
            inputs[keyword_for(name)] = getattr(
                self, buffer
            ).clone()  # The model may write to it.
        leaves = [inputs[keyword_for(name)] for name in self._input_names]
        args, kwargs = pytree.tree_map(leaves.__getitem__, self._positions)
        result = getattr(self, WRAPPED)(*args, **kwargs)
        outputs = dict(zip(self._output_names, tensors_in(result), strict=True))
        for name, buffer in self._buffer_names.items():
            setattr(self, buffer, outputs[self._next_value[name]].clone())
        kept = self._next_value.values()
        others = {name: value for name, value in outputs.items() if name not in kept}
        return others or outputs  # Firmware with no output would be of no use.


def keyword_for(name: str) -> str:
    """A module cannot be called with the keyword ``self``."""
    return "self_" if name == "self" else name


def with_named_ports(
    entry: Entry,
    input_names: Sequence[str],
    output_names: Sequence[str],
    state: Mapping[str, str],
) -> Entry:
    """The entry, and its reference, as `NamedPorts`."""
    inputs = zip(input_names, flatten((entry.args, entry.kwargs)), strict=True)
    kwargs = {keyword_for(name): value for name, value in inputs if name not in state}
    ports = input_names, output_names, state
    reference = entry.reference and with_named_ports(entry.reference, *ports)
    model = NamedPorts(entry, *ports)
    return Entry(model, (), kwargs, entry.dynamic_shapes, reference=reference)
