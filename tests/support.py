"""Small models and short ways to lower them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from executorch import exir
from hypothesis import strategies as st
from torch import nn

ROOT = Path(__file__).parents[1]


class Function(nn.Module):
    """A model from a function. Layers and buffers, if any, make it take `self`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.takes_self = function, bool(parts)
        for name, part in parts.items():
            if isinstance(part, torch.Tensor):
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(*[self] * self.takes_self, *args, **kwargs)


def outputs_of(rnn):
    return Function(lambda self, x: self.rnn(x)[0], rnn=rnn)


@st.composite
def layers(draw, bidirectional, most_layers=3):
    """Recurrent layers with every option that the converters take."""
    torch.manual_seed(draw(st.integers(0, 999)))
    hidden = draw(st.integers(1, 6))
    projection = draw(st.integers(min(1, hidden - 1), hidden - 1))
    kind, extra = draw(
        st.sampled_from(
            [
                (nn.LSTM, {}),
                (nn.LSTM, {"proj_size": projection}),
                (nn.GRU, {}),
                (nn.RNN, {"nonlinearity": "tanh"}),
                (nn.RNN, {"nonlinearity": "relu"}),
            ]
        )
    )
    return kind(
        draw(st.integers(1, 5)),
        hidden,
        num_layers=draw(st.integers(1, most_layers)),
        bias=draw(st.booleans()),
        batch_first=draw(st.booleans()),
        bidirectional=draw(bidirectional),
        dtype=draw(st.sampled_from([torch.float32, torch.float64])),
        **extra,
    )


def lower(model, *args, dynamic_shapes=None, config=None):
    exported = torch.export.export(model, args, dynamic_shapes=dynamic_shapes)
    return exir.to_edge(exported).to_executorch(config).buffer


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")
