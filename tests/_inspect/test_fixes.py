"""Each kind of fault is found, and the fix that the report suggests cures it."""

import importlib
import math
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from diagnosing import CURED
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from support import Function, outputs_of
from torch import nn
from torch.export import Dim

import optrail
from optrail._base import versions
from optrail._inspect.findings.rewrites import REWRITES
from optrail._inspect.findings.wording import ADVICE
from optrail._kernels import kernel_lists

pytestmark = pytest.mark.slow
torch.manual_seed(0)
X = torch.rand(2, 4) + 0.5
IMAGE = torch.rand(1, 3, 4, 4)
LAST = IMAGE.contiguous(memory_format=torch.channels_last)
CUBE = torch.rand(1, 1, 2, 2, 2)
LSTM = outputs_of(nn.LSTM(4, 3))
BATCH_FIRST = outputs_of(nn.LSTM(4, 3, batch_first=True))
SEQUENCE = torch.rand(3, 1, 4)
GRU, BATCHES, BATCH = outputs_of(nn.GRU(4, 3)), torch.rand(2, 2, 4), Dim("n", max=8)
STEP = optrail.as_step(LSTM.rnn)
ANGLES = torch.outer(torch.arange(4.0), torch.arange(3.0)) * -2 * math.pi / 4
TIME, AUTO = (({0: Dim("time", max=9)},),), (({0: Dim.AUTO},),)


def model(function, *args, **settings):
    is_module = isinstance(function, nn.Module)
    return function if is_module else Function(function), args, settings


def excusing(operator):
    return EdgeCompileConfig(_core_aten_ops_exception_list=[operator])


def initialising(name):
    return ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([name])])


def stateful(start, detach=True):
    def forward(self, x):
        new = torch.tanh(self.fc(x) + self.inner.state)
        self.inner.state.copy_(new.detach() if detach else new)
        return new * 2

    inner = Function(None, state=torch.full((2, 4), start))
    return Function(forward, fc=nn.Linear(4, 4), inner=inner)


def packed(self, x, lengths):
    return self.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths))[1][0][0]


def padded(self, x, lengths):
    return self.rnn(x)[0][lengths - 1, torch.arange(x.shape[1])]


def count_in_python(self, x):
    self.calls += 1
    return x * self.calls


def loop(self, x):
    for _ in range(16):
        x = self.fc(x)
    return x


def skip_at_random(self, x):
    return x if self.training and torch.rand(()) < 0.5 else x * 2


def add_noise(self, x):
    return x + torch.randn_like(x) if self.training else x


def give_logits(self, x):
    return x * 2 if self.training else (x * 2).softmax(1)


def halve_while_large(x):
    return torch.while_loop(lambda t: t.sum() > 1, lambda t: (t / 2,), (x,))[0]


def halve_five_times(x):
    for _ in range(5):
        x = torch.where(x.sum() > 1, x / 2, x)
    return x


def first(x, count):
    return x[:, : count.item()].sum(1)


def masked(x, count):
    return (x * (torch.arange(x.shape[1]) < count)).sum(1)


def in_training(forward, stage, *culprits):
    broken, fixed = Function(forward, n=0).train(), Function(forward, n=0)
    return Fault(
        "training-mode", stage, list(culprits), model(broken, X), [model(fixed, X)]
    )


def quantized(module):
    with pytest.warns((DeprecationWarning, UserWarning)):
        return torch.ao.quantization.quantize_dynamic(module, {nn.LSTM})


class Fault(NamedTuple):
    kind: str
    blocked_at: str | None
    culprits: list[str]
    broken: tuple
    fixes: list[tuple]
    #: Whether the fixed model must give the broken one's eager output.
    same_output: bool = False


