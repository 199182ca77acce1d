"""Raw sensor readings through `fit`: offsets, scales, outliers and long streams."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Function, lower
from toolchain import OnHost
from torch import nn

import optrail
from optrail._compiler.backend import translate
from optrail._fit import pipeline, plain_c

pytestmark = pytest.mark.slow

FORMATS = ["float32", "int16", "int8"]
#: What each format should reach on ordinary weights, as a share of the variation.
ERRORS = {"float32": 0.005, "int16": 0.01, "int8": 0.05}
#: An offset in standard deviations, and a standard deviation.
UNITS = st.tuples(st.sampled_from([30, 1000, -30_000]), st.sampled_from([1e-4, 3, 1e3]))


@pytest.fixture(autouse=True, scope="module")
def _without_explanations():
    """Advice and blame each build the firmware again, and have tests of their own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "advice_on", lambda *_: ())
        patch.setattr(pipeline, "errors_by_layer", lambda *_: {})
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The written C, built apart from `fit`, once its self-test has passed."""

    def build(fit):
        assert fit.runtime == "c", fit.runtimes["c"].refusal
        folder = tmp_path_factory.mktemp("readings") / "firmware"
        fit.write(folder)
        firmware = OnHost(folder)
        assert firmware.call("selftest") == 0
        return firmware

    return build


def worst_error(actual, expected):
    """Of the channels along the last axis, against each one's standard deviation."""
    expected = expected.detach().double().flatten(0, -2).numpy()
    errors = actual.reshape(expected.shape) - expected
    return (np.sqrt(np.mean(errors**2, 0)) / expected.std(0)).max()


def with_c_that_adds(monkeypatch, statement, weights):
    """The C for these weights runs the statement last."""

    def mistranslate(*arguments, **options):
        c = translate(*arguments, **options)
        if bool(c.rounded) != (weights != "float32"):
            return c
        text = f"{statement} return 0;".join(c.files["model.c"].rsplit("return 0;", 1))
        c.files["model.c"] = text
        return c

    monkeypatch.setattr(plain_c, "translate", mistranslate)


