"""Cells are found by their equations, and the fused kernels compute the same."""

import re
from collections import Counter

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_cells import Cells
from c_host import assert_same, run_c
from support import Function, lower
from torch import nn
from torch._higher_order_ops.scan import scan

from optrail._compiler.backend import translate
from optrail._pte.reader import load_pte


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fused(pte):
    shown = translate(load_pte(pte), explain=True).explanation["fuse-cells"]
    return Counter(re.findall(r"= (\w+)_cell\(", shown))


def check(folder, calls, outputs):
    pte = calls.pte(outputs)
    assert_same(*run_c(folder, pte, [calls.inputs]), outputs)
    return pte


@pytest.mark.slow
def test_cells_of_any_size_batch_and_order_of_gates(tmp_path):
    calls, outputs = Assembler(constants=0), []
    for batch, inputs, units, bias in ((1, 1, 3, 1), (2, 7, 13, 0), (3, 4, 1, 1)):
        cells = Cells(calls, bias, size=3)
        x, h, c = (torch.randn(batch, n) for n in (inputs, units, units))
        outputs += cells.lstm(x, h, c) + cells.lstm(x, h, c, order="gofi")
        outputs += cells.lstm_gates(cells.linear(cells.cat([x, h], 1), 4 * units), c)
        outputs += cells.gru(x, h), cells.gru(x, h, textbook=True)
        outputs += cells.rnn(x, h), cells.rnn(x, h, "relu")
        outputs.append(cells.rnn(x, h, "sigmoid"))  # Fused only for a batch of one.
    pte = check(tmp_path, calls, outputs)
    assert fused(pte) == {"lstm": 9, "gru": 6, "rnn": 3, "relu": 3, "sigmoid": 1}


@pytest.mark.slow
def test_what_only_resembles_a_cell_is_left_alone(tmp_path):
    calls = Assembler(constants=0)
    cells, (x, h, c) = Cells(calls), torch.randn(3, 1, 5)
    gates = cells.add(cells.linear(x, 20), cells.linear(h, 20))
    outputs = [*cells.lstm_gates(gates, c), gates]  # Its weights would be stored twice.
    outputs += cells.lstm_gates(cells.sin(cells.linear(x, 20)), c)
    outputs += cells.lstm_gates(cells.add(cells.linear(x, 20), torch.randn(20)), c)
    outputs += cells.lstm_gates(cells.mm(x, torch.randn(5, 20)), c)
    outputs += cells.lstm_gates(cells.linear(x, 20), torch.randn(1, 1))
    # A GRU but for the gate that weighs n, which is another one.
    r, z, other = (cells.sigmoid(cells.linear(h, 5)) for _ in range(3))
    n = cells.tanh(cells.add(cells.linear(x, 5), cells.mul(r, cells.linear(h, 5))))
    rest = calls.call("rsub.Scalar_out", other, 1)
    outputs.append(cells.add(cells.mul(rest, n), cells.mul(z, h)))
    assert not fused(check(tmp_path, calls, outputs))


@pytest.mark.slow
def test_gates_keep_their_digits_however_small_and_take_infinities(tmp_path):
    calls, units, outputs = Assembler(constants=0), 160, []
    x, h = torch.randn(1, 3), torch.randn(1, units)
    sweep, tiny = torch.linspace(-40, 40, units), torch.logspace(-12, 1.5, units)
    huge = torch.tensor([1e10, -1e10, 1e30, -1e30, torch.inf, -torch.inf, torch.nan, 0])
    huge, one = huge.repeat(units // 8), torch.ones(units)
    cells = Cells(calls, size=0)  # The gates are their biases.
    for i, f, g, o, c in (
        (sweep, one, one, one, 0 * one),
        (one, sweep, 0 * one, one, one),
        (one, one, one, sweep, one),
        (one, one, -tiny, one, 0 * one),
        (one, one, 0 * one, one, tiny),
        *([huge if n == k else one for n in range(5)] for k in range(5)),
    ):
        outputs += cells.lstm(x, h, c[None].clone(), bias=torch.cat([i, f, g, o]))
    cells = Cells(calls, bias=False)
    for size in (1e-7, 50.0, torch.inf):
        first = torch.tensor([[size, 0, 0]])
        outputs += cells.gru(first, 0 * h), cells.rnn(first, 0 * h)
    pte = calls.pte(outputs)
    assert fused(pte) == {"lstm": 10, "gru": 3, "rnn": 3}
    for actual, expected in zip(
        *run_c(tmp_path, pte, [calls.inputs]), outputs, strict=True
    ):
        # A GRU's 1 - z cancels in PyTorch too, so its largest output sets the scale.
        floor = 1e-6 * float(expected.abs().max())
        is_lstm = any(expected is each for each in outputs[:20])
        np.testing.assert_allclose(actual, expected, 1e-5, 0 if is_lstm else floor)


class Stock(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 6, bidirectional=True, proj_size=2, batch_first=True)
        self.gru = nn.GRU(4, 5, bias=False, batch_first=True)
        self.rnn = nn.RNN(5, 7, nonlinearity="relu", batch_first=True)
        self.cells = nn.ModuleList(
            [nn.LSTMCell(7, 3), nn.GRUCell(3, 3), nn.RNNCell(3, 3)]
        )

    def forward(self, x):
        y = self.rnn(self.gru(self.lstm(x)[0])[0])[0][:, -1]
        h, c = self.cells[0](y)
        return self.cells[2](self.cells[1](h, c), c)


@pytest.mark.slow
def test_stock_exports_are_fused_and_store_each_weight_once(tmp_path):
    model, x = Stock().eval(), torch.randn(2, 2, 3)
    pte = lower(model, x)
    assert fused(pte) == {"lstm": 5, "gru": 3, "relu": 2, "rnn": 1}
    stored = sum(4 * each.numel() for each in model.parameters())
    assert 0.8 * stored < translate(load_pte(pte)).weight_bytes <= stored
    assert_same(*run_c(tmp_path, pte, [[x]]), [model(x)])


@pytest.mark.slow
def test_a_loop_takes_back_its_product_and_keeps_the_old_state_in_sight(tmp_path):
    first, second = (nn.Linear(n, 4).requires_grad_(False) for n in (3, 4))

    def body(h, projected):
        new = torch.tanh(projected + second(h))
        return new, new - h

    def forward(x, h):
        return scan(body, h, first(x).clone())

    model = Function(forward)
    model.layers, inputs = nn.ModuleList([first, second]), [torch.randn(5, 1, 3)]
    inputs.append(torch.randn(1, 4))
    pte = lower(model, *inputs)
    assert fused(pte) == {"rnn": 1}
    assert_same(*run_c(tmp_path, pte, [inputs]), model(*inputs))
