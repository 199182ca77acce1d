"""The guide's models, in plain PyTorch so that they need no Lightning."""

import math
from typing import Literal

import numpy as np
import torch
from torch import nn

__all__ = ["basic_motions", "build", "small_gpt2", "trained_classifier", "trained_lstm"]

_WORDS, _CONTEXT, _WIDTH, _HEADS = 50, 8, 16, 2


class SimpleLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size=1, hidden_size=3, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


def trained_lstm() -> nn.Module:
    """The LSTM of "The whole script", with the same trained weights, in eval mode."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        inputs, targets = torch.randn(10, 5, 1), torch.randn(10, 3)
        model = SimpleLSTM()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(5):
            for x, y in zip(inputs.split(3), targets.split(3), strict=True):
                nn.functional.mse_loss(model(x)[:, -1], y).backward()
                optimizer.step()
                optimizer.zero_grad()
    return model.eval()


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """Return :func:`trained_lstm` and its example input, which has five time steps."""
    x = torch.randn(1, 5, 1, generator=torch.Generator().manual_seed(0))
    return trained_lstm(), (x,)


def basic_motions(split: Literal["train", "test"]) -> tuple[torch.Tensor, torch.Tensor]:
    """40 smart-watch recordings, each 100 time steps of 6 channels, and their labels.

    They are BasicMotions, by Jack Clements of the University of East Anglia, and come
    with the ``sktime`` package. Labels 0 to 3 are badminton, running, standing and
    walking.
    """
    from sktime.datasets import load_basic_motions

    recordings, names = load_basic_motions(split, return_type="numpy3D")
    _, labels = np.unique(names, return_inverse=True)
    return torch.tensor(recordings).float().mT.contiguous(), torch.tensor(labels)


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(6, 16, kernel_size=6, stride=2)
        self.norm = nn.BatchNorm1d(16)
        self.gru = nn.GRU(16, 48, batch_first=True)
        self.head = nn.Linear(48, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.norm(self.conv(x.transpose(1, 2))).relu()
        out, _ = self.gru(features.transpose(1, 2))
        return self.head(out[:, -1])


def trained_classifier() -> nn.Module:
    """The model of "Your own model", trained on :func:`basic_motions`, in eval mode."""
    x, labels = basic_motions("train")
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        model = Classifier()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(60):
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.eval()


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.qkv, self.mix = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.up = nn.Linear(_WIDTH, 4 * _WIDTH)
        self.down = nn.Linear(4 * _WIDTH, _WIDTH)
        self.register_buffer("past", torch.ones(_CONTEXT, _CONTEXT).tril().bool())

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        batch, length, _ = x.shape
        # Attention: each position takes a weighted mean of itself and earlier ones.
        q, k, v = (
            part.view(batch, length, _HEADS, -1).permute(0, 2, 1, 3)
            for part in self.qkv(self.norm1(x)).split(_WIDTH, dim=2)
        )
        scores = q @ k.transpose(-1, -2) / math.sqrt(_WIDTH // _HEADS)
        scores = torch.where(self.past[:length, :length], scores, torch.full((), -1e9))
        if mask is not None:  # 1 for a word, 0 for padding.
            scores = scores + (1.0 - mask.view(batch, 1, 1, length)) * -1e9
        mean = (scores.softmax(-1) @ v).permute(0, 2, 1, 3).reshape(x.shape)
        x = x + self.mix(mean)
        # Two linear layers around GPT-2's activation, GELU, in its tanh form.
        u = self.up(self.norm2(x))
        gate = torch.tanh(math.sqrt(2 / math.pi) * (u + 0.044715 * u**3))
        return x + self.down(0.5 * u * (1 + gate))


class _GPT2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORDS, _WIDTH)
        self.positions = nn.Embedding(_CONTEXT, _WIDTH)
        self.blocks = nn.ModuleList([_Block(), _Block()])
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        places = torch.arange(tokens.shape[1]).unsqueeze(0)
        x = self.words(tokens) + self.positions(places)
        for block in self.blocks:
            x = block(x, mask)
        return nn.functional.linear(self.norm(x), self.words.weight)


def small_gpt2() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """GPT-2 with two narrow blocks and random weights, and a sequence of six words.

    It takes up to eight words, and optionally a mask that is 0 for padding.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return _GPT2().eval(), (torch.randint(_WORDS, (1, 6)),)
