"""A history that only some taps read is kept in a ring, and gives the same outputs."""

from itertools import product

import pytest
import torch
from c_assembler import Assembler
from c_host import RESET, assert_same, run_c, run_executorch, sources

pytestmark = pytest.mark.slow


def add_history(calls, length, hop, time_axis, reader):
    """One causal layer on 6 channels, and its output."""
    shape = [1, 6, 6]
    shape[time_axis] = length
    history = calls.state(torch.zeros(shape))
    shape[time_axis] = hop
    joined = calls.call("cat.out", [history, torch.randn(shape)], time_axis)
    if reader == "taps":
        y = calls.call("slice_copy.Tensor_out", joined, time_axis, 0, None, length // 2)
        y = calls.call("sin.out", calls.call("permute_copy.out", y, [0, 2, 1]))
        y = calls.call("cumsum.out", y, 1)
    else:
        x = calls.call("permute_copy.out", joined, [0, 3 - time_axis, time_axis])
        groups = 6 if reader == "depthwise" else 1
        w = calls.constant(torch.randn(6, 6 // groups, 3))
        settings = [hop], [0], [length // 2], False, [0], groups
        y = calls.call("convolution.out", x, w, None, *settings)
    newer = calls.call("slice_copy.Tensor_out", joined, time_axis, hop, None)
    calls.call("copy_", history, newer)
    return y


def test_every_history_gives_executorchs_outputs_and_a_reset_restores_it(tmp_path):
    torch.manual_seed(0)
    calls = Assembler(constants=0)
    kinds = product((2, 26), (1, 3), (1, 2), ("taps", "depthwise", "convolution"))
    pte = calls.pte([add_history(calls, *kind) for kind in kinds])
    inputs = [[torch.randn_like(x) for x in calls.inputs] for _ in range(60)]
    *outputs, again = run_c(tmp_path, pte, [*inputs, RESET, inputs[0]])
    for got, expected in zip(outputs, run_executorch(pte, inputs), strict=True):
        assert_same(got, expected)
    assert_same(again, outputs[0], tolerance=0)


@pytest.mark.parametrize("reader", ["depthwise", "convolution"])
def test_a_long_history_is_not_moved(reader):
    calls = Assembler(constants=0)
    text = sources(calls.pte([add_history(calls, 500, 1, 2, reader)]))["model.c"]
    assert "ring_slot(" in text and ", 499)" not in text