NEWER = versions.at_least("executorch", (1, 6))
PADDED = (torch.rand(3, 2, 4), torch.tensor([3, 2]))
CONVOLUTION = nn.Conv2d(3, 2, 3)
# The cases that several faults or tests have. `inspect_once` knows them by identity.
PLAIN_LSTM = model(LSTM, SEQUENCE)
SCANNED_LSTM = model(optrail.as_scan(LSTM), SEQUENCE, dynamic_shapes=TIME)
TRAINING_NORM = model(nn.BatchNorm1d(4), X)
ZERO_STATE = model(stateful(0.0), X)
NONZERO_STATE = model(stateful(0.75), X)
# fmt: off
FAULTS = [
    Fault("data-dependent", "export", [],
          model(lambda x: x + 1 if x.sum() > 0 else x - 1, X),
          [model(lambda x: torch.cond(x.sum() > 0, lambda t: t + 1, lambda t: t - 1,
                                      (x,)), X),
           model(lambda x: torch.where(x.sum() > 0, x + 1, x - 1), X)], True),
    Fault("data-dependent", "export", [],
          model(lambda x, n: first(x, n) / int(n), X, torch.tensor(2)),
          [model(lambda x, n: masked(x, n) / n, X, torch.tensor(2))], True),
    Fault("data-dependent", "edge", [],
          model(first, X, torch.tensor(2)), [model(masked, X, torch.tensor(2))], True),
    Fault("eager-quantization", "export", [],
          model(quantized(LSTM), SEQUENCE), [PLAIN_LSTM]),
    Fault("while-loop", "executorch", [],
          model(halve_while_large, X), [model(halve_five_times, X)], True),
    in_training(skip_at_random, "export"),
    in_training(add_noise, "edge", "aten::randn_like.default"),
    in_training(give_logits, None),
    Fault("training-mode", "edge",
          ["aten::_native_batch_norm_legit_functional.default"],
          model(nn.InstanceNorm2d(3, track_running_stats=True), IMAGE),
          [model(nn.InstanceNorm2d(3, track_running_stats=True).eval(), IMAGE)]),
    Fault("packed-sequence", "export", [],
          model(Function(packed, rnn=LSTM.rnn), *PADDED),
          [model(Function(padded, rnn=LSTM.rnn), *PADDED)], True),
    Fault("length-not-dynamic", "export", [],
          model(LSTM, SEQUENCE, dynamic_shapes=TIME),
          [SCANNED_LSTM, PLAIN_LSTM], True),
    Fault("training-mode", "edge",
          ["aten::_native_batch_norm_legit_functional.default"],
          TRAINING_NORM, [model(nn.BatchNorm1d(4).eval(), X)]),
    Fault("training-mode", "compare", [],
          model(nn.Dropout(), IMAGE), [model(nn.Dropout().eval(), IMAGE)]),
    Fault("training-mode", "compare", [],
          model(lambda x: F.dropout(x), IMAGE),
          [model(Function(lambda self, x: F.dropout(x, training=self.training), n=0),
                 IMAGE)]),
    Fault("training-mode", "compare", [],
          model(outputs_of(nn.GRU(4, 3, 2, dropout=0.5)).train(), SEQUENCE),
          [model(outputs_of(nn.GRU(4, 3, 2, dropout=0.5)), SEQUENCE)]),
    Fault("not-core", "edge", ["aten::unfold.default"],
          model(lambda x: x.unfold(1, 2, 1).mean(-1), X),
          [model(lambda x: x.unfold(1, 2, 1).mean(-1), X,
                 edge_config=excusing(torch.ops.aten.unfold.default))]),
    Fault("not-core", "edge", ["aten::bitwise_right_shift.Tensor"],
          model(torch.bitwise_right_shift, torch.tensor([8]), torch.tensor([2])),
          [model(torch.bitwise_right_shift, torch.tensor([8]), torch.tensor([2]),
                 edge_config=excusing(torch.ops.aten.bitwise_right_shift.Tensor))]),
    Fault("not-core-no-kernel", "edge", ["aten::cumprod.default"],
          model(lambda x: x.cumprod(1), X),
          [model(lambda x: x.log().cumsum(1).exp(), X)], True),
    Fault("edge-dtype", "edge", ["aten::exp.default"],
          model(lambda z: z.exp(), X.to(torch.complex64)),
          [model(lambda a, b: (a.exp() * b.cos(), a.exp() * b.sin()), X, X * 0)]),
    Fault("not-decomposed", "executorch", ["aten::lstm"],
          model(LSTM, SEQUENCE, edge_config=EdgeCompileConfig(
              preserve_ops=[torch.ops.aten.lstm.input])),
          [PLAIN_LSTM]),
    Fault("state-requires-grad", "executorch", [],
          model(stateful(0.0, detach=False), X), [ZERO_STATE]),
    Fault("missing-kernel", "kernels", ["aten::sort.values"],
          model(lambda x: x.sort().values, X),
          [model(lambda x: x.topk(x.shape[-1], largest=False).values, X)], True),
    Fault("missing-kernel", "kernels", ["aten::avg_pool3d.out"],
          model(lambda x: F.avg_pool3d(x, 2), CUBE),
          [model(lambda x: x.reshape(1, 1, 1, 1, 1, 8).mean(-1), CUBE)], True),
    Fault("python-only-kernel", "kernels", ["aten::_fft_c2r.out"],
          model(torch.fft.irfft, X[:, :3].to(torch.complex64)),
          [model(lambda x: x * torch.tensor([1, 2, 1]) @ ANGLES.cos().T / 4,
                 X[:, :3].contiguous())], True),
    Fault("input-layout", "execute", [],
          model(lambda x: x + 1, X.t()), [model(lambda x: x + 1, X.t().contiguous())]),
    Fault("kernel-dtype", "execute", ["aten::mul.out"],
          model(lambda x: x * x, X.to(torch.uint16)),
          [model(lambda x: x * x, X.to(torch.int32))]),
    Fault("kernel-dtype", "execute", ["aten::_local_scalar_dense"],
          model(lambda x, gain: x * gain.item(), X, torch.tensor(2.0).half()),
          [model(lambda x, gain: x * gain.item(), X, torch.tensor(2.0))], True),
    Fault("kernel-layout", "execute", ["aten::_softmax.out"],
          model(Function(lambda s, x: s.conv(x).softmax(1), conv=CONVOLUTION), LAST),
          [model(Function(lambda s, x: s.conv(x).softmax(1), conv=CONVOLUTION), IMAGE),
           model(Function(lambda s, x: s.conv(x).contiguous().softmax(1),
                          conv=CONVOLUTION), LAST)], True),
    Fault("execute-failed", "execute", ["aten::gather.out"],
          model(lambda x, i: x.gather(1, i), X, X.int()),
          [model(lambda x, i: x.gather(1, i.long()), X, X.int())], True),
    Fault("input-layout", "execute" if NEWER else "executorch", [],
          model(torch.relu, X[:1].expand(3, 4)),
          [model(torch.relu, X[:1].expand(3, 4).contiguous())], True),
    Fault("container-type", "export", [],
          model(lambda x: SimpleNamespace(y=x + 1), X),
          [model(lambda x: {"y": x + 1}, X)]),
    Fault("frozen-length", None, [],
          model(BATCH_FIRST, X[None], dynamic_shapes=(({1: Dim.AUTO},),)),
          [model(optrail.as_scan(BATCH_FIRST), X[None],
                 dynamic_shapes=(({1: Dim("time", max=9)},),))], True),
    Fault("lost-initial-value", "compare", [],
          NONZERO_STATE,
          [model(stateful(0.75), X, backend_config=initialising("b_inner_state"))]),
    Fault("uninitialised-state", None, [],
          ZERO_STATE,
          [model(stateful(0.0), X, backend_config=initialising("b_inner_state"))]),
    Fault("random", "compare", ["aten::rand.default"],
          model(lambda x: x + torch.rand(2, 4), X), [model(torch.add, X, X * 2)]),
    Fault("python-state", "compare", [],
          model(Function(count_in_python, calls=0), X),
          [model(Function(lambda s, x: x * s.calls.copy_(s.calls + 1),
                          calls=torch.zeros(1)), X)], True),
    Fault("mismatch", "compare", [],
          model(lambda x: x + 0.01 * torch.compiler.is_exporting(), X),
          [model(lambda x: x + 0.01 * torch.compiler.is_exporting(), X, atol=0.02)]),
    Fault("aliased-inputs", None, [],
          model(torch.sub, X, X), [model(torch.sub, X, X.clone())], True),
    Fault("frozen-length", "executorch", [],
          model(LSTM, SEQUENCE, dynamic_shapes=AUTO),
          [SCANNED_LSTM], True),
    Fault("frozen-batch", "executorch", [],
          model(GRU, BATCHES, dynamic_shapes=(({1: BATCH},),)),
          [model(GRU, BATCHES),
           model(optrail.as_step(GRU.rnn), BATCHES[0], torch.zeros(2, 3),
                 dynamic_shapes=({0: BATCH}, ({0: BATCH},)))]),
    Fault("frozen-batch", "execute", [],
          model(outputs_of(nn.GRU(4, 3, batch_first=True)), BATCHES,
                dynamic_shapes=(({0: BATCH},),)), []),
    Fault("frozen-batch", "export", [],
          model(optrail.as_scan(GRU), BATCHES, dynamic_shapes=(({1: BATCH},),)),
          [model(optrail.as_scan(GRU), BATCHES)]),
    Fault("unbounded-length", None, [],
          model(lambda x: x * 2, X, dynamic_shapes=AUTO),
          [model(lambda x: x * 2, X, dynamic_shapes=TIME)]),
    Fault("unrolled", None, [],
          model(outputs_of(nn.RNN(4, 3)), torch.rand(16, 1, 4)),
          [model(optrail.as_scan(outputs_of(nn.RNN(4, 3))), torch.rand(16, 1, 4)),
           model(STEP, SEQUENCE[0], *STEP.initial_state())]),
    Fault("unrolled", None, [], model(Function(loop, fc=nn.Linear(4, 4)), X), []),
]
if not NEWER:  # 1.6 takes named tuples, and has a portable FFT.
    FAULTS += [
        Fault("container-type", "executorch", [],
              model(lambda x: x.max(1), X), [model(lambda x: tuple(x.max(1)), X)]),
        Fault("python-only-kernel", "kernels", ["aten::_fft_r2c.out"],
              model(torch.fft.rfft, X),
              [model(lambda x: torch.stack((x @ ANGLES.cos(), x @ ANGLES.sin()), -1),
                     X)], True),
    ]
