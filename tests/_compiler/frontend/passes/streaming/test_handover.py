"""Models that keep state are equal to PyTorch on inputs never seen, or are refused."""

import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lowering import rolled, run
from torch import nn
from torch.utils._pytree import tree_map

from optrail._compiler.errors import Refused
from optrail._compiler.frontend.passes.folding import fold
from optrail._compiler.frontend.passes.fusion import fuse
from optrail._compiler.frontend.passes.streaming import stream
from optrail._compiler.frontend.schedule import copied

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

#: What a model may do to its state between windows. These leave it as it is.
MOVES = {
    "detach": lambda h, reset: h.detach().clone(),
    "split and join": lambda h, reset: torch.cat(h.split(2, -1), -1),
    "flip twice": lambda h, reset: h.flip(-1).mT.flip(1).mT,
}
#: And these do not, though most of them do on the example.
CHANGES = {
    "reset": lambda h, reset: torch.where(reset, 0.0, h),
    "NaN guard": lambda h, reset: torch.nan_to_num(h),
    "clamp": lambda h, reset: h.clamp(-0.999, 0.999),
    "leak": lambda h, reset: h * (1 - 1e-6),
    "roll": lambda h, reset: torch.cat([h[..., 1:], h[..., :1]], -1),
}
STEPS = st.sampled_from([*MOVES, *MOVES, *CHANGES])


class Keeper(nn.Module):
    def __init__(self, kind, layers, before, after):
        super().__init__()
        self.rnn, self.before, self.after = kind(2, 3, layers), before, after
        zeros = torch.zeros(layers, 1, 3)
        self.h = (zeros, zeros.clone()) if kind is nn.LSTM else zeros

    def forward(self, x, reset):
        steps = MOVES | CHANGES
        y, h = self.rnn(x, tree_map(lambda h: steps[self.before](h, reset), self.h))
        self.h = tree_map(lambda h: steps[self.after](h, reset), h)
        return y


def unseen_windows():
    scales = [1, 1e-6, 1e3, 1, 0, 1e3, 1, torch.nan, 1, 1]
    return [
        [scale * torch.randn(4, 1, 2), torch.tensor([call % 3 == 2])]
        for call, scale in enumerate(scales)
    ]


@settings(max_examples=6)
@example(nn.GRU, 1, "reset", "detach", 1)
@example(nn.RNN, 1, "detach", "NaN guard", 1)
@example(nn.RNN, 1, "clamp", "detach", 1e-6)
@example(nn.RNN, 1, "detach", "roll", 0)
@given(
    st.sampled_from([nn.GRU, nn.LSTM, nn.RNN]),
    st.integers(1, 2),
    STEPS,
    STEPS,
    st.sampled_from([0, 1e-6, 1]),
)
def test_a_stateful_model_is_right_or_refused(kind, layers, before, after, scale):
    torch.manual_seed(0)
    model = Keeper(kind, layers, before, after).eval().requires_grad_(False)
    whole = rolled(model, (scale * torch.randn(4, 1, 2), torch.tensor([False])))
    graph, windows, reference = copied(whole), unseen_windows(), copy.deepcopy(model)
    expected = torch.cat([reference(*window) for window in windows])

    def check(graph, calls):
        fuse(graph)
        fold(graph)
        actual = torch.cat([y for (y,) in run(graph, calls)])
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0, equal_nan=True)

    check(whole, windows)
    if before in MOVES and after in MOVES:
        stream(graph)
        check(graph, [[x[None], reset] for xs, reset in windows for x in xs])
    else:
        with pytest.raises(Refused, match="changes `h` between windows|does not start"):
            stream(graph)


def test_state_that_is_a_window_late_is_refused():
    class Late(Keeper):
        def forward(self, x):
            y, newest = self.rnn(x, self.h)
            self.h, self.newer = self.newer, newest
            return y

    model = Late(nn.RNN, 1, None, None).eval()
    model.newer = torch.zeros(1, 1, 3)
    with pytest.raises(Refused, match="does not start a call from the state"):
        stream(rolled(model, (torch.zeros(4, 1, 2),)))
