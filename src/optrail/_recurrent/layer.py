"""What every form shares: which layers convert, their options and their state."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias

from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.rnn import PackedSequence
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from optrail._torch.copying import copy_of

from .cell_equations import CellWeights, StateTensors, Weights

Hidden: TypeAlias = Tensor | Sequence[Tensor]
Layer: TypeAlias = nn.RNNBase | nn.RNNCellBase

_STOCK = (nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
#: Each option of a layer, and what it amounts to for a cell, which lacks most.
_OPTIONS = {
    "input_size": None,
    "hidden_size": None,
    "num_layers": 1,
    "bias": None,
    "batch_first": False,
    "dropout": 0.0,
    "bidirectional": False,
    "proj_size": 0,
}
#: The hooks that only compute a weight, so that their result can be copied.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


def check_layer(rnn: object, name: str = "The layer") -> None:
    """Refuse anything whose result does not follow from its weights and options."""
    kind = type(rnn).__name__
    if not isinstance(rnn, _STOCK):
        raise TypeError(
            f"Expected an nn.LSTM, nn.GRU or nn.RNN, or one of their cells, got {kind}."
            + _hint_for_a_model(rnn)
        )
    stock = next(cls for cls in _STOCK if isinstance(rnn, cls))
    if getattr(rnn.forward, "__func__", None) is not stock.forward:
        raise TypeError(
            f"{name} ({kind}) has its own forward, which conversion would lose. Move "
            f"that code to a module that holds a plain nn.{stock.__name__}, or use "
            "optrail fit, which keeps it."
        )
    only_computes_weights = all(
        isinstance(hook, _WEIGHT_HOOKS) for hook in rnn._forward_pre_hooks.values()
    )
    if rnn._forward_hooks or not only_computes_weights:
        raise ValueError(
            f"{name} has forward hooks, which conversion would lose. Remove them "
            "first, or use optrail fit, which keeps them."
        )
    dtype = next(rnn.parameters()).dtype
    if not dtype.is_floating_point:
        raise TypeError(f"{name} has {dtype} weights; only real floats convert.")
    if rnn.training and getattr(rnn, "dropout", 0) and rnn.num_layers > 1:
        warnings.warn(
            f"{name} is in training mode with dropout={rnn.dropout}. The converted "
            "form has no dropout, so it matches the original only after eval().",
            stacklevel=3,
        )


def check_one_direction(rnn: Layer) -> None:
    """Refuse a layer that cannot be fed one sample at a time."""
    if isinstance(rnn, nn.RNNBase) and rnn.bidirectional:
        raise ValueError(
            "A bidirectional layer cannot run one step at a time: its reverse "
            "direction starts from the last time step, so every output needs the "
            "whole sequence. Use as_scan."
        )


def _hint_for_a_model(thing: object) -> str:
    """What to do instead, if ``thing`` is a model with a recurrent layer inside."""
    parts = thing.named_modules() if isinstance(thing, nn.Module) else ()
    inside = {name: part for name, part in parts if isinstance(part, _STOCK)}
    if not inside:
        return ""
    if any(getattr(layer, "bidirectional", False) for layer in inside.values()):
        return " It has a bidirectional layer, so give the whole model to optrail fit."
    return (
        f" Pass its layer {next(iter(inside))!r}, or give the whole model to "
        "optrail fit --stream."
    )


def _mode_of(rnn: Layer) -> str:
    """The layer's key in `EQUATIONS`."""
    if isinstance(rnn, nn.RNN | nn.RNNCell):
        return f"RNN_{rnn.nonlinearity.upper()}"
    return "LSTM" if isinstance(rnn, nn.LSTM | nn.LSTMCell) else "GRU"


def _has_shape(tensor: Tensor, shape: Sequence[int | str]) -> bool:
    if tensor.dim() != len(shape):
        return False
    pairs = zip(shape, tensor.shape, strict=True)
    return all(isinstance(wanted, str) or wanted == size for wanted, size in pairs)


