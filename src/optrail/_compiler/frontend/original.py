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
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
#: What export can pass into a model and out of it.
_EXPORTABLE = Tensor | int | float | str | None


def _named_leaves(prefix: str, tree: Any) -> list[tuple[str, Any]]:
    """Each leaf with a name made of its path, such as ``extras_offset`` or ``hx_0``."""
    named = []
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        words = [prefix, *(str(key).strip(".[]'") for key in path)]
        named.append(("_".join(filter(None, words)), leaf))
    return named


def output_names(result: Any) -> list[str]:
    """A name for each tensor that a model returned: its key, or ``y0``, ``y1``..."""
    leaves = _named_leaves("", result)
    names = [name for name, leaf in leaves if isinstance(leaf, Tensor)]
    return [name if name[:1].isalpha() else f"y{name}" for name in names]


def _arguments_from_shapes(program: Any) -> Any:
    """Arguments of zeros, for a .pt2 that was saved without any."""
    user_inputs = set(program.graph_signature.user_inputs)
    leaves = []
    for node in program.graph.find_nodes(op="placeholder"):
        value = node.meta["val"]
        if not isinstance(value, Tensor):
            leaves.append(value)
        elif node.name in user_inputs:
            leaves.append(torch.zeros(list(map(int, value.shape)), dtype=value.dtype))
    return pytree.tree_unflatten(leaves, program.call_spec.in_spec)


class Original:
    """The user's model with its example. Only copies run, in evaluation mode."""

    def __init__(self, entry: Entry, max_steps: int) -> None:
        """Run the example once. A Python loop may take up to ``max_steps`` steps."""
        self.is_exported = entry.is_exported
        self._model = entry.model.module() if entry.is_exported else entry.model
        #: The example's ``args`` and ``kwargs``.
        self.arguments: Any = (entry.args, entry.kwargs)
        if entry.args is None:
            self.arguments = _arguments_from_shapes(entry.model)
        #: The tensors among them.
        self.example = [x.detach().contiguous() for x in tensors_in(self.arguments)]

        # What copies share, such as a global, shows only once there is a copy.
        self._reset_shared: Callable[[], None] = lambda: None
        model = self.copy()
        self._reset_shared = undoing(shared_by(model, self._model))

        counter = Counting(max_steps, layers=False)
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
        """Raise ``TypeError`` unless export can pass every argument and result.

        An object that export does not open would have its tensors frozen or lost.
        """
        for leaf in flatten((self.arguments, self.result)):
            if not isinstance(leaf, _EXPORTABLE):
                raise TypeError(f"export cannot pass a {type(leaf).__name__} in or out")
        if not tensors_in(self.result):
            raise TypeError("the model returns no tensor")

    def copy(self) -> nn.Module:
        """A model that has not run. What copies share is reset: use one at a time."""
        self._reset_shared()
        # A copy of a traced part no longer exports.
        shared = {
            id(part): part
            for part in self._model.modules()
            if isinstance(part, torch.jit.ScriptModule)
        }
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
        """The example's ``args`` and ``kwargs``, with the tensors of ``window``."""
        # Clones, for a model that writes to its input.
        return with_tensors(self.arguments, (tensor.clone() for tensor in window))

    def call(self, model: nn.Module, window: Sequence[Tensor]) -> Any:
        """Call a copy of the model, and let its errors through."""
        args, kwargs = self.arguments_from(window)
        return model(*args, **kwargs)

    def run(
        self, model: nn.Module, window: Window, when: str = "on its example inputs"
    ) -> Any:
        """Call a copy of the model. If it raises, the message says ``when``."""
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
        names = [
            parameter.name for parameter in parameters if parameter.kind in _POSITIONAL
        ]
        # Those that `*args` takes have no names.
        names += (f"x{index}" for index in range(len(names), len(args)))
        named = [*zip(names, args, strict=False), *kwargs.items()]
        return [leaf for name, tree in named for leaf in _named_leaves(name, tree)]

    @property
    def input_names(self) -> list[str]:
        """A name for each tensor of the example."""
        arguments = self.named_arguments()
        return [name for name, leaf in arguments if isinstance(leaf, Tensor)]
