"""``LSTM``, ``GRU`` and ``RNN``: their layouts, directions and first states.

A node that PyTorch has a layer for becomes that layer's operator, and so compiles as
a PyTorch model does. Any other gets a loop around ONNX's own equations.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from optrail._onnx.calls import NodeCall, UnsupportedNode
from optrail._onnx.operators import cells
from optrail._onnx.operators.registry import converts

# The positions of the inputs.
_X, _W, _R, _B, _LENGTHS, _INITIAL_H, _INITIAL_C, _PEEPHOLES = range(8)
#: For each of PyTorch's gates, its place in ONNX: i, f, g, o from i, o, f, c; and
#: r, z, n from z, r, h.
_GATE_ORDERS = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}
_USUAL_ACTIVATIONS = {
    "LSTM": ["sigmoid", "tanh", "tanh"],
    "GRU": ["sigmoid", "tanh"],
    "RNN": ["tanh"],
}
_PYTORCH_LAYERS = {
    ("LSTM", "sigmoid", "tanh", "tanh"): "lstm",
    ("GRU", "sigmoid", "tanh"): "gru",
    ("RNN", "tanh"): "rnn_tanh",
    ("RNN", "relu"): "rnn_relu",
}


class _Direction(NamedTuple):
    """The weights of one direction, with the gates in PyTorch's order."""

    from_x: np.ndarray
    from_h: np.ndarray
    #: For those two products; empty if the node has none.
    biases: list[np.ndarray]
    #: For the input, output and forget gates.
    peepholes: np.ndarray | None
    cell: cells.Cell


@converts("LSTM", "GRU", "RNN")
def recurrent(call: NodeCall) -> tuple[Tensor, ...]:
    call.ignore("hidden_size")  # The weights have it too.
    is_batch_first, way = call.attribute("layout"), call.attribute("direction")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        way
    ]
    x = call.tensor(_X).transpose(0, 1) if is_batch_first else call.tensor(_X)
    lengths = call.constant(_LENGTHS, "sequence_lens")
    if lengths is not None and (lengths != len(x)).any():
        raise UnsupportedNode(
            f"its `sequence_lens` are not all the input's length, {len(x)}"
        )
    directions = _directions(call, len(backwards))
    first = _first_state(call, x, directions, is_batch_first)

    sequences, lasts = [], []
    for number, direction in enumerate(directions):
        state = [part[number] for part in first]
        ys, last = _run(call, direction, x.flip(0) if backwards[number] else x, state)
        sequences.append(ys.flip(0) if backwards[number] else ys)
        lasts.append(last)
    y = _stacked(sequences, 1)
    states = [_stacked(list(parts), 0) for parts in zip(*lasts, strict=True)]
    if is_batch_first:
        return y.permute(2, 0, 1, 3), *(state.transpose(0, 1) for state in states)
    return y, *states


def _stacked(parts: list[Tensor], axis: int) -> Tensor:
    return parts[0].unsqueeze(axis) if len(parts) == 1 else torch.stack(parts, axis)


def _directions(call: NodeCall, count: int) -> list[_Direction]:
    kind = call.node.operator
    from_x, from_h = call.constant(_W, "W"), call.constant(_R, "R")
    biases, peepholes = call.constant(_B, "B"), call.constant(_PEEPHOLES, "P")
    usual = _USUAL_ACTIVATIONS[kind]
    activations = cells.activations(
        call.attribute("activations") or usual * count,
        call.attribute("activation_alpha", []),
        call.attribute("activation_beta", []),
    )
    resets_product = kind != "GRU" or bool(call.attribute("linear_before_reset"))

    def reordered(weights: np.ndarray) -> np.ndarray:
        gates = np.split(weights, len(_GATE_ORDERS[kind]))
        return np.concatenate([gates[place] for place in _GATE_ORDERS[kind]])

    directions = []
    for number in range(count):
        own = activations[number * len(usual) : (number + 1) * len(usual)]
        has_peepholes = peepholes is not None and peepholes[number].any()
        directions.append(
            _Direction(
                reordered(from_x[number]),
                reordered(from_h[number]),
                []
                if biases is None
                else list(map(reordered, np.split(biases[number], 2))),
                peepholes[number].reshape(3, -1) if has_peepholes else None,
                cells.Cell(kind, own, call.attribute("clip"), resets_product),
            )
        )
    return directions


