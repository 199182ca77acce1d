"""The arithmetic of one time step, with weights laid out for portable kernels.

The equations are plain functions of their weights because the body of a ``scan``
must receive every tensor as an argument. They cut gates apart with slices: on a
Cortex-M4 the kernel behind ``chunk`` takes about 37 KB of flash, and a slice 1 KB.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from optrail._torch.job import plain_copy

#: ``(h, c)`` for an LSTM and ``(h,)`` for the others; for a stack, layer after layer.
StateTensors = tuple[Tensor, ...]
#: One cell's tensors, by the names that `lay_out` gives them.
Weights = Mapping[str, Tensor]

#: The tensors of one layer in one direction, in the order that PyTorch passes them.
STOCK_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _affine(offset: Tensor | None, x: Tensor, weight: Tensor) -> Tensor:
    return torch.mm(x, weight) if offset is None else torch.addmm(offset, x, weight)


def _both_products(w: Weights, x: Tensor, h: Tensor) -> Tensor:
    """``bias + x @ ih + h @ hh``."""
    return torch.addmm(_affine(w.get("bias"), x, w["ih"]), h, w["hh"])


def _lstm(w: Weights, x: Tensor, state: StateTensors) -> StateTensors:
    h, c = state
    n = w["hh"].shape[1] // 4
    gates = _both_products(w, x, h)
    candidate = torch.tanh(gates[:, 2 * n : 3 * n])
    # One sigmoid of all four parts wastes a quarter, but takes less RAM than three.
    gates = torch.sigmoid(gates)
    # Slicing all three now frees the wide tensor's place for what follows.
    input_gate = gates[:, :n]
    forget_gate = gates[:, n : 2 * n]
    output_gate = gates[:, 3 * n :]
    c = forget_gate * c + input_gate * candidate
    h = output_gate * torch.tanh(c)
    if "hr" in w:  # The projection of `proj_size`.
        h = torch.mm(h, w["hr"])
    return h, c


def _gru(w: Weights, x: Tensor, state: StateTensors) -> StateTensors:
    (h,) = state
    n = w["hh"].shape[0]
    # The reset gate scales the hidden product with its bias, so they stay apart.
    from_x = _affine(w.get("bias_ih"), x, w["ih"])
    from_h = _affine(w.get("bias_hh"), h, w["hh"])
    gates = torch.sigmoid(from_x + from_h)
    reset, update, new = slice(None, n), slice(n, 2 * n), slice(2 * n, None)
    candidate = torch.tanh(from_x[:, new] + gates[:, reset] * from_h[:, new])
    return (candidate + gates[:, update] * (h - candidate),)


def _rnn_tanh(w: Weights, x: Tensor, state: StateTensors) -> StateTensors:
    (h,) = state
    return (torch.tanh(_both_products(w, x, h)),)


def _rnn_relu(w: Weights, x: Tensor, state: StateTensors) -> StateTensors:
    (h,) = state
    return (torch.relu(_both_products(w, x, h)),)


EQUATIONS: dict[str, Callable[[Weights, Tensor, StateTensors], StateTensors]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": _rnn_tanh,
    "RNN_RELU": _rnn_relu,
}


def advance(
    mode: str, layers: Sequence[Weights], x: Tensor, state: Sequence[Tensor]
) -> tuple[Tensor, StateTensors]:
    """Take one time step through stacked layers. Return the output and the state."""
    per_layer = len(state) // len(layers)
    after: list[Tensor] = []
    for index, weights in enumerate(layers):
        before = tuple(state[index * per_layer : (index + 1) * per_layer])
        new = EQUATIONS[mode](weights, x, before)
        after.extend(new)
        x = new[0]  # A layer's h is the next layer's input.
    return x, tuple(after)


def lay_out(mode: str, stock: Mapping[str, Tensor | None]) -> Weights:
    """Turn ``weight_ih``, ``bias_ih`` and so on into what the equations read."""
    given = {name: tensor for name, tensor in stock.items() if tensor is not None}
    # Transposed here, once: the stock layers do it into RAM on every call.
    weights = {
        name: given[f"weight_{name}"].t().contiguous()
        for name in ("ih", "hh", "hr")
        if f"weight_{name}" in given
    }
    biases = {name: tensor for name, tensor in given.items() if "bias" in name}
    if mode == "GRU":
        weights.update(biases)
    elif biases:
        weights["bias"] = functools.reduce(torch.add, biases.values())
    return weights


class CellWeights(nn.Module):
    """A frozen copy of the weights of one layer in one direction."""

    def __init__(self, mode: str, layer: nn.Module, suffix: str) -> None:
        super().__init__()
        stock = {name: getattr(layer, name + suffix, None) for name in STOCK_NAMES}
        weights = lay_out(mode, stock)
        self.names = tuple(weights)
        for name, weight in weights.items():
            setattr(self, name, nn.Parameter(plain_copy(weight), requires_grad=False))

    def weights(self) -> Weights:
        """Return the tensors by the names that the equations use."""
        return {name: getattr(self, name) for name in self.names}
