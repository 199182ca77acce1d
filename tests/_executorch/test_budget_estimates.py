"""Code, instructions and cycles, against ExecuTorch 1.4.1 on an emulated Cortex-M4."""

import itertools
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import Function, lower
from torch import nn

import optrail
from optrail._base import opnames
from optrail._executorch import instructions, measured, windows, work
from optrail._executorch.measured import LEVELS, table
from optrail._pte import control
from optrail._pte.reader import load_pte
from optrail._target.chip import CORTEX_M4

slow = pytest.mark.slow


def step(layer, inputs):
    module = optrail.as_step(layer)
    return lower(module, torch.zeros(1, inputs), *module.initial_state())


def sequential(shape, *layers):
    return lower(nn.Sequential(*layers).eval(), torch.zeros(shape))


def autoencoder():
    down = nn.Conv1d(1, 8, 7, 2, 3), nn.GroupNorm(2, 8), nn.SiLU(), nn.MaxPool1d(2)
    return sequential((1, 1, 128), *down, nn.ConvTranspose1d(8, 1, 4, 4), nn.Tanh())


def separable():
    first = nn.Conv2d(1, 8, (10, 4), 2, (5, 1)), nn.BatchNorm2d(8), nn.ReLU()
    depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6()
    pointwise = nn.Conv2d(8, 16, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1)
    layers = (*first, *depthwise, *pointwise, nn.Flatten(), nn.Linear(16, 12))
    return sequential((1, 1, 49, 10), *layers)


def features():
    def forward(self, x):
        normal = (x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-5)
        change = x.diff(dim=1).abs().mean(1).log1p()
        parts = [normal.abs().amax(1), (x * x).sum(1).sqrt(), change]
        return self.head(torch.cat(parts, 1)).log_softmax(1)

    return lower(Function(forward, head=nn.Linear(9, 4)), torch.zeros(1, 100, 3))


def both_directions():
    model = Function(
        lambda self, x: self.head(self.rnn(x)[0].mean(1)).softmax(-1),
        rnn=nn.GRU(3, 12, batch_first=True, bidirectional=True),
        head=nn.Linear(24, 4),
    )
    return lower(optrail.as_scan(model), torch.zeros(1, 40, 3))


# Instructions at -Os and -O2, then cycles. The costs were fitted to none of these.
UNSEEN = {
    autoencoder: (804_086, 661_800, 1_233_554, 1_014_914),
    separable: (7_733_356, 6_303_310, 11_759_512, 9_427_818),
    features: (138_350, 89_856, 231_240, 135_010),
    both_directions: (4_281_081, 2_321_066, 7_335_029, 3_817_756),
}


@slow
@pytest.mark.pinned
@pytest.mark.parametrize("make", UNSEEN)
def test_instructions_and_cycles_of_models_that_the_fit_never_saw(make):
    budget = optrail.budget(make())
    estimates = [*budget.instructions.values(), *budget.cycles.values()]
    assert estimates == pytest.approx(UNSEEN[make], rel=0.1)


@slow
@pytest.mark.pinned
def test_code_and_instructions_of_the_guides_files(walk):
    large = step(nn.LSTM(16, 64), 16)
    for pte, counted, cycles, misses_by_width in (
        (
            walk.pte,
            (127_068, 164_908, 135_568, 95_805),
            (230_952, 152_189),
            {64: 20_534, 128: 12_310},
        ),
        (
            large,
            (73_996, 94_740, 812_961, 251_343),
            (1_392_370, 423_098),
            {64: 24_532, 128: 23_071},
        ),
    ):
        for width, misses in misses_by_width.items():
            timed = optrail.budget(pte, mhz=80, wait_states=1, flash_width=width)
            assert timed.timing.stall_cycles == pytest.approx(misses, rel=0.1)
        budget = optrail.budget(pte)
        assert list(budget.cycles.values()) == pytest.approx(cycles, rel=0.03)
        estimates = [*budget.code_bytes.values(), *budget.instructions.values()]
        assert estimates == pytest.approx(counted, rel=0.03)
        assert list(budget.code_bytes) == list(budget.instructions) == ["Os", "O2"]