# fmt: on


def inspect(case):
    module, args, settings = case
    return optrail.inspect(module, args, **settings)


@pytest.fixture(scope="module")
def inspect_once():
    """`inspect`, which lowers a case only the first time that a test asks for it."""
    reports = {}

    def report_of(case):
        if id(case) not in reports:
            reports[id(case)] = inspect(case)
        return reports[id(case)]

    return report_of


def kinds(report):
    return {finding.kind for finding in report.findings}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.kind)
def test_the_fault_is_found_and_its_fix_works(fault, inspect_once):
    report = inspect_once(fault.broken)
    assert (report.blocked_at, report.culprits) == (fault.blocked_at, fault.culprits)
    assert fault.kind in kinds(report)
    assert max(map(len, str(report).splitlines())) <= 80
    for fix in fault.fixes:
        fixed = inspect_once(fix)
        assert fixed.blocked_at is None and fixed.max_abs_error is not None
        assert fault.kind not in kinds(fixed)
        if fault.same_output:
            expected = fault.broken[0](*fault.broken[1])
            expected = (
                torch.view_as_real(expected) if expected.is_complex() else expected
            )
            torch.testing.assert_close(fix[0](*fix[1]), expected)


def test_the_suggested_buffer_name_is_the_one_that_works(inspect_once):
    (finding,) = inspect_once(NONZERO_STATE).findings
    assert "InitializedMutableBufferPass(['b_inner_state'])" in finding.fix
    assert "copy_(" in finding.origins[0].code


