"""Large weights as int16 or int8, and inputs that are rounded at run time."""

import functools

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_cells import Cells
from c_host import run_c, sources

from optrail._compiler.backend import translate
from optrail._pte.reader import load_pte
from optrail._target.host import HostProgram
from optrail._target.interface import interface_of

#: The largest error of a product, over the size of its output channel.
ERRORS = {"int16": 1e-3, "int8": 5e-2}
formats = pytest.mark.parametrize("weights", list(ERRORS))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@functools.cache
def assembled():
    """Layers, each output with its axis of channels, and the weights that shrink."""
    torch.manual_seed(0)
    calls, weights, outputs = Assembler(constants=0), [], []

    def weight(*shape, axis):
        # Channels of very different sizes, one of them all zeros.
        sizes = torch.logspace(-4, 0, shape[axis]) * (torch.arange(shape[axis]) != 3)
        weights.append((torch.randn(shape).movedim(axis, -1) * sizes).movedim(-1, axis))
        return calls.constant(weights[-1].contiguous())

    def layer(axis, name, *arguments):
        outputs.append((calls.call(name, *arguments), axis))
        return outputs[-1][0]

    x, sound = torch.randn(9, 41), torch.randn(2, 12, 19)
    bias = calls.constant(torch.randn(38) * torch.logspace(-4, 0, 38))
    stock = calls.call("permute_copy.out", weight(38, 41, axis=0), [1, 0])
    layer(1, "addmm.out", layer(1, "addmm.out", bias, x, stock), x, stock)
    layer(1, "mm.out", x, weight(41, 32, axis=1))
    layer(0, "mm.out", weight(90, 12, axis=0), torch.randn(12, 9))
    layer(2, "bmm.out", torch.randn(2, 9, 41), weight(2, 41, 17, axis=2))
    common = [2], [1], [1]
    w = weight(38, 6, 5, axis=0)
    layer(1, "convolution.out", sound, w, bias, *common, False, [0], 2)
    w = weight(12, 38, 3, axis=1)
    layer(1, "convolution.out", sound, w, None, *common, True, [0], 1)
    layer(0, "embedding.out", weight(64, 16, axis=0), torch.tensor([63, 3, 20]))
    layer(1, "mm.out", x, calls.constant(torch.randn(41, 3)))  # Too small.
    return calls, calls.pte([y for y, _ in outputs]), outputs, weights


def assert_close(actual, expected, axis, weights):
    errors, sizes = (
        t.movedim(axis, 0).flatten(1).abs().amax(1)
        for t in (torch.tensor(actual) - expected, expected)
    )
    assert (errors <= ERRORS[weights] * sizes).all()


@formats
def test_large_weights_shrink(weights):
    _, pte, _, shrunk = assembled()
    plain, small = (translate(load_pte(pte), weights=w) for w in ("float32", weights))
    assert not plain.rounded

    def stored_bytes(translation, symbol):
        return sum(b.nbytes for b in translation.program.buffers if b.symbol == symbol)

    for symbol, weight in zip(sorted(small.rounded), shrunk, strict=True):
        least = np.dtype(weights).itemsize * weight.numel()
        # The last block of a tile's weights may overlap the one before it.
        assert 4 <= stored_bytes(plain, symbol) / weight.numel() < 4.25
        assert least < stored_bytes(small, symbol) < least + 0.9 * weight.numel()


@pytest.mark.slow
@formats
def test_each_channel_keeps_its_precision(weights, tmp_path):
    calls, pte, outputs, _ = assembled()
    (actual,) = run_c(tmp_path, pte, [calls.inputs], weights=weights)
    for got, (expected, axis) in zip(actual, outputs, strict=True):
        assert_close(got, expected, axis, weights)


@pytest.mark.slow
@formats
def test_inputs_of_any_size_keep_their_digits_and_no_sum_overflows(weights, tmp_path):
    calls, units = Assembler(constants=0), torch.logspace(-5, 5, 48)
    both = calls.constant(torch.randn(48, 48))
    signs = torch.randn(3000, 1).sign()
    outputs = [
        calls.call("mm.out", size * torch.randn(9, 48), w)
        for size in (0, 1e-12, 1e15)
        for w in (both, calls.call("t_copy.out", both))
    ]
    weight = calls.constant(torch.randn(48, 24) / units[:, None])
    outputs.append(calls.call("mm.out", torch.randn(9, 48) * units, weight))
    # The largest sums: the input lies along the weights.
    for along in (signs, torch.eye(3000, 1), torch.ones(3000, 1)):
        weight = calls.constant(along.repeat(1, 8) * torch.tensor([1, -1, -3, 3] * 2))
        outputs.append(calls.call("mm.out", along.T.contiguous(), weight))
    broken = torch.randn(4, 48)
    broken[range(3), [0, 21, 47]] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    pte = calls.pte([*outputs, calls.call("mm.out", broken, both)])
    assert len(translate(load_pte(pte), weights=weights).rounded) == 5
    ((*actual, spoilt),) = run_c(tmp_path, pte, [calls.inputs], weights=weights)
    for got, expected in zip(actual, outputs, strict=True):
        assert_close(got, expected, 1, weights)
    assert np.isnan(spoilt[0]).all() and np.isfinite(spoilt[1:]).all()
    # An infinity counts as a huge number.
    for row, weights_of_it in ((1, both[21]), (2, -both[47])):
        is_large = weights_of_it.abs() > 0.1
        assert (spoilt[row] / weights_of_it.numpy() > 1e15)[is_large].all()


