"""Loops in place of PyTorch's recurrent operators, however a model reaches them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .cell_equations import EQUATIONS, STOCK_NAMES, lay_out
from .sequence import run_sequence

aten = torch.ops.aten


def _callees(mode: str) -> list[Any]:
    """The function that a layer calls, and the operator that an exported one calls."""
    operator = getattr(aten, mode.lower())
    return [getattr(torch, mode.lower()), operator, operator.input]


_MODE_OF_CALLEE = {callee: mode for mode in EQUATIONS for callee in _callees(mode)}


def _layer_as_loop(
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
    """What `torch.lstm` and its like compute, with their arguments after ``mode``."""
    names = [name for name in STOCK_NAMES if has_biases or "bias" not in name]
    directions = 2 if bidirectional else 1
    per_cell = len(params) // (num_layers * directions)
    cells = []
    for start in range(0, len(params), per_cell):
        stock = dict(zip(names, params[start : start + per_cell], strict=False))
        cells.append(lay_out(mode, stock))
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
        is_layer = _are_layer_arguments(args) and func in _MODE_OF_CALLEE
        if is_layer and torch.compiler.is_exporting():
            return _layer_as_loop(_MODE_OF_CALLEE[func], *args)
        return func(*args, **(kwargs or {}))


def _are_layer_arguments(args: Sequence[Any]) -> bool:
    """Whether these could be `torch.lstm`'s, for a sequence that is not packed."""
    if len(args) != 9:
        return False
    # The form for a PackedSequence has its weights in the place of has_biases.
    _input, _hx, _params, has_biases, *_ = args
    return isinstance(has_biases, bool)


def _cell_step(mode: str, x: Tensor, hx: Any, *weights: Tensor | None) -> Any:
    """What `torch.lstm_cell` and its like compute, with their arguments."""
    laid_out = lay_out(mode, dict(zip(STOCK_NAMES, weights, strict=False)))
    if mode == "LSTM":
        return EQUATIONS[mode](laid_out, x, tuple(hx))
    (h,) = EQUATIONS[mode](laid_out, x, (hx,))
    return h


#: Decompositions of the operators behind ``nn.LSTMCell`` and its relatives.
LEAN_CELLS: dict[Any, Callable[..., Any]] = {
    getattr(aten, f"{mode.lower()}_cell").default: functools.partial(_cell_step, mode)
    for mode in EQUATIONS
}