@pytest.mark.parametrize("weights", FORMATS)
@settings(max_examples=3)
@given(
    given=UNITS, wanted=UNITS, glitch=st.sampled_from([1e4, 0]), seed=st.integers(0, 99)
)
def test_readings_in_any_units_pass_and_are_right(
    weights, given, wanted, glitch, seed, built
):
    """Half of the inputs and of the outputs are in those units, and half near ±1."""
    torch.manual_seed(seed)

    def units(offset, spread, count):
        spreads = torch.tensor([spread, 1.0]).repeat(count // 2)
        return torch.tensor([offset, 0.0]).repeat(count // 2) * spreads, spreads

    (x_mean, x_spread), (y_mean, y_spread) = units(*given, 32), units(*wanted, 4)
    model = Function(
        lambda self, x: y_mean + y_spread * self.net((x - x_mean) / x_spread),
        net=nn.Sequential(nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 4)),
    )
    with torch.no_grad():
        model.net[2].weight *= 4
    data, fresh = x_mean + x_spread * torch.randn(2, 30, 1, 10, 32)
    data[4, 0, 3, 1] += glitch
    fit = optrail.fit(model, (data[0],), weights=weights, data=data)
    assert not fit.exceeds and fit.errors[0].relative_error < ERRORS[weights]
    assert weights in {layer.weights for layer in fit.layers}
    actual = built(fit).outputs(fresh, (1, 10, 4))
    assert worst_error(actual, model(fresh)) < ERRORS[weights]


@pytest.mark.parametrize("weights", FORMATS)
@settings(max_examples=3)
@given(units=UNITS, glitch=st.sampled_from([1e4, 0]), channel=st.integers(0, 31))
def test_an_error_of_a_third_of_one_channels_variation_never_passes(
    weights, units, glitch, channel
):
    """All other channels are larger, and only the data shows the error."""
    torch.manual_seed(0)
    (offset, spread), layer = units, nn.Linear(32, 32, bias=False)
    with torch.no_grad():
        nn.init.orthogonal_(layer.weight, gain=spread)
        layer.weight[torch.arange(32) != channel] *= 1000
    # The clamp keeps the offset from looking like a bias, which would stay float.
    model = Function(
        lambda self, x: self.layer(x).clamp(-1e30) + offset * spread, layer=layer
    )
    data = torch.randn(200, 32)
    data[9, 5] += glitch
    data[10:, 0] = 0.125
    with pytest.MonkeyPatch.context() as patch:
        mistake = f"if (x[0] == 0.125f) y[{channel}] += {spread / 3:e}f;"
        with_c_that_adds(patch, mistake, weights)
        fit = optrail.fit(model, (data[:1],), weights=weights, data=data)
    if weights == "float32":
        assert "on your data" in fit.runtimes["c"].refusal
    else:
        assert fit.exceeds == ("tolerance",)
        assert f"On your data, `y[:, {channel}]` is off by 0.3" in fit._excess


@pytest.mark.parametrize("weights", FORMATS)
@settings(max_examples=2)
@given(
    cell=st.sampled_from([nn.LSTM, nn.GRU]),
    units=UNITS,
    slowest=st.sampled_from([11.5, 4]),
    seed=st.integers(0, 99),
)
def test_a_stream_that_passes_is_right_for_long(
    weights, cell, units, slowest, seed, built
):
    torch.manual_seed(seed)
    (offset, spread), rnn = units, cell(2, 24, batch_first=True)
    with torch.no_grad():  # In both cells, the second gate keeps the state.
        rnn.bias_hh_l0[24:48] = torch.linspace(0, slowest, 24)
        if cell is nn.LSTM:
            rnn.bias_hh_l0[:24] = -rnn.bias_hh_l0[24:48]
    model = Function(
        lambda self, x: self.head(self.rnn((x - offset * spread) / spread)[0]),
        rnn=rnn,
        head=nn.Linear(24, 2),
    )
    signal = spread * (offset + torch.randn(1, 30_000, 2))
    fit = optrail.fit(model, (signal[:, :50],), stream=True, weights=weights)
    assert not fit.exceeds or weights == "int8", fit._excess
    assert weights in {layer.weights for layer in fit.layers}
    error = worst_error(built(fit).outputs(signal[0], (2,)), model(signal))
    assert error > 0.05 if fit.exceeds else error < 3 * ERRORS[weights]


def test_short_data_does_not_hide_a_drift():
    def forward(self, x):
        h, ys = torch.zeros(1, 32), []
        for step in x.unbind(1):
            h = self.recur(h) + self.drive(step)
            ys.append(2 * h[:, :1])
        return torch.stack(ys, 1)

    recur = nn.Linear(32, 32, bias=False)
    nn.init.orthogonal_(recur.weight, gain=0.9995)
    model = Function(forward, recur=recur, drive=nn.Linear(3, 32, bias=False))
    x = torch.randn(40, 10, 3)
    fit = optrail.fit(model, (x[:1],), stream=True, weights="int8", data=x)
    assert fit.errors[0].relative_error < 0.1
    assert fit.exceeds == ("tolerance",) and "long stream" in fit._excess


@pytest.mark.parametrize(
    ("mistake", "trial"),
    [
        ("if (x[0] == 0) y[1] = 1 / x[0];", "On zeros, `y` is NaN or infinite"),
        ("if (x[0] > 50 && x[0] < 1e3f) y[1] = 1e6f;", "On a hundred times"),
        ("if (x[0] > 1e3f) y[1] = 1e9f;", "On inputs with a large offset"),
    ],
)
def test_rounded_weights_get_the_extreme_trials(mistake, trial, monkeypatch):
    with_c_that_adds(monkeypatch, mistake, "int16")
    x = torch.randn(20, 32)
    x[0, 0] = 1
    fit = optrail.fit(nn.Linear(32, 32), (x[:1],), weights="int16", data=x)
    assert fit.exceeds == ("tolerance",) and fit._excess.startswith(trial)


def test_a_smoother_makes_no_decisions_until_it_ends_in_a_softmax():
    t, layer = torch.arange(48.0), nn.Linear(48, 48, bias=False)
    layer.weight.data = (-((t[:, None] - t) ** 2) / 150).softmax(-1)
    waves = torch.sin(0.1 * t + 6 * torch.rand(400, 1))
    options = {"weights": "int8", "data": {"input": waves, "targets": waves}}
    fit = optrail.fit(layer, (waves[:1],), **options)
    assert not fit.exceeds and fit.data.agreement is None
    rmse = F.mse_loss(layer(waves), waves).sqrt().item()
    assert fit.data.reference_rmse == pytest.approx(rmse, rel=1e-4)
    assert fit.data.rmse == pytest.approx(rmse, rel=0.02)
    assert fit.data.rmse != fit.data.reference_rmse
    fit = optrail.fit(nn.Sequential(layer, nn.Softmax(1)), (waves[:1],), **options)
    assert fit.data.agreement < 0.99 and "decisions of `y` change" in fit._excess


def test_an_example_that_is_only_a_placeholder_fails_no_good_model():
    words = nn.Sequential(nn.Embedding(100, 32), nn.Linear(32, 64))
    fit = optrail.fit(words, (torch.zeros(1, 1, dtype=torch.long),), weights="int8")
    assert not fit.exceeds and fit.errors[0].relative_error > 1e-3
    assert not optrail.fit(
        nn.GRU(16, 32), (torch.ones(10, 16),), weights="int8"
    ).exceeds


def test_a_final_result_is_tried_on_a_long_stream_whatever_the_hop():
    model = Function(
        lambda self, x: self.rnn(self.conv(x).mT)[0][:, -1] / x.shape[2],
        conv=nn.Conv1d(2, 3, 7, stride=7),
        rnn=nn.GRU(3, 4, batch_first=True),
    )
    with pytest.raises(optrail.InputError, match="on a long stream"):
        optrail.fit(model, (torch.randn(1, 2, 29),), stream=True)


def test_long_recordings_are_scored_along_time_whatever_the_hop():
    def forward(self, x):
        features = self.conv(x)
        return features, self.head(features)

    model = Function(forward, conv=nn.Conv1d(2, 6, 4, 2, 1), head=nn.Conv1d(6, 3, 1))
    x = torch.randn(4, 2, 41)
    features, scores = (y.detach() for y in model(x))
    labels = scores.argmax(1)
    labels[0] = (labels[0] + 1) % 3
    data = {"x0": x, "labels": labels, "targets": features + 2}
    fit = optrail.fit(model, (x[:1, :, :12],), stream=True, data=data)
    two = pytest.approx(2)
    assert fit.data == optrail.DataCheck(4, 1.0, 0.75, 0.75, two, two)
    assert (
        fit.hop == 2 and "only the first 40 of each recording's 41" in fit.warnings[0]
    )


def test_sums_that_lose_the_signal_under_an_offset_are_refused(monkeypatch):
    naive = "float s = 0; for (int i = 0; i < 4000; i++) s += x[i]; y[0] = s / 4000;"
    with_c_that_adds(monkeypatch, naive, "float32")
    model, x = Function(lambda x: x.mean(1)), torch.randn(1, 4000)
    for tolerance in (None, 0.01):
        with pytest.raises(optrail.InputError, match="C: .* large offset, y is off by"):
            optrail.fit(model, (x,), runtime="c", tolerance=tolerance)


def test_firmware_may_be_more_accurate_than_pytorchs_pools(built):
    x = 101325 + 3 * torch.randn(5, 1, 1, 4000)
    fit = optrail.fit(nn.AvgPool1d(4000), (x[0],))
    exact = x.double().mean(-1).numpy()
    assert np.abs(built(fit).outputs(x, (1, 1)) - exact).max() < 0.02
    assert np.abs(F.avg_pool1d(x[:, 0], 4000).numpy() - exact).max() > 0.3
    assert "sums taken in float64" in fit.warnings[0] and fit.max_abs_error < 0.02


def test_executorchs_long_sums_do_not_pass_in_silence():
    model, x = Function(lambda x: x - x.mean(1, keepdim=True)), torch.randn(1, 4000)
    for runtime in (None, "executorch"):
        fit = optrail.fit(lower(model, x), runtime=runtime)
        assert fit.runtime == (runtime or "c")
        assert re.search("large offset.*kernel for `aten::mean.out`", fit.warnings[0])


def test_a_flushed_denormal_is_no_difference(built):
    fit = optrail.fit(Function(torch.exp), (torch.linspace(-103, -90, 8),))
    assert "e-4" in fit.files["selftest/model_selftest.c"]
    built(fit)
