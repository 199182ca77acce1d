"""--state: a tensor that the caller passed round stays in the firmware."""

import re
import shlex

import numpy as np
import onnx_models
import pytest
import torch
from onnx_models import node, random
from support import Function
from torch import nn

import optrail


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 4), nn.Linear(4, 3)

    def forward(self, x, hx, gain=2):
        y, hx = self.lstm(x * gain, hx)
        return self.head(y), hx


def step():
    torch.manual_seed(0)
    return Step().eval(), (
        torch.randn(1, 1, 2),
        (torch.randn(1, 1, 4), torch.randn(1, 1, 4)),
        3,
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_exported", [False, True])
def test_the_suggested_flags_keep_a_tuple_of_state(is_exported):
    model, args = step()
    target = (torch.export.export(model, args),) if is_exported else (model, args)
    state = {"hx_0": "y1_0", "hx_1": "y1_1"}
    if not is_exported:
        (advice,) = optrail.fit(*target).advice
        assert dict(re.findall(r"--state (\w+)=(\w+)", advice)) == state
    fit = optrail.fit(*target, state=state)
    assert "model_run(const float *x, float *y)" in fit.files["model.h"]
    assert fit.advice == () and "keeps `hx_0`, `hx_1` between" in " ".join(fit.changes)
    assert "lstm (LSTM)" in [layer.name for layer in fit.layers] or is_exported
    m4 = fit.emulator()
    for _ in range(2):
        hx = args[1]  # It starts as the example's, which is not zeros.
        for x in torch.randn(5, 1, 1, 2):
            y, hx = model(x, hx, 3)
            np.testing.assert_allclose(m4.run(x), y.detach(), atol=1e-5)
        m4.reset()


@pytest.mark.slow
def test_a_state_that_is_the_only_output_is_still_given():
    cell, x, h = nn.GRUCell(2, 3), torch.randn(1, 2), torch.zeros(1, 3)
    m4 = optrail.fit(cell, (x, h), state={"hx": "y"}).emulator()
    m4.run(x)
    np.testing.assert_allclose(m4.run(x), cell(x, cell(x, h)).detach(), atol=1e-5)


@pytest.mark.slow
def test_a_cache_that_is_written_in_parts_is_never_copied():
    def forward(x, cache):
        for layer in range(4):
            x = (x + cache[layer, :, 1:5].mean(1)).tanh()
            cache[layer, :, 1:4] = cache[layer, :, 2:5].clone()
            cache[layer, :, 4] = x
        return x, cache

    cache = torch.zeros(4, 32, 40)
    fit = optrail.fit(Function(forward), (torch.randn(32), cache), state={"x1": "y1"})
    assert cache.nbytes < fit.ram_bytes < 1.15 * cache.nbytes
    assert not cache.any()


@pytest.mark.slow
def test_an_onnx_cache_starts_as_zeros_and_is_scattered_in_place(cli, tmp_path):
    places = np.stack(np.meshgrid([1], range(30), [2], indexing="ij"), -1).reshape(
        30, 3
    )
    nodes = [
        node("GatherND", "cache:0,places", "old"),
        node("Add", "x,old", "y"),
        node("Tanh", "y", "new"),
        node("ScatterND", "cache:0,places,new", "cache out"),
    ]
    inputs = {"x": [30, 8], "cache:0": [2, 30, 20, 8]}
    path = tmp_path / "m.onnx"
    onnx_models.saved(path, nodes, inputs, ["y", "cache out"], {"places": places})
    (advice,) = optrail.fit(path).advice
    assert shlex.split(advice.split("`")[3]) == ["--state", "cache:0=cache out"]
    fit, x = optrail.fit(path, state={"cache:0": "cache out"}), random(30, 8)
    assert fit.ram_bytes < 1.1 * 4 * np.prod(inputs["cache:0"])
    m4 = fit.emulator()
    np.testing.assert_allclose([m4.run(x), m4.run(x)], [x, x + np.tanh(x)], atol=1e-5)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (
            {"h": "y1_0"},
            "`h` as an input, but the inputs are `x` float32 [1, 1, 2], `hx_0`",
        ),
        ({"gain": "y1_0"}, "`gain` as an input"),
        ({"hx_0": "hn"}, "the outputs are `y0` float32 [1, 1, 3], `y1_0`"),
        ({"hx_0": "y0"}, "float32 [1, 1, 3] in the place of float32 [1, 1, 4]"),
        (["hx_0"], "must be a dict"),
    ],
)
def test_a_bad_pair_names_its_cause(state, cause):
    with pytest.raises(optrail.InputError, match=re.escape(cause)):
        optrail.fit(*step(), state=state)


def test_a_call_needs_an_input():
    with pytest.raises(optrail.InputError, match="every input"):
        optrail.fit(nn.Tanh(), (torch.ones(2),), state={"input": "y"})
