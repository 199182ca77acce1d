"""The user's model in eager PyTorch: its ports, inputs to try, and what it gives."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from optrail._base.errors import InputError
from optrail._compiler.frontend.outside_input import refusing_outside_input
from optrail._torch import eager
from optrail._torch.copying import copy_of, shared_by
from optrail._torch.job import Entry, flatten, tensors_in, with_tensors
from optrail._torch.snapshots import undoing
from optrail._torch.steps import Counting, TooLong
from optrail._torch.upstream import pytree

#: The tensors of one call, in the order of the ports.
Window = list[Tensor]
_PORTS = Tensor | int | float | str | None


def _named_leaves(name: str, tree: Any) -> list[tuple[str, Any]]:
    def word(key: Any) -> str:
        return str(key).strip(".[]'")

    return [
        ("_".join(filter(None, [name, *map(word, path)])), leaf)
        for path, leaf in pytree.tree_flatten_with_path(tree)[0]
    ]


def output_names(result: Any) -> list[str]:
    names = [n for n, leaf in _named_leaves("", result) if isinstance(leaf, Tensor)]
    return [name if name[:1].isalpha() else f"y{name}" for name in names]


def _inputs_from_shapes(program: Any) -> Any:
    """Arguments for a .pt2 that was saved without any."""
    given = set(program.graph_signature.user_inputs)
    leaves = [
        torch.zeros([int(size) for size in value.shape], dtype=value.dtype)
        if isinstance(value := node.meta["val"], Tensor)
        else value
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in given or not isinstance(node.meta["val"], Tensor)
    ]
    return pytree.tree_unflatten(leaves, program.call_spec.in_spec)


class Original:
    """Only copies of the model ever run, in evaluation mode."""

    def __init__(self, entry: Entry, max_steps: int) -> None:
        self.is_exported = entry.is_exported
        self._model = entry.model.module() if entry.is_exported else entry.model
        self.arguments = (
            _inputs_from_shapes(entry.model)
            if entry.args is None
            else (entry.args, entry.kwargs)
        )
        self.example = [t.detach().contiguous() for t in tensors_in(self.arguments)]
        self._reset: Callable[[], None] = lambda: None
        model, counter = self.copy(), Counting(max_steps, layers=False)
        self._reset = undoing(shared_by(model, self._model))
        try:
            with counter, refusing_outside_input(model):
                self.result = self.run(model, self.example)
        except TooLong:
            raise InputError(
                f"the model's Python loop takes more than {max_steps:,} steps, and "
                "export visits each of them. Use a shorter example, which a stream "
                "does not depend on, or raise --max-steps"
            ) from None
        self.python_steps = counter.tally.steps

    def check_ports(self) -> None:
        """An object that export does not open would have its tensors frozen or lost."""
        for leaf in flatten((self.arguments, self.result)):
            if not isinstance(leaf, _PORTS):
                raise TypeError(f"export cannot pass a {type(leaf).__name__} in or out")
        if not tensors_in(self.result):
            raise TypeError("the model returns no tensor")

    def copy(self) -> nn.Module:
        """A model that has not run. What copies share is reset: use one at a time."""
        self._reset()
        # A copy of a traced part no longer exports.
        parts = self._model.modules()
        shared = {id(m): m for m in parts if isinstance(m, torch.jit.ScriptModule)}
        model = copy_of(self._model, shared)
        if not self.is_exported:
            model.eval()
        return model

    def with_length(self, time_axes: Mapping[int, int], length: int) -> "Original":
        """The same model, with its example repeated to ``length`` samples.

        ``time_axes`` has time's axis for some inputs, by their number.
        """
        longer = copy.copy(self)
        longer.example = list(self.example)
        for number, axis in time_axes.items():
            window = self.example[number]
            samples = torch.arange(length) % window.shape[axis]
            longer.example[number] = window.index_select(axis, samples)
        longer.arguments = self.arguments_from(longer.example)
        return longer

    def arguments_from(self, window: Sequence[Tensor]) -> Any:
        # Clones, for a model that writes to its input.
        return with_tensors(self.arguments, (tensor.clone() for tensor in window))

    def call(self, model: nn.Module, window: Sequence[Tensor]) -> Any:
        args, kwargs = self.arguments_from(window)
        return model(*args, **kwargs)

    def run(
        self, model: nn.Module, window: Window, when: str = "on its example inputs"
    ) -> Any:
        try:
            with torch.no_grad():
                return self.call(model, window)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise eager.failure(error, when) from error

    def named_arguments(self) -> list[tuple[str, Any]]:
        """Every leaf of the arguments, tensor or not."""
        args, kwargs = self.arguments
        parameters = inspect.signature(self._model.forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names += (f"x{index}" for index in range(len(names), len(args)))
        named = [*zip(names, args, strict=False), *kwargs.items()]
        return [leaf for name, tree in named for leaf in _named_leaves(name, tree)]

    @property
    def input_names(self) -> list[str]:
        return [name for name, it in self.named_arguments() if isinstance(it, Tensor)]
