"""ONNX's recurrent equations, for the nodes that no PyTorch layer computes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from optrail._onnx.calls import UnsupportedNode
from optrail._onnx.operators.elementwise import hard_sigmoid
from optrail._torch.steps import rolled_up
from optrail._torch.upstream import scan_op

Weights = Mapping[str, Tensor]
#: Each function, and then the default of its alpha and of its beta if it takes them.
#: None is no default.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "sigmoid": (torch.sigmoid,),
    "tanh": (torch.tanh,),
    "relu": (torch.relu,),
    "softsign": (F.softsign,),
    "softplus": (F.softplus,),
    "leakyrelu": (F.leaky_relu, 0.01),
    "elu": (F.elu, 1.0),
    "hardsigmoid": (hard_sigmoid, 0.2, 0.5),
    "affine": (lambda x, alpha, beta: x * alpha + beta, None, None),
    "scaledtanh": (lambda x, alpha, beta: torch.tanh(x * beta) * alpha, None, None),
}


class Activation(NamedTuple):
    name: str
    function: Callable[..., Tensor]
    parameters: list[float]

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parameters)


class Cell(NamedTuple):
    kind: str
    activations: Sequence[Activation]
    #: The limit on each gate's argument, if there is one.
    clip: float | None
    #: Whether a GRU's reset gate scales the product of the state, or else the state.
    resets_product: bool

    def gate(self, activation: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else x.clamp(-self.clip, self.clip)
        return self.activations[activation](clipped)


def activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each function that takes an alpha or a beta takes the next one of its list."""
    found, unused = [], (iter(alphas), iter(betas))
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedNode(f"it has the activation {name}")
        function, *defaults = _ACTIVATIONS[name.lower()]
        parameters = list(map(next, unused, defaults))
        if None in parameters:
            raise UnsupportedNode(f"its activation {name} lacks an alpha or a beta")
        found.append(Activation(name.lower(), function, parameters))
    return found


def _both_products(w: Weights, x: Tensor, h: Tensor) -> Tensor:
    return torch.addmm(torch.addmm(w["bias"], x, w["x"]), h, w["h"])


def _lstm(cell: Cell, w: Weights, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    i, f, g, o = _both_products(w, x, h).chunk(4, 1)
    has_peepholes = "peephole i" in w
    if has_peepholes:
        i, f = i + w["peephole i"] * c, f + w["peephole f"] * c
    c = cell.gate(0, f) * c + cell.gate(0, i) * cell.gate(1, g)
    if has_peepholes:
        o = o + w["peephole o"] * c
    return [cell.gate(0, o) * cell.activations[2](c), c]


def _gru(cell: Cell, w: Weights, x: Tensor, h: Tensor) -> list[Tensor]:
    reset, update = cell.gate(0, _both_products(w, x, h)).chunk(2, 1)
    from_x = torch.addmm(w["new x bias"], x, w["new x"])
    if cell.resets_product:
        from_h = reset * torch.addmm(w["new h bias"], h, w["new h"])
    else:
        from_h = torch.addmm(w["new h bias"], reset * h, w["new h"])
    candidate = cell.gate(1, from_x + from_h)
    return [candidate + update * (h - candidate)]


def _rnn(cell: Cell, w: Weights, x: Tensor, h: Tensor) -> list[Tensor]:
    return [cell.gate(0, _both_products(w, x, h))]


_STEPS: dict[str, Callable[..., list[Tensor]]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN": _rnn,
}


@rolled_up
def run(
    cell: Cell, weights: Weights, xs: Tensor, state: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and the last state, for ``xs`` of (time, batch, features)."""
    step = _STEPS[cell.kind]
    if not torch.compiler.is_exporting() or len(xs) == 1:
        ys = []
        for x in xs:
            state = step(cell, weights, x, *state)
            ys.append(state[0])
        return torch.stack(ys), state

    def body(*given: Tensor) -> list[Tensor]:
        before, (x, *tensors) = given[: len(state)], given[len(state) :]
        after = step(cell, dict(zip(weights, tensors, strict=True)), x, *before)
        return [*after, after[0].clone()]  # No two results may be one tensor.

    # A loop takes no views, and ExecuTorch plans no view of a loop's output.
    *first, xs = (
        it.clone(memory_format=torch.contiguous_format) for it in (*state, xs)
    )
    *last, stacked = scan_op(body, first, [xs], tuple(weights.values()))
    return stacked.clone(), last