def test_refitting_the_measured_counts_gives_the_shipped_tables():
    script = runpy.run_path(Path(__file__).parents[2] / "benchmarks/budget_costs.py")
    fitted, shipped = script["instruction_costs"](), table("instruction_costs")
    assert list(fitted) == list(shipped)
    for kernel, loops in shipped.items():
        assert fitted[kernel] == {
            n: pytest.approx(c, abs=0.02) for n, c in loops.items()
        }
    assert {n: script["counted_twice"](n) for n in LEVELS} == measured.COUNTED_TWICE


def test_code_that_kernels_share_counts_once():
    sine, cosine, both, none = (
        measured.code_bytes([f"aten::{name}.out" for name in names], "Os")
        for names in (["sin"], ["cos"], ["sin", "cos"], [])
    )
    assert none == 31_024 and min(sine, cosine) - none > 6000
    assert both - max(sine, cosine) < 1000


def test_every_named_kernel_exists_and_has_costs():
    portable = {opnames.base(name) for name in table("code_bytes")["own"]}
    stand_ins = instructions._STAND_INS
    assert set(work.FAMILY) <= set(table("instruction_costs"))
    assert set(work.FAMILY) | set(stand_ins) <= portable
    assert set(stand_ins.values()) <= set(work.FAMILY)
    assert not set(stand_ins) & set(work.FAMILY)


@given(*[st.integers(1, 9)] * 4, st.integers(0, 9), st.integers(1, 3))
def test_taps_that_miss_the_padding(places, size, taps, stride, padding, dilation):
    pairs = itertools.product(range(places), range(taps))
    inside = sum(0 <= stride * p + dilation * t - padding < size for p, t in pairs)
    assert windows._Axis(places, size, taps, stride, padding, dilation).reads == inside


@slow
def test_a_loop_counts_every_iteration_and_a_cond_its_costlier_branch():
    def forward(self, x):
        y = self.rnn(x)[0]
        return torch.cond(x.sum() > 0, lambda t: -t, lambda t: F.gelu(t), (y,))

    model = optrail.as_scan(Function(forward, rnn=nn.RNN(1, 2)))
    time = torch.export.Dim("time", max=70)
    pte = lower(model, torch.ones(5, 1, 1), dynamic_shapes=(({0: time},),))
    (method,) = load_pte(pte).methods
    targets = [instruction.target for instruction in method.body.instructions]
    runs = dict(
        zip(targets, control.executions(method, [1] * len(targets)), strict=True)
    )
    loop, branch = control.regions(method).values()
    assert loop.trips == runs["aten::tanh.out"] == 70 and branch.start >= loop.end
    for level in LEVELS:
        spent = dict(
            zip(targets, instructions.estimate(method, level, CORTEX_M4), strict=True)
        )
        assert spent["aten::neg.out"] == (0, 0, 0, 0)
        assert spent["aten::gelu.out"].instructions > 140 * 2000
    text = " ".join(optrail.budget(pte).assumptions)
    assert "(70, 1, 1)" in text and "costlier branch" in text


@slow
def test_an_unmeasured_kernel_costs_what_its_nearest_does_and_is_flagged():
    def budget(function, dtype=torch.float32):
        return optrail.budget(lower(Function(function), torch.ones(99, dtype=dtype)))

    known, alike = budget(lambda x: x.amax(0)), budget(lambda x: x.amin(0))
    assert alike.instructions == known.instructions and not known.caveats
    unlike, double = budget(torch.nonzero), budget(lambda x: x.amax(0), torch.double)
    assert unlike.instructions["Os"] > 99
    for each, name in ((alike, "amin"), (unlike, "nonzero"), (double, "amax")):
        (caveat,) = each.caveats
        assert (caveat.figure, caveat.status) == ("instructions", "unverified")
        assert name in caveat.reason
