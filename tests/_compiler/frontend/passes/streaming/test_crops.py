"""A crop streams only if it starts at the same sample in a window of any length."""

import re

import pytest
import torch
import torch.nn.functional as F
from lowering import lowered, run, streamed
from support import Function
from torch import nn

from optrail._compiler.errors import Refused

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

LENGTH = 12


def model_of(forward):
    """Time is axis 1. `conv` works there too, and spans three samples."""
    torch.manual_seed(0)
    conv = Function(lambda s, x: s.layer(x.mT).mT, layer=nn.Conv1d(2, 2, 3))
    parts = {"rnn": nn.RNN(2, 2, batch_first=True), "cell": nn.RNNCell(2, 2)}
    parts |= {"conv": conv, "up": nn.ConvTranspose1d(2, 2, 3)}
    return Function(forward, **parts).requires_grad_(False)


def example():
    return (torch.zeros(1, LENGTH, 2),)


def python_loop(s, x):
    state = None
    for sample in x[:, -4:].unbind(1):
        state = s.cell(sample, state)
    return state


def left_pad(x, amount, **options):
    return F.pad(x.mT, (amount, 0), **options).mT


MOVING_STARTS = {
    "a slice": lambda s, x: s.rnn(x[:, -4:])[0][:, -1],
    "narrow": lambda s, x: s.conv(x.narrow(1, -4, 4)),
    "chunk": lambda s, x: s.conv(x.chunk(3, 1)[-1]),
    "split": lambda s, x: s.conv(x.split([x.shape[1] - 4, 4], 1)[1]),
    "an index": lambda s, x: s.conv(x[:, torch.arange(-4, 0)]),
    "index_select": lambda s, x: s.conv(
        x.index_select(1, torch.arange(x.shape[1])[-4:])
    ),
    "counted from the shape": lambda s, x: s.rnn(x[:, x.shape[1] - 4 :])[1],
    "a negative pad": lambda s, x: s.conv(left_pad(x, 4 - x.shape[1])),
    "after a convolution": lambda s, x: s.conv(x)[:, -4:].tanh(),
    "short of the end": lambda s, x: s.conv(x[:, -6:-1]),
    "before a Python loop": python_loop,
    "before a left pad": lambda s, x: s.conv(left_pad(x[:, -2:], 2))[:, -1],
    "before a reflection": lambda s, x: s.conv(left_pad(x[:, -4:], 1, mode="reflect")),
    "before an overlap-add": lambda s, x: s.up(x[:, -4:].mT),
    "joined with the window's start": lambda s, x: s.conv(x[:, -4:] + x[:, :4]),
    "joined with another crop": lambda s, x: x[:, -4:] + s.conv(x)[:, -4:],
}


@pytest.mark.parametrize("name", MOVING_STARTS)
def test_a_crop_to_the_windows_end_is_refused(name):
    cause = r"keeps only the last \d of 1\d .* only one position"
    with pytest.raises(Refused, match=cause):
        streamed(model_of(MOVING_STARTS[name]), example())


def test_a_crop_as_long_as_the_example_is_refused_too():
    with pytest.raises(Refused, match="last 12 time steps of a window longer"):
        streamed(model_of(lambda s, x: s.rnn(x[:, -LENGTH:])[1]), example())


def test_a_program_of_one_length_returns_its_cache_with_no_delay():
    def forward(s, x):
        history = left_pad(x, 2)
        return s.conv(history), history[:, -2:]

    graph, stream = streamed(torch.export.export(model_of(forward), example()))
    x = torch.randn(1, LENGTH + 7, 2)
    _, cache = run(graph, zip(x.split(1, 1)))[-1]
    assert stream.delay == 0 and torch.equal(cache, x[:, -2:])


FIXED_STARTS = {
    "skipping the first": lambda s, x: s.rnn(x[:, 3:])[0],
    "an index of all but the first": lambda s, x: s.conv(
        x[:, torch.arange(2, x.shape[1])]
    ),
    "a difference": lambda s, x: s.conv(x[:, 1:] - x[:, :-1]),
    "a residual": lambda s, x: (y := s.conv(x)) + x[:, -y.shape[1] :],
    "padding cut off again": lambda s, x: s.conv(left_pad(x, 4))[:, -x.shape[1] :],
    "a finite window under the last output": lambda s, x: s.conv(x[:, -4:])[:, -1],
}


def check_on_a_longer_window(model, graph, stream):
    x = torch.randn(1, LENGTH + 7, 2)
    ys = [y for (y,) in run(graph, zip(x.split(1, 1)))]
    whole = model(x)
    actual = torch.cat(ys[stream.delay :], 1) if whole.dim() == 3 else ys[-1]
    torch.testing.assert_close(actual, whole)


@pytest.mark.parametrize("name", FIXED_STARTS)
def test_a_crop_with_a_fixed_start_streams(name):
    model = model_of(FIXED_STARTS[name])
    check_on_a_longer_window(model, *streamed(model, example()))


@pytest.mark.parametrize("name", ["a difference", "padding cut off again"])
def test_a_program_of_one_length_streams_a_crop_that_looks_fixed(name):
    model = model_of(FIXED_STARTS[name])
    check_on_a_longer_window(model, *streamed(torch.export.export(model, example())))


def test_a_program_of_one_length_cannot_confirm_any_other_crop():
    """The advice is to give the module, which streams in the test above."""
    program = torch.export.export(
        model_of(FIXED_STARTS["skipping the first"]), example()
    )
    with pytest.raises(Refused, match="could not be traced .* give an nn.Module"):
        streamed(program)


def test_fit_exits_1_and_both_pieces_of_its_advice_work(cli, tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.rnn = torch.nn.RNN(2, 2, batch_first=True)\n"
        "    def forward(self, x):\n"
        "        return self.rnn(x[:, -10:])[0][:, -1]\n"
        "def build():\n"
        "    torch.manual_seed(0)\n"
        "    return Net().eval(), (torch.randn(1, 1000, 2),)\n"
    )
    command = "fit", script, "-o", tmp_path / "firmware"
    refused = cli(*command, "--stream")
    said = re.sub(r"\s+", " ", refused.out + refused.err)
    assert refused.code == 1 and "model.py:7" in said and "last 10 of 1,000" in said
    assert "take the crop out" in said and "leave out --stream" in said
    assert cli(*command).code == 0
    script.write_text(script.read_text().replace("x[:, -10:]", "x"))
    assert cli(*command, "--stream", "--force").code == 0


def test_a_window_with_such_a_crop_is_not_said_to_stream():
    assert not lowered(model_of(MOVING_STARTS["narrow"]), example()).can_stream