def _with_current_weights(rnn: Layer) -> nn.Module:
    """A copy of a layer in eval mode, whose hooks have computed its weights afresh.

    It must be a copy, since in training mode even reading a spectral norm changes it.
    """
    layer = copy_of(rnn).eval()
    for hook in layer._forward_pre_hooks.values():
        hook(layer, ())
    return layer


class ConvertedLayer(nn.Module):
    """The options and copied weights of a layer that passed ``check_layer``."""

    def __init__(self, rnn: Layer) -> None:
        super().__init__()
        self.mode = _mode_of(rnn)
        for option, default in _OPTIONS.items():
            setattr(self, option, getattr(rnn, option, default))
        if isinstance(rnn, nn.RNN | nn.RNNCell):
            self.nonlinearity = rnn.nonlinearity
        self._from_cell = isinstance(rnn, nn.RNNCellBase)
        layer = _with_current_weights(rnn)
        self.cells = nn.ModuleList(
            CellWeights(self.mode, layer, suffix) for suffix in self._weight_suffixes()
        )
        h_size, c_size = self.proj_size or rnn.hidden_size, rnn.hidden_size
        self._state_sizes = (h_size, c_size) if self.mode == "LSTM" else (h_size,)
        self.eval()

    def _weight_suffixes(self) -> list[str]:
        """What ends each cell's weights' names, in the order of PyTorch's ``hx``."""
        if self._from_cell:
            return [""]
        suffixes = []
        for layer in range(self.num_layers):
            suffixes.append(f"_l{layer}")
            if self.bidirectional:
                suffixes.append(f"_l{layer}_reverse")
        return suffixes

    def extra_repr(self) -> str:
        return f"{self.mode}, {self.input_size}, {self.hidden_size}"

    def _weights(self) -> list[Weights]:
        return [cell.weights() for cell in self.cells]

    def _check_tensor(
        self, name: str, value: object, shape: Sequence[int | str]
    ) -> None:
        """Check type, dtype and shape; a string in ``shape`` stands for any size."""
        if isinstance(value, PackedSequence):
            raise TypeError(
                "A PackedSequence is not supported: its shapes depend on its data. "
                "Pass each sequence alone, as a tensor."
            )
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(value).__name__}.")
        # Broadcasting would accept many wrong shapes and give a wrong answer.
        if not _has_shape(value, shape):
            raise ValueError(
                f"{name} must have shape ({', '.join(map(str, shape))}), "
                f"got {tuple(value.shape)}."
            )
        dtype = self.cells[0].hh.dtype
        if value.dtype != dtype:
            raise TypeError(f"{name} is {value.dtype}, but the weights are {dtype}.")

    def _state_parts(self, hx: Hidden) -> StateTensors:
        """Return ``hx`` as ``(h, c)`` for an LSTM and ``(h,)`` for the others."""
        if self.mode != "LSTM":
            if not isinstance(hx, Tensor):
                raise TypeError(f"hx must be a tensor, got {type(hx).__name__}.")
            return (hx,)
        is_pair = isinstance(hx, tuple | list) and len(hx) == 2
        if not (is_pair and all(isinstance(part, Tensor) for part in hx)):
            raise TypeError("An LSTM's hx must be a pair of tensors, (h_0, c_0).")
        return tuple(hx)

    def _checked_state_parts(self, hx: Hidden, batch: int | None) -> StateTensors:
        """As ``_state_parts``, with shapes checked. ``batch`` is None if unbatched."""
        parts, leading = self._state_parts(hx), []
        if not self._from_cell:
            leading.append(len(self.cells))
        if batch is not None:
            leading.append(batch)
        names = ("h_0", "c_0")
        for name, part, size in zip(names, parts, self._state_sizes, strict=False):
            self._check_tensor(name, part, (*leading, size))
        return parts
