"""`inspect --kernels c` accepts what `fit` accepts, and refuses what `fit` refuses."""

import pytest
import torch
from diagnosing import cures, only
from lowering import lowered
from support import Function
from torch import nn

import optrail

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


class Rewritten(nn.Module):
    """It has Python state, complex numbers, and more steps than `inspect` unrolls."""

    def __init__(self):
        super().__init__()
        self.rnn, self.hidden = nn.RNN(4, 2), None
        self.matrix = nn.Parameter(torch.eye(2) + 0.1)

    def forward(self, x):
        y, self.hidden = self.rnn(torch.fft.rfft(x).abs(), self.hidden)
        return y.logcumsumexp(0) @ torch.linalg.inv(self.matrix)


def test_what_fit_rewrites_does_not_block():
    model = Rewritten().eval()
    report = optrail.inspect(model, (torch.randn(30, 6),), kernels="c", max_steps=10)
    assert report.blocked_at is None and report.max_abs_error < 1e-5
    assert "aten::_fft_r2c.out" in report.operators and model.hidden is None
    assert "All stages side by side" in report.to_html()


class TwoSpectra(nn.Module):
    def forward(self, x, size=7):
        even = torch.fft.rfft(x[:6]).abs()
        other = torch.fft.rfft(x[:size]).abs()
        return even, other


@cures("c-refusal")
def test_both_name_only_the_call_that_fails():
    model, args = TwoSpectra().eval(), (torch.randn(8),)
    found = only(optrail.inspect(model, args, kernels="c"), "c-refusal", "kernels")
    assert "7 points" in found.cause
    assert [origin.code[:5] for origin in found.origins] == ["other"]
    with pytest.raises(optrail.InputError, match="`other = .* 7 points") as caught:
        optrail.fit(model, args, runtime="c")
    assert "even" not in str(caught.value)

    pte = lowered(model, args).pte.storage.data
    assert optrail.inspect(pte, kernels="c").culprits == ["aten::_fft_r2c.out"]
    assert not optrail.inspect(model, args, {"size": 8}, kernels="c").blocked_at


def test_a_refusal_of_the_front_end_is_quoted():
    report = optrail.inspect(
        Function(lambda x: x[x > 0]), (torch.ones(3),), kernels="c"
    )
    assert "depends on the data" in only(report, "c-refusal", "export").cause
