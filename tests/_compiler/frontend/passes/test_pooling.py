"""A pool over a loop's steps is as accurate as PyTorch's, in both runtimes."""

import functools

import numpy as np
import pytest
import torch
from c_host import run_c
from executorch.runtime import Runtime
from lowering import lowered
from support import Function
from torch import nn

from optrail._compiler.frontend import dag

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

STEPS = 20_000


def pools(self, x):
    y = self.rnn(x.clamp(-1, 1))[0] + x
    return y.mean(0), y.sum(0), y.amax(0)


@functools.cache
def pooled():
    """The program, and readings with PyTorch's results."""
    torch.manual_seed(0)
    model = Function(pools, rnn=nn.RNN(6, 6)).requires_grad_(False)
    x = 101325 + 3 * torch.randn(STEPS, 1, 6)
    x[:, 0, 1] = 0.1 + torch.arange(STEPS) / 7
    x[5, 0, 2], x[-1, 0, 3] = torch.inf, -torch.inf
    x[5, 0, 4], x[9, 0, 4] = torch.inf, -torch.inf
    x[:3, 0, 5] = 3e38
    return lowered(model, (torch.zeros_like(x),)), x, model(x)


def check(outputs, expected):
    for actual, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(np.asarray(actual), wanted.numpy(), rtol=2.5e-7)


def test_the_pools_run_in_the_loop():
    ready, _, expected = pooled()
    assert not dag.marked(ready.graph, dag.stacked)
    assert str(expected[1][0, 2:].tolist()) == "[inf, -inf, nan, inf]"


def test_a_long_pool_is_accurate_under_executorch():
    ready, x, expected = pooled()
    program = Runtime.get().load_program(ready.pte.storage.data)
    check(program.load_method("forward").execute([x]), expected)


@pytest.mark.parametrize("flags", [["-O2"], ["-O3", "-ffast-math", "-flto"]])
def test_a_long_pool_is_accurate_in_c(flags, tmp_path, monkeypatch):
    ready, x, expected = pooled()
    monkeypatch.setattr("c_host.SANITIZERS", flags)
    (outputs,) = run_c(tmp_path, ready.pte.storage.data, [[x]])
    check(outputs, expected)
