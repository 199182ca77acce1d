"""Run cells along a sequence. The one place that calls PyTorch's private scan."""

from collections.abc import Sequence

import torch
from torch import Tensor

from optrail._torch.upstream import scan, scan_op

from .cells import State, Weights, advance


def _turn(
    mode: str, layers: Sequence[Weights], state: State, x: Tensor
) -> tuple[State, Tensor]:
    y, state = advance(mode, layers, x, state)
    # No two results of a body may be the same tensor, and y is also a state.
    return state, y.clone()


def loop(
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
        state, stacked = scan(lambda s, x: _turn(mode, layers, s, x), state, xs)
        return stacked, state

    # Otherwise that function would start Dynamo for the search, which is slow and
    # fails on some views. The operator under it takes the weights as arguments.
    count = len(state)

    def body(*args: Tensor) -> list[Tensor]:
        rest = iter(args[count + 1 :])
        weights = [{name: next(rest) for name in layer} for layer in layers]
        after, y = _turn(mode, weights, args[:count], args[count])
        return [*after, y]

    flat = tuple(weight for layer in layers for weight in layer.values())
    *last, stacked = scan_op(body, list(state), [xs], flat)
    return stacked, tuple(last)
