"""Architectures that are common on microcontrollers, with random weights.

Each function is a target: ``optrail fit benchmarks/architectures.py:activity -o out``.
"""

import itertools

import torch
from torch import nn
from torch.nn import functional


class Activity(nn.Module):
    """Stacked LSTM layers with a given state, and a head on the last output."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(9, 32, num_layers=2, batch_first=True, dropout=0.2)
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(32, 6))

    def forward(self, motion):
        start = tuple(motion.new_zeros(2, len(motion), 32) for _ in "hc")
        return self.head(self.encoder(motion, start)[0][:, -1])


class Attention(nn.Module):
    """A bidirectional LSTM, and a weighted sum of its outputs."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(6, 32, bidirectional=True, batch_first=True)
        self.score = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 1))
        self.head = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 5))

    def forward(self, motion):
        steps = self.encoder(motion)[0]
        return self.head((self.score(steps).softmax(1) * steps).sum(1))


class Keywords(nn.Module):
    """Two convolution blocks over a spectrogram, and a GRU."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential()
        for before, after, pool in ((1, 16, 2), (16, 32, (1, 2))):
            convolution = nn.Conv2d(before, after, 3, padding="same")
            self.blocks.extend(
                [convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(pool)]
            )
        self.encoder = nn.GRU(64, 64, batch_first=True)
        self.head = nn.Linear(64, 12)

    def forward(self, spectrogram):
        frames = self.blocks(spectrogram).transpose(1, 2).flatten(2)
        return self.head(self.encoder(frames)[1][-1]).softmax(-1)


class Voice(nn.Module):
    """The layer sizes of Silero VAD: a learned transform, convolutions and a cell."""

    def __init__(self):
        super().__init__()
        self.transform = nn.Conv1d(1, 2 * 129, 256, stride=128, bias=False)
        self.encoder = nn.Sequential()
        widths = itertools.pairwise((129, 128, 64, 64, 128))
        for sizes, stride in zip(widths, (1, 2, 2, 1), strict=True):
            self.encoder.extend([nn.Conv1d(*sizes, 3, stride, padding=1), nn.ReLU()])
        self.cell = nn.LSTMCell(128, 128)
        self.head = nn.Sequential(nn.ReLU(), nn.Conv1d(128, 1, 1), nn.Sigmoid())

    def forward(self, audio, h, c):
        padded = functional.pad(audio[:, None], (0, 64), mode="reflect")
        real, imaginary = self.transform(padded).chunk(2, 1)
        features = self.encoder((real**2 + imaginary**2).sqrt())
        h, c = self.cell(features[..., 0], (h, c))
        return self.head(h[..., None]).mean(2), h, c


class Amplifier(nn.Module):
    """A guitar amplifier with a skip connection, whose state is an attribute."""

    hidden = None

    def __init__(self):
        super().__init__()
        self.lstm, self.mix = nn.LSTM(1, 12), nn.Linear(12, 1)

    def forward(self, audio):
        colour, self.hidden = self.lstm(audio, self.hidden)
        return audio + self.mix(colour)


class CellAmplifier(nn.Module):
    """The same as a Python loop over a cell, with its state passed in and out."""

    def __init__(self):
        super().__init__()
        self.cell, self.mix = nn.LSTMCell(1, 12), nn.Linear(12, 1)

    def forward(self, audio, h, c):
        played = []
        for sample in audio:
            h, c = self.cell(sample, (h, c))
            played.append(sample + self.mix(h))
        return torch.stack(played), h, c


class Spotter(nn.Module):
    """The layer sizes of MLPerf Tiny's keyword spotter: separable convolutions."""

    def __init__(self, channels=64, words=12):
        super().__init__()
        convolutions = [nn.Conv2d(1, channels, (10, 4), stride=2, padding=(5, 1))]
        for _ in range(4):
            depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
            convolutions += [depthwise, nn.Conv2d(channels, channels, 1)]
        self.features = nn.Sequential()
        for convolution in convolutions:
            self.features.extend([convolution, nn.BatchNorm2d(channels), nn.ReLU()])
        self.head = nn.Linear(channels, words)

    def forward(self, spectrogram):
        features = self.features(spectrogram)
        return self.head(functional.avg_pool2d(features, features.shape[2:]).flatten(1))


class AnomalyDetector(nn.Module):
    """The layer sizes of MLPerf Tiny's anomaly detector: a dense autoencoder."""

    def __init__(self):
        super().__init__()
        widths = (640, 128, 128, 128, 128, 8, 128, 128, 128, 128)
        self.layers = nn.Sequential()
        for before, after in itertools.pairwise(widths):
            dense = nn.Linear(before, after)
            self.layers.extend([dense, nn.BatchNorm1d(after), nn.ReLU()])
        self.layers.append(nn.Linear(widths[-1], widths[0]))

    def forward(self, spectra):
        return self.layers(spectra)


def _built(architecture, shape, state=0):
    torch.manual_seed(0)
    given = [torch.zeros(1, state) for _ in "hc" if state]
    return architecture().eval(), (0.3 * torch.randn(shape), *given)


def activity(steps=128):
    return _built(Activity, (1, steps, 9))


def _one_layer(steps, hidden):
    torch.manual_seed(0)
    return nn.LSTM(16, hidden).eval(), (torch.randn(steps, 1, 16),)


def usual():
    return _one_layer(100, 64)


def long():
    return _one_layer(10_000, 64)


def wide():
    return _one_layer(100, 640)


def attention():
    return _built(Attention, (1, 100, 6))


def keywords():
    return _built(Keywords, (1, 1, 49, 10))


def spotter():
    return _built(Spotter, (1, 1, 49, 10))


def anomaly_detector():
    return _built(AnomalyDetector, (1, 640))


def voice():
    return _built(Voice, (1, 576), state=128)


def amplifier():
    return _built(Amplifier, (8, 1, 1))


def cell_amplifier():
    return _built(CellAmplifier, (32, 1, 1), state=12)
