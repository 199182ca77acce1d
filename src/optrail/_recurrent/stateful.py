"""The stateful form: one time step a call, with the state kept in the program."""

import warnings
from typing import Any

import torch
from executorch.exir import (
    EdgeProgramManager,
    ExecutorchBackendConfig,
    ExecutorchProgramManager,
    to_edge,
)
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import Tensor, nn

from optrail._torch.copying import copy_of

from .cell_equations import StateTensors
from .layer import Hidden, Layer, check_layer, check_one_direction
from .step import Step


class Stateful(nn.Module):
    """A step that remembers its state. ``as_stateful`` describes its use."""

    def __init__(self, step: Step, initial: StateTensors) -> None:
        super().__init__()
        self.step = step
        # Not buffers: lowering takes a copy from one buffer to another for an update
        # in place, and ``reset`` would come out empty.
        self.initial = nn.ParameterList(
            nn.Parameter(part, requires_grad=False) for part in initial
        )
        for index, part in enumerate(initial):
            self.register_buffer(f"state_{index}", part.clone())
        self.eval()

    @property
    def state(self) -> StateTensors:
        """The live state buffers, in the order of the step form."""
        return tuple(getattr(self, f"state_{i}") for i in range(len(self.initial)))

    @property
    def _sample_shape(self) -> tuple[int, int]:
        batch, _ = self.state[0].shape
        return batch, self.step.input_size

    def forward(self, x: Tensor) -> Tensor:
        """Return the output for one sample, and remember the next state."""
        self.step._check_tensor("x", x, self._sample_shape)
        y, *after = self.step(x, *self.state)
        for buffer, part in zip(self.state, after, strict=True):
            # Export refuses to write a value that needs a gradient into a buffer,
            # but a detach that is not needed would cost a kernel call.
            buffer.copy_(part.detach() if part.requires_grad else part)
        return y

    def reset(self) -> None:
        """Go back to the initial state."""
        for buffer, part in zip(self.state, self.initial, strict=True):
            buffer.copy_(part)

    def to_executorch(
        self, model: nn.Module | None = None, args: tuple[Any, ...] | None = None
    ) -> ExecutorchProgramManager:
        """Lower this layer, or a model around it, with ``forward`` and ``reset``."""
        if model is None:
            model = self
        elif not isinstance(model, nn.Module) or self not in model.modules():
            raise ValueError("model must be a module that contains this layer.")
        if args is None:
            if model is not self:
                raise ValueError("Give args, a tuple of example inputs for the model.")
            args = (self.state[0].new_zeros(self._sample_shape),)
        # Export saves the buffers as they are now, which may be in mid-stream.
        model = copy_of(model)
        _reset_layers(model)
        return _lower(model, args)


def _reset_layers(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, Stateful):
            module.reset()


class _Forward(nn.Module):
    """The ``forward`` method to export.

    Methods share a buffer by its qualified name, so this and `_Reset` both hold the
    model as ``model``.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *args: Any) -> Any:
        return self.model(*args)


class _Reset(_Forward):
    """The ``reset`` method to export."""

    def forward(self, *args: Any) -> tuple[()]:
        _reset_layers(self.model)
        return ()


def _lower(model: nn.Module, args: tuple[Any, ...]) -> ExecutorchProgramManager:
    edge = to_edge(
        {
            "forward": torch.export.export(_Forward(model), args),
            "reset": torch.export.export(_Reset(model), ()),
        }
    )
    return keeping_state(edge, MemoryPlanningPass(share_mutable_buffers=True))


def keeping_state(
    edge: EdgeProgramManager, planner: MemoryPlanningPass
) -> ExecutorchProgramManager:
    """``to_executorch``, with the initial values of written buffers in the file."""
    # The pass ignores a name that matches nothing, so the names come from the graph.
    signature = edge.exported_program("forward").graph_signature
    written = set(signature.buffers_to_mutate.values())
    names = [
        name
        for name, buffer in signature.inputs_to_buffers.items()
        if buffer in written
    ]
    # No emit_mutable_buffer_names: the emitter would then take a buffer for the
    # constant that holds the same initial values, and the file would not load.
    config = ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(names)],
        memory_planning_pass=planner,
    )
    with warnings.catch_warnings():
        # Upstream warns of lost initial values even when the pass above keeps them.
        warnings.filterwarnings("ignore", "Mutation on a buffer in the model")
        return edge.to_executorch(config)


def as_stateful(
    rnn: Layer, hx: Hidden | None = None, *, batch: int | None = None
) -> Stateful:
    """Return a module that computes one time step and keeps the state itself.

    It is like :func:`as_step`, but holds its state in buffers. So the caller passes
    only one time step of input, of shape ``(batch, features)``::

        stateful = optrail.as_stateful(lstm)
        y = stateful(x_t)
        stateful.reset()
        pte = stateful.to_executorch().buffer

    ``reset()``
        Go back to the initial state.
    ``state``
        The current state, in the order that ``as_step`` uses.
    ``to_executorch(model=None, args=None)``
        Lower to a program with two methods: ``forward``, and ``reset``, which takes
        and returns nothing. To lower a larger model that contains this module, pass
        it with a tuple of example inputs; ``reset`` then covers all its stateful
        layers. The program starts from the initial state, whatever has run since.

    Always lower the module with its own ``to_executorch``. The usual
    ``to_edge(...).to_executorch()`` drops the initial values, so that the program
    starts from whatever its memory held. On a device, give both methods the same
    planned buffers, since the second buffer is the state, and load both before the
    first step, since loading a method writes the initial state.

    Weights, dropout and refused layers are as for ``as_step``.

    :param rnn: An ``nn.LSTM``, ``nn.GRU`` or ``nn.RNN`` with one direction, or one
        of their cells.
    :param hx: The initial state, in the shape that ``rnn`` takes. Zeros by default.
    :param batch: The fixed batch size. By default that of ``hx``, or else 1.
    :raises TypeError: If ``rnn`` cannot be converted, or ``hx`` has the wrong type.
    :raises ValueError: In the same cases as :func:`as_step`, and if the shape of
        ``hx`` does not suit ``rnn`` and ``batch``.
    """
    check_layer(rnn)
    check_one_direction(rnn)
    step = Step(rnn)
    if hx is None:
        return Stateful(step, step.initial_state(1 if batch is None else batch))
    initial = step.state_from(hx)
    batch_of_hx, _ = initial[0].shape
    if batch is not None and batch != batch_of_hx:
        raise ValueError(f"batch is {batch}, but hx is for {batch_of_hx}.")
    return Stateful(step, initial)