@pytest.mark.slow
@formats
def test_cells_take_any_state_and_pass_on_nan(weights, tmp_path):
    calls = Assembler(constants=0)
    cells, x = Cells(calls), torch.randn(3, 7)
    h, c = (torch.randn(3, 33) * torch.tensor([[0.5], [4], [1]]) for _ in "hc")
    x[2, 3] = torch.nan
    outputs = [*cells.lstm(x, h, c), cells.gru(x, h)]
    outputs += cells.rnn(x, h), cells.rnn(x, h, "relu")
    pte = calls.pte(outputs)
    assert len(translate(load_pte(pte), weights=weights).rounded) == 8
    (actual,) = run_c(tmp_path, pte, [calls.inputs], weights=weights)
    for got, expected in zip(actual, outputs, strict=True):
        assert_close(got[:2], expected[:2], 0, weights)
        assert np.isnan(got[2]).all()


@pytest.mark.slow
def test_a_large_lstm_stays_close_to_float_for_a_thousand_steps():
    lstm, x = torch.nn.LSTMCell(16, 64).requires_grad_(False), torch.randn(1000, 1, 16)
    calls, state, expected = (
        Assembler(constants=0),
        [torch.zeros(1, 64) for _ in "hc"],
        [],
    )
    cells, pairs = Cells(calls), ((x[0].clone(), "ih"), (state[0], "hh"))
    products = (
        cells.addmm(
            calls.constant(getattr(lstm, f"bias_{part}")),
            vector,
            calls.constant(getattr(lstm, f"weight_{part}").T.contiguous()),
        )
        for vector, part in pairs
    )
    gates = cells.add(*products)
    pte = calls.pte(cells.lstm_gates(gates, state[1]))
    for sample in x:
        expected.append(state := lstm(sample, state))
    for weights, most in (("float32", 2e-6), ("int16", 5e-4), ("int8", 1e-2)):
        files = sources(pte, weights=weights)
        # The step feeds its state back to itself.
        files["model.c"] = (
            files["model.c"].replace("int model_run(", "int step(") + _FEED
        )
        program = HostProgram(files, interface_of(load_pte(pte)))
        unused = np.zeros((1000, 1, 64), np.float32)
        actual = program.run([x.numpy(), unused, unused], [False] * 1000)
        for got, wanted in zip(actual, zip(*expected, strict=True), strict=True):
            assert np.abs(got - torch.stack(wanted).numpy()).max() < most


_FEED = """
int model_run(const float *x, const float *h0, const float *c0, float *h, float *c) {
    static float state[2][64];
    step(x, state[0], state[1], state[0], state[1]);
    for (int i = 0; i < 64; i++) h[i] = state[0][i], c[i] = state[1][i];
    return h0 == c0;
}
"""


def test_only_the_chosen_weights_shrink():
    pte = load_pte(assembled()[1])
    chosen = translate(pte, weights="int8").rounded_layers[1:3]
    assert translate(pte, weights="int8", only=chosen).rounded_layers == chosen
    assert translate(pte, weights="int8", only=[]).files == translate(pte).files


def test_a_weight_stays_float_if_integers_cannot_stand_for_it():
    calls, x = Assembler(constants=0), torch.randn(1, 32)
    infinite = calls.constant(torch.randn(32, 32).log())
    also_added = calls.constant(torch.randn(32, 32))
    outputs = [calls.call("mm.out", x, w) for w in (infinite, also_added)]
    outputs.append(calls.call("add.out", x, also_added))
    narrow = calls.constant(torch.randn(1024, 2))
    outputs.append(calls.call("mm.out", torch.randn(1, 1024), narrow))
    pte = load_pte(calls.pte(outputs))
    assert translate(pte, weights="int8").files == translate(pte).files
    assert translate(pte).weight_bytes == 4 * 4 * 1024


@pytest.mark.slow
def test_weights_that_look_alike_are_each_rounded_as_they_are_used(tmp_path):
    calls, x = Assembler(constants=0), torch.randn(9, 32)
    half = torch.randn(32, 32)
    symmetric, twice = calls.constant(half + half.T), calls.constant(2 * half)
    weights = calls.call("t_copy.out", symmetric), calls.constant(half), twice
    outputs = [calls.call("mm.out", x, w) for w in weights]
    pte = calls.pte(outputs)
    rounded = translate(load_pte(pte), weights="int8").rounded
    assert {symbol.number for symbol in rounded} == {0, 1, 3}
    for pair in zip(*run_c(tmp_path, pte, [[x]], weights="int8"), outputs, strict=True):
        assert_close(*pair, 1, "int8")