def test_a_layer_in_training_mode_is_named_once(inspect_once):
    (finding,) = inspect_once(TRAINING_NORM).findings
    assert "so `aten::batch_norm.default` would behave" in finding.cause


def test_a_custom_operator_needs_an_out_variant_and_then_a_list(tmp_path):
    torch.library.define("fixes::triple", "(Tensor x) -> Tensor")
    torch.library.impl("fixes::triple", "CPU", lambda x: x * 3)
    torch.library.register_fake("fixes::triple", torch.empty_like)
    triple = Function(lambda x: torch.ops.fixes.triple(x))
    report = optrail.inspect(triple, (X,))
    assert (report.blocked_at, report.culprits) == ("executorch", ["fixes::triple"])
    assert kinds(report) == {"no-out-variant"}

    schema = "(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"
    for suffix, signature in (("", "(Tensor x) -> Tensor"), (".out", schema)):
        torch.library.define(f"fixed::triple{suffix}", signature)
    torch.library.impl("fixed::triple", "CPU", lambda x: x * 3)
    torch.library.register_fake("fixed::triple", torch.empty_like)
    triple = Function(lambda x: torch.ops.fixed.triple(x) + 1)
    assert optrail.inspect(triple, (X,)).missing == ["fixed::triple.out"]

    (tmp_path / "ops.yaml").write_text(f"- func: fixed::triple.out{schema}")
    report = optrail.inspect(triple, (X,), kernels=["portable", tmp_path / "ops.yaml"])
    assert report.blocked_at is None and kinds(report) == {"not-run"}


