"""Loops in place of PyTorch's recurrent operators, however a model reaches them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .cells import EQUATIONS, STOCK_NAMES, lay_out
from .sequence import run_sequence

aten = torch.ops.aten
# A module calls the function, and an exported program calls the operator.
_MODES = {
    callee: mode
    for mode in EQUATIONS
    for callee in (
        getattr(torch, mode.lower()),
        getattr(aten, mode.lower()),
        getattr(aten, mode.lower()).input,
    )
}


def _layer(
    mode: str,
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    names = [name for name in STOCK_NAMES if has_biases or "bias" not in name]
    each = len(params) // (num_layers * (1 + bidirectional))
    cells = [
        lay_out(mode, dict(zip(names, params[at : at + each], strict=False)))
        for at in range(0, len(params), each)
    ]
    state = (hx,) if isinstance(hx, Tensor) else hx
    ys, last = run_sequence(
        mode, cells, input, state, bidirectional=bidirectional, batch_first=batch_first
    )
    return (ys, *last)


class LayersAsLoops(TorchFunctionMode):
    """While this is active, export writes a ``scan`` for each recurrent layer.

    Export's own look at such a layer takes time in proportion to the sequence.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # The form for a PackedSequence has its weights in the place of has_biases.
        plain = len(args) == 9 and isinstance(args[3], bool)
        if plain and func in _MODES and torch.compiler.is_exporting():
            return _layer(_MODES[func], *args)
        return func(*args, **kwargs or {})


def _cell(mode: str, x: Tensor, hx: Any, *weights: Tensor | None) -> Any:
    stock = dict(zip(STOCK_NAMES, weights, strict=False))
    state = tuple(hx) if mode == "LSTM" else (hx,)
    state = EQUATIONS[mode](lay_out(mode, stock), x, state)
    return state if mode == "LSTM" else state[0]


#: Decompositions of the operators behind ``nn.LSTMCell`` and its relatives.
LEAN_CELLS: dict[Any, Callable[..., Any]] = {
    getattr(aten, f"{mode.lower()}_cell").default: functools.partial(_cell, mode)
    for mode in EQUATIONS
}
