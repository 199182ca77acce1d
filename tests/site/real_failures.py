"""Models that really fail, and all that a user's script prints for each of them.

Run as a script, it writes each case's whole terminal output into a folder.
"""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from executorch import exir
from executorch.runtime import Runtime
from torch import nn

aten = torch.ops.aten


class AfterLSTM(nn.Module):
    """An LSTM, whose export prints the `_flat_weights` warning, and then a function."""

    def __init__(self, function):
        super().__init__()
        self.lstm = nn.LSTM(1, 4)
        self.function = function

    def forward(self, x):
        return self.function(self.lstm(x)[0])


class KeepsState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 4)
        self.total = torch.zeros(1, 4)

    def forward(self, x):
        self.total = self.total + self.lstm(x)[0]
        return self.total * 2


class Spectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(8))

    def forward(self, audio):
        return torch.stft(audio, 8, window=self.window, return_complex=True).abs()


class Case(NamedTuple):
    model: Callable[[], nn.Module]
    args: tuple = (torch.ones(1, 1),)
    preserve_ops: tuple = ()
    dynamic_shapes: object = None

    @property
    def edge_config(self):
        return exir.EdgeCompileConfig(preserve_ops=list(self.preserve_ops))


def after_lstm(function, **settings):
    return Case(lambda: AfterLSTM(function), **settings)


AUDIO = (torch.ones(1, 32),)
ANY_LENGTH = ({1: torch.export.Dim("samples", min=16, max=64)},)
#: `inspect` can name the cause of each of these.
DIAGNOSED = {
    "unfold": after_lstm(lambda y: y.unfold(1, 2, 1)),
    "cumprod": after_lstm(lambda y: y.cumprod(1)),
    "sort": after_lstm(lambda y: y.sort().values),
    "branch": after_lstm(lambda y: y if y.sum() > 0 else -y),
    "kept-lstm": after_lstm(nn.Identity(), preserve_ops=(aten.lstm.input,)),
    "kept-norm": after_lstm(nn.LayerNorm(4), preserve_ops=(aten.layer_norm.default,)),
    "own-state": Case(KeepsState),
    "stft": Case(Spectrogram, AUDIO),
    "stft-any-length": Case(Spectrogram, AUDIO, dynamic_shapes=ANY_LENGTH),
}
OTHERS = {
    "no-failure": after_lstm(nn.Identity()),
    "extra-example": after_lstm(nn.Identity(), args=(torch.ones(1, 1), torch.ones(1))),
    "extra-in-a-call": after_lstm(lambda y: nn.Tanh().forward(y, y)),
    "unknown": after_lstm(lambda y: int("read 4 bytes at offset 0x10")),
}
CASES = DIAGNOSED | OTHERS


def users_script(case):
    model = case.model().eval()
    exported = torch.export.export(model, case.args, dynamic_shapes=case.dynamic_shapes)
    program = exir.to_edge(exported, compile_config=case.edge_config).to_executorch()
    Runtime.get().load_program(program.buffer).load_method("forward")


def record(case, path):
    """Run one case in a process of its own, so that it prints each warning anew."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    terminal = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.dup2(terminal, sys.stdout.fileno())
    os.dup2(terminal, sys.stderr.fileno())
    try:
        users_script(case)
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    torch.export.export(nn.Tanh(), (torch.ones(1),))  # Its imports, once for all cases.
    for name, case in CASES.items():
        record(case, Path(sys.argv[1], name))