@pytest.mark.pinned
def test_a_python_only_kernel_passes_with_the_optimized_list():
    if kernel_lists.checkout() is None:
        pytest.skip(f"the optimized list is absent: {kernel_lists.HOW_TO_GET}")
    report = optrail.inspect(Function(torch.fft.rfft), (X,), kernels=["optimized"])
    assert report.blocked_at is None and report.max_abs_error < 1e-5


def failing_pass(graph):
    raise RuntimeError("the pass broke")


class FailingPartitioner:
    def ops_to_not_decompose(self, program):
        raise RuntimeError("the partitioner broke")


@pytest.mark.parametrize(
    ("kind", "case"),
    [
        ("export-failed", model(lambda x: x if x.data_ptr() else -x, X)),
        ("edge-failed", model(torch.relu, X, partitioner=FailingPartitioner())),
        (
            "executorch-failed",
            model(
                torch.relu, X, backend_config=ExecutorchBackendConfig([failing_pass])
            ),
        ),
    ],
)
def test_an_unknown_failure_is_reported_and_verbose_shows_more(kind, case, capfd):
    (finding,) = inspect(case).findings
    assert (finding.kind, finding.stage) == (kind, kind.removesuffix("-failed"))
    assert finding.message and capfd.readouterr().err == ""
    optrail.inspect(*case[:2], **case[2], verbose=True)
    assert "Traceback" in capfd.readouterr().err


def test_every_piece_of_advice_is_tried():
    for name in ("test_causes", "test_exercises", "test_file_findings"):
        importlib.import_module(name)
    tried = {fault.kind for fault in FAULTS if fault.fixes} | CURED
    tried |= {"no-out-variant", "export-failed", "edge-failed", "executorch-failed"}
    tried |= {"quantized-import", "kernel-elsewhere"}  # In test_untouched.py.
    assert tried == {
        kind
        for kind, advice in ADVICE.items()
        if advice.fix and advice.stage != "elsewhere"
    }
    rewritten = importlib.import_module("test_causes").REWRITTEN
    assert {*rewritten, "aten::masked_select"} == set(REWRITES)
