"""The scan form: a whole sequence a call, with the loop inside the program."""

from types import FunctionType

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import has_static_value

from optrail._torch.copying import copy_of
from optrail._torch.heap import leaves, names_in, reachable, slots_of

from .layer import ConvertedLayer, Hidden, check_layer
from .sequence import run_sequence


class Scan(ConvertedLayer):
    """A stand-in for a recurrent layer. ``as_scan`` describes its use."""

    def flatten_parameters(self) -> None:
        """Do nothing. Models call this for cuDNN, which the loop does not use."""

    def forward(self, input: Tensor, hx: Hidden | None = None) -> tuple[Tensor, Hidden]:
        """Take and return what the original layer does."""
        axes = ["batch", "time"] if self.batch_first else ["time", "batch"]
        if isinstance(input, Tensor) and input.dim() == 2:
            axes = ["time"]
        self._check_tensor("input", input, (*axes, self.input_size))
        sizes = dict(zip(axes, input.shape, strict=False))
        batch = sizes.get("batch", 1)
        if sizes["time"] == 0:
            raise ValueError("input must have at least one time step.")
        if torch.compiler.is_exporting() and not has_static_value(batch):
            # It would lower, then fail on every batch but the largest.
            raise ValueError(
                "The batch size must be static: ExecuTorch resizes a loop's output "
                "only along time. Leave the batch axis out of dynamic_shapes."
            )
        state = None
        if hx is not None:
            state = self._checked_state_parts(hx, sizes.get("batch"))
        ys, last = run_sequence(
            self.mode,
            self._weights(),
            input,
            state,
            bidirectional=self.bidirectional,
            batch_first=self.batch_first,
        )
        if self.mode == "LSTM":
            return ys, last
        (h,) = last
        return ys, h


def _layer_held_by(function: FunctionType) -> nn.Module | None:
    """A recurrent layer that a function holds, or reaches by the names it uses."""
    held = tuple(slot.read() for slot in slots_of(function, through_code=False))
    used_names = names_in(function.__code__)
    waiting, seen = leaves(held), set()
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, nn.RNNBase):
            return thing
        if isinstance(thing, nn.Module) and id(thing) not in seen:
            seen.add(id(thing))
            children = thing.named_children()
            waiting += [child for name, child in children if name in used_names]
    return None


def _refuse_layers_behind_functions(model: nn.Module, names: dict[int, str]) -> None:
    """Raise ``ValueError`` if a function would go on calling an original layer."""
    for thing in reachable(model):
        function = type(thing).forward if isinstance(thing, nn.Module) else thing
        if not isinstance(function, FunctionType):
            continue
        if layer := _layer_held_by(function):
            name = names.get(id(layer), f"An nn.{type(layer).__name__}")
            raise ValueError(
                f"{name} is called through {function.__qualname__}, which holds the "
                "original, so it would stay unconverted. Call it as an attribute of "
                "self in a method, or use optrail fit, which converts it as it is."
            )


def as_scan(model: nn.Module) -> nn.Module:
    """Return a copy of a model in which each recurrent layer exports as a loop.

    The ``.pte`` holds one time step and a jump, so its size does not depend on the
    length of the sequence. The length may be dynamic; the batch size may not::

        looped = optrail.as_scan(model)
        time = torch.export.Dim("time", max=200)
        program = torch.export.export(looped, (x,), dynamic_shapes=({1: time},))

    Lower it with ``ScanPlanningPass``. Without that the program still works, but its
    planned arena has an unused gap as large as the weights of its largest loop.

    Every ``nn.LSTM``, ``nn.GRU`` and ``nn.RNN`` is replaced, bidirectional ones too.
    A replacement is called like the original, with or without ``hx`` and a batch
    axis, and returns the same outputs and final states. It keeps the options, such as
    ``hidden_size``, and ``flatten_parameters()``. It refuses a ``PackedSequence``.

    A replacement is for inference: it holds frozen, transposed copies of the weights
    under new names, so load any checkpoint first. It never applies dropout, and
    ``as_scan`` warns if the original would. The other modules keep their mode, so
    call ``eval()`` as for any export. ``model`` is not changed.

    A layer's weights may be pruned, normed or parametrized, and you may convert a
    model that you have already called. ``as_scan`` leaves a Python loop over a cell
    unchanged, whereas :func:`fit` converts it.

    :param model: Any module that contains recurrent layers, or one such layer.
    :raises TypeError: If ``model`` is no module, or a layer has its own ``forward``.
    :raises ValueError: If there is no recurrent layer, or if one is called through a
        lambda or a global and so cannot be replaced. Also if a layer has forward
        hooks, apart from those that prune or normalise its weights.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected an nn.Module, got {type(model).__name__}.")
    names = {
        id(module): f"The layer {path!r}"
        for path, module in model.named_modules()
        if path
    }
    _refuse_layers_behind_functions(model, names)
    replacements = {}
    # `model.modules()` would miss a layer that is kept in a plain list.
    for layer in reachable(model):
        if isinstance(layer, nn.RNNBase):
            check_layer(layer, names.get(id(layer), "The layer"))
            replacements[id(layer)] = Scan(layer)
    if not replacements:
        raise ValueError(
            f"{type(model).__name__} has no nn.LSTM, nn.GRU or nn.RNN to convert. "
            "For a Python loop over a cell such as nn.LSTMCell, use optrail fit."
        )
    return copy_of(model, replacements)
