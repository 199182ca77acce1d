"""What every form shares: which layers convert, their options and their state."""

import warnings
from collections.abc import Sequence
from typing import TypeAlias

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .cells import Cell, State

Hidden: TypeAlias = Tensor | Sequence[Tensor]

_STOCK = (nn.LSTM, nn.GRU, nn.RNN)
_OPTIONS = (
    "mode",
    "input_size",
    "hidden_size",
    "num_layers",
    "bias",
    "batch_first",
    "dropout",
    "bidirectional",
    "proj_size",
)


def check_layer(rnn: object, name: str = "The layer") -> None:
    """Refuse anything whose result does not follow from its weights and options."""
    kind = type(rnn).__name__
    if not isinstance(rnn, _STOCK):
        raise TypeError(
            f"Expected an nn.LSTM, nn.GRU or nn.RNN, got {kind}.{_hint(rnn)}"
        )
    stock = next(cls for cls in _STOCK if isinstance(rnn, cls))
    if getattr(rnn.forward, "__func__", None) is not stock.forward:
        raise TypeError(
            f"{name} ({kind}) has its own forward, which conversion would lose. Move "
            f"that code to a module that holds a plain nn.{stock.__name__}."
        )
    if rnn._forward_hooks or rnn._forward_pre_hooks:
        raise ValueError(
            f"{name} has forward hooks, which conversion would lose. Remove them "
            "first; after pruning, torch.nn.utils.prune.remove does that."
        )
    dtype = next(rnn.parameters()).dtype
    if not dtype.is_floating_point:
        raise TypeError(f"{name} has {dtype} weights; only real floats convert.")
    if rnn.training and rnn.dropout and rnn.num_layers > 1:
        warnings.warn(
            f"{name} is in training mode with dropout={rnn.dropout}. The converted "
            "form has no dropout, so it matches the original only after eval().",
            stacklevel=3,
        )


def check_one_direction(rnn: nn.RNNBase) -> None:
    """Refuse a layer that cannot be fed one sample at a time."""
    if rnn.bidirectional:
        raise ValueError(
            "A bidirectional layer cannot run one step at a time: its reverse "
            "direction starts from the last sample, so every output needs the whole "
            "sequence. Use as_scan."
        )


def _hint(thing: object) -> str:
    if not isinstance(thing, nn.Module):
        return ""
    inside = [name for name, sub in thing.named_modules() if isinstance(sub, _STOCK)]
    if not inside:
        return ""
    return f" Pass its layer {inside[0]!r}, or give the whole model to as_scan."


class ConvertedLayer(nn.Module):
    """The options and copied weights of a layer that passed ``check_layer``."""

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        for option in _OPTIONS:
            setattr(self, option, getattr(rnn, option))
        if isinstance(rnn, nn.RNN):
            self.nonlinearity = rnn.nonlinearity
        directions = (False, True) if rnn.bidirectional else (False,)
        # In the order of the first axis of PyTorch's ``hx``.
        self.cells = nn.ModuleList(
            Cell(rnn, layer, reverse)
            for layer in range(rnn.num_layers)
            for reverse in directions
        )
        h_size = rnn.proj_size or rnn.hidden_size
        self._sizes = (h_size, rnn.hidden_size) if rnn.mode == "LSTM" else (h_size,)
        self.eval()

    def extra_repr(self) -> str:
        return f"{self.mode}, {self.input_size}, {self.hidden_size}"

    def _zeros(self, batch: int) -> State:
        like = self.cells[0].hh
        return tuple(like.new_zeros(batch, n) for _ in self.cells for n in self._sizes)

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
        if value.dim() != len(shape) or any(
            not isinstance(want, str) and want != got
            for want, got in zip(shape, value.shape, strict=True)
        ):
            raise ValueError(
                f"{name} must have shape ({', '.join(map(str, shape))}), "
                f"got {tuple(value.shape)}."
            )
        dtype = self.cells[0].hh.dtype
        if value.dtype != dtype:
            raise TypeError(f"{name} is {value.dtype}, but the weights are {dtype}.")

    def _parts(self, hx: Hidden) -> State:
        """Return ``hx`` as ``(h, c)`` for an LSTM and ``(h,)`` for the others."""
        if self.mode != "LSTM":
            if not isinstance(hx, Tensor):
                raise TypeError(f"hx must be a tensor, got {type(hx).__name__}.")
            return (hx,)
        if not (
            isinstance(hx, (tuple, list))
            and len(hx) == 2
            and all(isinstance(part, Tensor) for part in hx)
        ):
            raise TypeError("An LSTM's hx must be a pair of tensors, (h_0, c_0).")
        return tuple(hx)

    def _unstack(self, hx: Hidden, batch: int | None) -> State:
        """Turn ``hx`` into one matrix a cell and part; no ``batch`` is unbatched."""
        parts = self._parts(hx)
        leading = (len(self.cells),) if batch is None else (len(self.cells), batch)
        for index, part in enumerate(parts):
            name = ("h_0", "c_0")[index]
            self._check_tensor(name, part, (*leading, self._sizes[index]))
        return tuple(
            part[cell : cell + 1] if batch is None else part[cell]
            for cell in range(len(self.cells))
            for part in parts
        )
