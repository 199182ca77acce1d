"""What a whole recurrent layer computes, as loops: its layouts and directions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from optrail._torch.steps import rolled_up
from optrail._torch.upstream import scan, scan_op

from .cell_equations import StateTensors, Weights, advance


def unstack(parts: Sequence[Tensor]) -> StateTensors:
    """Cut PyTorch's stacked ``(h,)`` or ``(h, c)`` into ``(batch, size)`` matrices.

    They run cell by cell. A state with no batch axis gets a batch of one.
    """
    cell_count = parts[0].shape[0]
    matrices = []
    for cell in range(cell_count):
        for part in parts:
            is_unbatched = part.dim() == 2
            matrices.append(part[cell : cell + 1] if is_unbatched else part[cell])
    return tuple(matrices)


def zero_state(mode: str, cells: Sequence[Weights], batch: int) -> StateTensors:
    """A state of zeros for these cells, in the order that `unstack` gives."""
    hh = cells[0]["hh"]
    h_size, gates_size = hh.shape
    sizes = (h_size, gates_size // 4) if mode == "LSTM" else (h_size,)
    return tuple(hh.new_zeros(batch, size) for _ in cells for size in sizes)


def _swap_time_and_batch(x: Tensor, batch_axis: int) -> Tensor:
    if x.shape[batch_axis] == 1:
        # No element moves, and a view saves a second copy of the sequence in RAM.
        return x.reshape(x.shape[1], x.shape[0], x.shape[2])
    return x.transpose(0, 1).contiguous()


def run_sequence(
    mode: str,
    cells: Sequence[Weights],
    x: Tensor,
    hx: Sequence[Tensor] | None,
    *,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, StateTensors]:
    """Return the outputs, and the last ``(h,)`` or ``(h, c)`` as PyTorch stacks it."""
    unbatched = x.dim() == 2
    if unbatched:
        xs = x.reshape(x.shape[0], 1, x.shape[1])
    elif batch_first:
        xs = _swap_time_and_batch(x, batch_axis=0)
    else:
        xs = x

    if hx is None:
        state = zero_state(mode, cells, xs.shape[1])
    else:
        # A loop takes no two views of one tensor, and its state keeps its strides.
        state = tuple(
            part.clone(memory_format=torch.contiguous_format) for part in unstack(hx)
        )

    if bidirectional:
        ys, state = _both_directions(mode, cells, xs, state)
    else:
        # One loop for all layers: no sequence is stored between them.
        ys, state = _loop(mode, cells, xs, state)
        transposed = batch_first and xs.shape[1] != 1
        if has_static_value(xs.shape[0]) and not transposed:
            # The emitter makes a loop's output dynamic, and then rejects any
            # view that was planned while it was static. Let views see a copy.
            ys = ys.clone()

    if unbatched:
        ys = ys.reshape(ys.shape[0], ys.shape[2])
    elif batch_first:
        ys = _swap_time_and_batch(ys, batch_axis=1)
    # Gather every cell's h, and then every cell's c.
    join = torch.cat if unbatched else torch.stack
    per_cell = len(state) // len(cells)
    return ys, tuple(join(state[part::per_cell]) for part in range(per_cell))


def _both_directions(
    mode: str, cells: Sequence[Weights], xs: Tensor, state: StateTensors
) -> tuple[Tensor, StateTensors]:
    """As `_loop`, for bidirectional layers: a forward cell, then a reverse one."""
    per_cell = len(state) // len(cells)

    def run_cell(index: int, sequence: Tensor) -> tuple[Tensor, StateTensors]:
        first = state[index * per_cell : (index + 1) * per_cell]
        return _loop(mode, [cells[index]], sequence, first)

    last: list[Tensor] = []
    for index in range(0, len(cells), 2):
        forward_ys, forward_last = run_cell(index, xs)
        reverse_ys, reverse_last = run_cell(index + 1, xs.flip(0))
        xs = torch.cat([forward_ys, reverse_ys.flip(0)], dim=2)
        last += [*forward_last, *reverse_last]
    return xs, tuple(last)


def _iteration(
    mode: str, layers: Sequence[Weights], state: StateTensors, x: Tensor
) -> tuple[StateTensors, Tensor]:
    """The body of the loop, which returns what `scan` wants: the state, then y."""
    y, state = advance(mode, layers, x, state)
    # No two results of a body may be the same tensor, and y is also a state.
    return state, y.clone()


@rolled_up
def _loop(
    mode: str, layers: Sequence[Weights], xs: Tensor, state: StateTensors
) -> tuple[Tensor, StateTensors]:
    """Return the outputs and last state for ``xs`` of ``(time, batch, features)``."""
    if not torch.compiler.is_exporting():
        # The operator would trace its body for autograd on every eager call.
        ys = []
        for x in xs:
            y, state = advance(mode, layers, x, state)
            ys.append(y)
        return torch.stack(ys), state

    if torch.compiler.is_dynamo_compiling():
        # Strict export accepts only the function, which finds the weights itself.
        state, stacked = scan(lambda s, x: _iteration(mode, layers, s, x), state, xs)
        return stacked, state

    # Otherwise that function would start Dynamo for the search, which is slow and
    # fails on some views. The operator under it takes the weights as arguments.
    state_count = len(state)

    def body(*args: Tensor) -> list[Tensor]:
        before = args[:state_count]
        x, *flat_weights = args[state_count:]
        remaining = iter(flat_weights)
        weights = [{name: next(remaining) for name in layer} for layer in layers]
        after, y = _iteration(mode, weights, before, x)
        return [*after, y]

    flat = tuple(weight for layer in layers for weight in layer.values())
    *last, stacked = scan_op(body, list(state), [xs], flat)
    return stacked, tuple(last)
