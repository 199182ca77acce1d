"""The step form: one time step a call, with the state passed in and out."""

import itertools

import torch
from torch import Tensor

from optrail._torch.job import plain_copy

from .cell_equations import StateTensors, advance
from .layer import ConvertedLayer, Hidden, Layer, check_layer, check_one_direction
from .sequence import unstack, zero_state


class Step(ConvertedLayer):
    """One time step of a recurrent layer. ``as_step`` describes its use."""

    def initial_state(self, batch: int = 1) -> StateTensors:
        """Return the zero state that the original layer starts from."""
        if isinstance(batch, bool) or not isinstance(batch, int) or batch < 1:
            raise ValueError(f"batch must be a positive integer, got {batch!r}.")
        return zero_state(self.mode, self._weights(), batch)

    def state_from(self, hx: Hidden) -> StateTensors:
        """Return a copy of the original layer's ``hx`` as a state for this module."""
        h, *_ = self._state_parts(hx)
        unbatched_rank = 1 if self._from_cell else 2
        batch = h.shape[-2] if h.dim() > unbatched_rank else None
        parts = self._checked_state_parts(hx, batch)
        if self._from_cell:  # A cell's state has no axis for the layers.
            parts = tuple(part.unsqueeze(0) for part in parts)
        return plain_copy(unstack(parts))

    def forward(self, x: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Return the output for one sample, followed by the next state."""
        self._check_tensor("x", x, ("batch", self.input_size))
        sizes = self._state_sizes * self.num_layers
        if len(state) != len(sizes):
            raise TypeError(
                f"Expected x and {len(sizes)} state tensor(s), got {len(state)}. "
                "Call step(x, *state), starting from step.initial_state()."
            )
        for index, part in enumerate(state):
            self._check_tensor(f"state[{index}]", part, (x.shape[0], sizes[index]))
        pairs = itertools.combinations((x, *state), 2)
        if torch.compiler.is_exporting() and any(a is b for a, b in pairs):
            raise ValueError(
                "One tensor was given for two inputs, so the exported program would "
                "read only one of them. Export with step.initial_state()."
            )
        y, state = advance(self.mode, self._weights(), x, state)
        return (y, *state)


def as_step(rnn: Layer) -> Step:
    """Return a module that computes one time step of a recurrent layer.

    Its ``.pte`` needs the same memory for a sequence of any length, because the
    caller runs the loop and holds the state::

        step = optrail.as_step(lstm)
        state = step.initial_state()
        program = torch.export.export(step, (sequence[0], *state))
        for x_t in sequence:
            y, *state = step(x_t, *state)

    ``x_t`` has shape ``(batch, features)``, whatever ``batch_first`` says. The state
    is a sequence of ``(batch, size)`` tensors. A GRU or an RNN has one for each layer.
    An LSTM has two for each layer: ``h`` then ``c`` of the first layer, ``h`` then
    ``c`` of the second, and so on. The module has two methods that make a state:

    ``initial_state(batch=1)``
        Zeros, each a tensor of its own, as export requires.
    ``state_from(hx)``
        A copy of a state in the shape that the original layer takes and returns.

    The module is for inference. It holds frozen copies of the weights, in their
    dtype, and computes what ``rnn`` computes in evaluation mode: it never applies
    dropout, and warns if ``rnn`` would. ``rnn`` is not changed.

    :param rnn: An ``nn.LSTM``, ``nn.GRU`` or ``nn.RNN``, with any number of layers,
        with or without biases and projections; or an ``nn.LSTMCell``, ``nn.GRUCell``
        or ``nn.RNNCell``. Its weights may be pruned, normed or parametrized.
    :raises TypeError: If ``rnn`` is anything else, or has its own ``forward``.
    :raises ValueError: If ``rnn`` is bidirectional, since the reverse direction needs
        the whole sequence. Also if it has forward hooks, apart from those that prune
        or normalise its weights.
    """
    check_layer(rnn)
    check_one_direction(rnn)
    return Step(rnn)
