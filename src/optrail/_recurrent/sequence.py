"""What a whole recurrent layer computes, as loops: its layouts and directions."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from optrail._torch.steps import rolled_up
from optrail._torch.upstream import scan, scan_op

from .cells import State, Weights, advance


def unstack(parts: Sequence[Tensor]) -> State:
    """Turn ``(h,)`` or ``(h, c)``, batched or not, into a matrix a cell and part."""
    return tuple(
        part[cell : cell + 1] if part.dim() == 2 else part[cell]
        for cell in range(parts[0].shape[0])
        for part in parts
    )


def zero_state(mode: str, cells: Sequence[Weights], batch: int) -> State:
    like = cells[0]["hh"]
    sizes = (like.shape[0], like.shape[1] // 4) if mode == "LSTM" else like.shape[:1]
    return tuple(like.new_zeros(batch, size) for _ in cells for size in sizes)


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
) -> tuple[Tensor, State]:
    """Return the outputs, and the last ``(h,)`` or ``(h, c)`` as PyTorch stacks it."""
    unbatched = x.dim() == 2
    if unbatched:
        xs = x.reshape(x.shape[0], 1, x.shape[1])
    else:
        xs = _swap_time_and_batch(x, 0) if batch_first else x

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
        ys = _swap_time_and_batch(ys, 1)
    join, width = torch.cat if unbatched else torch.stack, len(state) // len(cells)
    return ys, tuple(join(state[part::width]) for part in range(width))


def _both_directions(
    mode: str, cells: Sequence[Weights], xs: Tensor, state: State
) -> tuple[Tensor, State]:
    width = len(state) // len(cells)
    last: list[Tensor] = []

    def run(index: int, sequence: Tensor) -> Tensor:
        first = state[index * width : (index + 1) * width]
        ys, end = _loop(mode, [cells[index]], sequence, first)
        last.extend(end)
        return ys

    for index in range(0, len(cells), 2):
        xs = torch.cat([run(index, xs), run(index + 1, xs.flip(0)).flip(0)], dim=2)
    return xs, tuple(last)


def _iteration(
    mode: str, layers: Sequence[Weights], state: State, x: Tensor
) -> tuple[State, Tensor]:
    y, state = advance(mode, layers, x, state)
    # No two results of a body may be the same tensor, and y is also a state.
    return state, y.clone()


@rolled_up
def _loop(
    mode: str, layers: Sequence[Weights], xs: Tensor, state: State
) -> tuple[Tensor, State]:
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
    count = len(state)

    def body(*args: Tensor) -> list[Tensor]:
        rest = iter(args[count + 1 :])
        weights = [{name: next(rest) for name in layer} for layer in layers]
        after, y = _iteration(mode, weights, args[:count], args[count])
        return [*after, y]

    flat = tuple(weight for layer in layers for weight in layer.values())
    *last, stacked = scan_op(body, list(state), [xs], flat)
    return stacked, tuple(last)
