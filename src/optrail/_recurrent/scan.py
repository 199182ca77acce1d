"""The scan form: a whole sequence a call, with the loop inside the program."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import has_static_value

from .cells import State
from .layer import ConvertedLayer, Hidden, check_layer
from .loop import loop


def _swap_time_and_batch(x: Tensor, batch_axis: int) -> Tensor:
    if x.shape[batch_axis] == 1:
        # No element moves, and a view saves a second copy of the sequence in RAM.
        return x.reshape(x.shape[1], x.shape[0], x.shape[2])
    return x.transpose(0, 1).contiguous()


class Scan(ConvertedLayer):
    """A stand-in for a recurrent layer. ``as_scan`` describes its use."""

    def flatten_parameters(self) -> None:
        """Do nothing. Models call this for cuDNN, which the loop does not use."""

    def forward(self, input: Tensor, hx: Hidden | None = None) -> tuple[Tensor, Hidden]:
        """Take and return what the original layer does."""
        unbatched = isinstance(input, Tensor) and input.dim() == 2
        axes = ("batch", "time") if self.batch_first else ("time", "batch")
        self._check_tensor(
            "input", input, (*(("time",) if unbatched else axes), self.input_size)
        )
        if unbatched:
            xs = input.reshape(input.shape[0], 1, self.input_size)
        else:
            xs = _swap_time_and_batch(input, 0) if self.batch_first else input
        if xs.shape[0] == 0:
            raise ValueError("input must have at least one time step.")
        if torch.compiler.is_exporting() and not has_static_value(xs.shape[1]):
            # It would lower, then fail on every batch but the largest.
            raise ValueError(
                "The batch size must be static: ExecuTorch resizes a loop's output "
                "only along time. Leave the batch axis out of dynamic_shapes."
            )

        if hx is None:
            state = self._zeros(xs.shape[1])
        else:
            state = self._unstack(hx, None if unbatched else xs.shape[1])
            # A body's state must keep its strides from one turn to the next.
            state = tuple(part.contiguous() for part in state)

        if self.bidirectional:
            ys, state = self._both_directions(xs, state)
        else:
            # One loop for all layers: no sequence is stored between them.
            ys, state = loop(self.mode, [c.weights() for c in self.cells], xs, state)
            transposed = self.batch_first and xs.shape[1] != 1
            if has_static_value(xs.shape[0]) and not transposed:
                # The emitter makes a loop's output dynamic, and then rejects any
                # view that was planned while it was static. Let views see a copy.
                ys = ys.clone()

        if unbatched:
            ys = ys.reshape(ys.shape[0], ys.shape[2])
        elif self.batch_first:
            ys = _swap_time_and_batch(ys, 1)
        join = torch.cat if unbatched else torch.stack
        if self.mode == "LSTM":
            return ys, (join(state[0::2]), join(state[1::2]))
        return ys, join(state)

    def _both_directions(self, xs: Tensor, state: State) -> tuple[Tensor, State]:
        width = len(self._sizes)
        last: list[Tensor] = []

        def run(index: int, sequence: Tensor) -> Tensor:
            first = state[index * width : (index + 1) * width]
            ys, end = loop(self.mode, [self.cells[index].weights()], sequence, first)
            last.extend(end)
            return ys

        for index in range(0, len(self.cells), 2):
            xs = torch.cat([run(index, xs), run(index + 1, xs.flip(0)).flip(0)], dim=2)
        return xs, tuple(last)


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

    :param model: Any module that contains recurrent layers, or one such layer.
    :raises TypeError: If ``model`` is no module, or a layer has its own ``forward``.
    :raises ValueError: If there is no recurrent layer, or one has forward hooks.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected an nn.Module, got {type(model).__name__}.")
    replacements: dict[int, Any] = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.RNNBase):
            check_layer(module, f"The layer {name!r}" if name else "The layer")
            replacements[id(module)] = Scan(module)
    if not replacements:
        raise ValueError(
            f"{type(model).__name__} has no nn.LSTM, nn.GRU or nn.RNN to convert. "
            "A Python loop over a cell such as nn.LSTMCell cannot be converted."
        )
    # As deepcopy's memo, this redirects every reference to a layer, shared ones too.
    return copy.deepcopy(model, replacements)