def _first_state(
    call: NodeCall, x: Tensor, directions: list[_Direction], is_batch_first: bool
) -> list[Tensor]:
    """``[h]`` or ``[h, c]``, each as (directions, batch, units)."""
    shape = len(directions), x.shape[1], directions[0].from_h.shape[1]
    parts = []
    for position in (
        (_INITIAL_H, _INITIAL_C) if call.node.operator == "LSTM" else (_INITIAL_H,)
    ):
        given = call.value(position)
        if given is None or (call.is_constant(position) and not given.any()):
            parts.append(x.new_zeros(shape))
        elif is_batch_first:
            parts.append(call.tensor(position).transpose(0, 1))
        else:
            parts.append(call.tensor(position))
    return parts


def _run(
    call: NodeCall, direction: _Direction, x: Tensor, state: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The outputs and the last state, for ``x`` of (time, batch, features)."""
    cell = direction.cell
    layer = _PYTORCH_LAYERS.get((cell.kind, *(each.name for each in cell.activations)))
    is_plain = cell.clip is None and cell.resets_product and direction.peepholes is None
    if not (layer and is_plain):
        return cells.run(cell, _weights_for_a_loop(call, direction), x, state)
    arrays = {"x": (_W, direction.from_x), "h": (_R, direction.from_h)}
    for role, bias in zip("xh", direction.biases, strict=False):
        arrays[f"bias {role}"] = _B, bias
    weights = list(_tensors(call, arrays).values())
    first: Any = [part.unsqueeze(0) for part in state]
    # One layer, no dropout, not training, one direction, and time first.
    settings = bool(direction.biases), 1, 0.0, False, False, False
    ys, *last = getattr(torch, layer)(
        x, first if layer == "lstm" else first[0], weights, *settings
    )
    return ys, [part.squeeze(0) for part in last]


def _weights_for_a_loop(call: NodeCall, direction: _Direction) -> dict[str, Tensor]:
    """By the names that `cells` reads them under."""
    from_x, from_h = direction.from_x.T, direction.from_h.T
    units, width = from_h.shape
    x_bias, h_bias = direction.biases or [np.zeros(width, np.float32)] * 2
    arrays = {"x": (_W, from_x), "h": (_R, from_h), "bias": (_B, x_bias + h_bias)}
    if direction.cell.kind == "GRU":  # The reset gate stands between its two products.
        gates, new = slice(2 * units), slice(2 * units, None)
        arrays = {
            "x": (_W, from_x[:, gates]),
            "h": (_R, from_h[:, gates]),
            "bias": (_B, (x_bias + h_bias)[gates]),
            "new x": (_W, from_x[:, new]),
            "new h": (_R, from_h[:, new]),
            "new x bias": (_B, x_bias[new]),
            "new h bias": (_B, h_bias[new]),
        }
    if direction.peepholes is not None:
        for gate, row in zip("iof", direction.peepholes, strict=True):
            arrays[f"peephole {gate}"] = _PEEPHOLES, row
    return _tensors(call, arrays)


def _tensors(
    call: NodeCall, arrays: dict[str, tuple[int, np.ndarray]]
) -> dict[str, Tensor]:
    """A tensor for each array, named after its role and the input that it is from.

    So equal arrays stay apart, since a loop takes no tensor twice.
    """
    names = [*call.node.inputs, ""]
    return {
        role: call.make_tensor(f"{names[position]} {role}", array)
        for role, (position, array) in arrays.items()
    }
