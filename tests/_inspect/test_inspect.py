import copy
import json
import os
import threading

import pytest
import torch
import torch.nn.functional as F
from executorch import exir
from support import Function, lower, outputs_of
from torch import nn

import optrail
from optrail._inspect.model import exporting
from optrail._torch import runtime

torch.manual_seed(0)
X = torch.randn(2, 4)
STEPS = torch.randn(2, 1, 2)


def rnn(layer, dtype=torch.float32):
    return outputs_of(layer).to(dtype), (STEPS.to(dtype),)


FINE = {
    "lstm-half": (*rnn(nn.LSTM(2, 3), torch.float16), "aten::sigmoid.out"),
    "lstm-double": (*rnn(nn.LSTM(2, 3), torch.float64), "aten::sigmoid.out"),
    "lstm-bfloat16": (*rnn(nn.LSTM(2, 3), torch.bfloat16), "aten::sigmoid.out"),
    "lstm-no-bias": (*rnn(nn.LSTM(2, 3, bias=False)), "aten::mm.out"),
    "lstm-both-ways": (*rnn(nn.LSTM(2, 3, bidirectional=True)), "aten::flip.out"),
    "gru": (*rnn(nn.GRU(2, 3)), "aten::sub.out"),
    "nested-state": (
        nn.LSTM(2, 3),
        (STEPS, (torch.ones(1, 1, 3), torch.zeros(1, 1, 3))),
        "aten::view_copy.out",
    ),
    "dict": (
        Function(lambda d: {"y": d["b"] - d["a"]}),
        ({"b": X, "a": X * 3},),
        "aten::sub.out",
    ),
    "numbers": (
        Function(lambda x, n, on, no: x * n if on else x),
        (X, 3, True, None),
        "aten::mul.out",
    ),
    "float-input": (Function(lambda x, gain: x * gain), (X, 0.5), "aten::mul.out"),
    "cast": (
        Function(lambda x: x.float() * 0.5),
        (X.short(),),
        "dim_order_ops::_to_dim_order_copy.out",
    ),
    "odd-names": (
        Function(lambda x: (x.topk(2).values, x.max(1).values)),
        (X,),
        "aten::max.dim_max",
    ),
    "integers": (Function(lambda x: x.cumsum(0)), (X > 0,), "aten::cumsum.out"),
    "nan": (Function(torch.log), (X,), "aten::log.out"),
    "normalize": (Function(F.normalize), (X,), "aten::pow.Tensor_Scalar_out"),
    "training-without-effect": (
        nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        (X[None],),
        "aten::bmm.out",
    ),
    "no-statistics": (nn.InstanceNorm1d(2).eval(), (X[None],), "aten::view_copy.out"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "args", "operator"), FINE.values(), ids=FINE)
def test_sound_models_pass_without_warnings(model, args, operator):
    report = optrail.inspect(model, args)
    assert [f for f in report.findings if f.severity != "note"] == []
    assert operator in report.operators and report.max_abs_error is not None
    assert [stage.name for stage in report.stages] == ["ATen", "Edge", "ExecuTorch"]


@pytest.mark.slow
def test_a_model_with_no_operators():
    report = optrail.inspect(nn.Identity(), (X,))
    assert (report.blocked_at, report.operators, report.max_abs_error) == (None, [], 0)


@pytest.mark.slow
def test_keyword_inputs_in_any_order():
    class Model(nn.Module):
        def forward(self, x, *, gain, offset):
            return x * gain - offset

    report = optrail.inspect(Model(), (X,), {"offset": X + 1, "gain": X * 2})
    assert report.blocked_at is None and report.max_abs_error < 1e-6


@pytest.mark.slow
def test_every_culprit_is_named_with_its_line():
    def forward(x):
        a = x.cumprod(0)
        b = x.unfold(1, 4, 4)[:, 0]
        return (a + b).sort().values

    report = optrail.inspect(Function(forward), (X,))
    assert report.blocked_at == "edge" and [s.name for s in report.stages] == ["ATen"]
    assert report.culprits == [
        "aten::cumprod.default",
        "aten::unfold.default",
        "aten::sort.values",
    ]
    assert [finding.origins[0].code for finding in report.findings] == [
        "a = x.cumprod(0)",
        "b = x.unfold(1, 4, 4)[:, 0]",
        "return (a + b).sort().values",
    ]


@pytest.mark.slow
def test_lines_and_modules_are_the_users():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(nn.Linear(4, 4))

        def forward(self, x):
            return self.block(x)

    (origin,) = optrail.inspect(Model(), (X,)).stages[-1].origins("aten::addmm.out")
    line = Model.forward.__code__.co_firstlineno + 1
    assert origin == optrail.Origin(
        "aten::linear.default",
        "block.0 (Linear)",
        f"test_inspect.py:{line}",
        "return self.block(x)",
    )


@pytest.mark.slow
def test_a_stock_layer_is_not_blamed_on_the_line_that_inspects_it():
    (origin,) = optrail.inspect(nn.ReLU(), (X,)).stages[0].origins("aten::relu")
    assert origin.source == ""


@pytest.mark.slow
def test_an_untaken_branch_counts_and_has_its_line():
    def in_order(t):
        return t.sort()[0]

    model = Function(lambda x: torch.cond(x.sum() > 0, lambda t: -t, in_order, (x,)))
    report = optrail.inspect(model, (X.abs(),))
    assert report.missing == ["aten::sort.values"]
    assert report.findings[0].origins[0].code == "return t.sort()[0]"


@pytest.mark.slow
def test_recording_lines_cannot_block_a_model(monkeypatch):
    def broken(file):
        raise RuntimeError("the API has moved")

    monkeypatch.setattr(exporting, "is_users", broken)
    assert optrail.inspect(nn.ReLU(), (X,)).max_abs_error == 0


@pytest.mark.slow
def test_further_methods_are_checked_and_run():
    noisy = (Function(lambda x: x + torch.rand(2, 4)), (X,))
    report = optrail.inspect(nn.ReLU(), (X,), methods={"noisy": noisy})
    assert report.methods == ("forward", "noisy") and report.blocked_at == "compare"
    assert {"aten::relu.out", "aten::rand.out"} <= set(report.operators)


@pytest.mark.slow
def test_a_delegate_is_opened_for_a_model_but_not_for_a_file():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
        XnnpackPartitioner,
    )

    model = nn.Linear(4, 2)
    report = optrail.inspect(model, (X,), partitioner=XnnpackPartitioner())
    assert report.blocked_at is None and report.max_abs_error < 1e-5
    (delegate,) = json.loads(report.to_json())["stages"][-1]["delegates"]
    assert delegate == {
        "backend": "XnnpackBackend",
        "operators": ["aten::linear.default"],
    }

    exported = torch.export.export(model, (X,))
    edge = exir.to_edge_transform_and_lower(
        exported, partitioner=[XnnpackPartitioner()]
    )
    pte = edge.to_executorch().buffer
    assert "the file does not say" in str(optrail.inspect(pte))
    statuses = {(c.figure, c.status) for c in optrail.budget(pte).caveats}
    assert ("method_allocator_bytes", "lower bound") in statuses


@pytest.mark.slow
def test_hazards_that_a_file_shows(walk):
    def kinds(model, x):
        return [finding.kind for finding in optrail.inspect(lower(model, x)).findings]

    assert optrail.inspect(walk.pte).findings == ()
    assert kinds(nn.Dropout(), X) == ["training-mode"]
    assert kinds(outputs_of(nn.RNN(4, 3)), torch.ones(16, 4)) == ["unrolled"]
    assert kinds(Function(lambda s, x: s.total.add_(x) * 2, total=X * 0), X) == [
        "uninitialised-state"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("lock", [None, threading.Lock()], ids=["copied", "uncopyable"])
def test_the_model_and_its_inputs_are_not_changed(lock):
    def forward(self, x):
        self.calls += 1
        return self.norm(x.add_(1))

    model = Function(forward, norm=nn.BatchNorm1d(4), calls=0, lock=lock).train()
    x, state, rng = X.clone(), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert optrail.inspect(model, (x,)).blocked_at == "edge"
    assert model.training and model.calls == 0 and not model.norm._forward_pre_hooks
    torch.testing.assert_close(
        (model.state_dict(), x, torch.get_rng_state()), (state, X, rng)
    )


@pytest.mark.slow
def test_an_exported_program_keeps_its_state():
    model = Function(lambda self, x: self.total.add_(x) * 2, total=torch.ones(2, 4))
    exported = torch.export.export(model, (X,))
    assert optrail.inspect(exported).findings[0].kind == "lost-initial-value"
    assert exported.state_dict["total"].eq(1).all()


@pytest.mark.slow
def test_the_step_limit_and_its_override(monkeypatch):
    model, args = outputs_of(nn.RNN(1, 1, 2)), (torch.ones(2, 1),)
    exported = torch.export.export(model, args)
    assert optrail.inspect(model, args, max_steps=4).blocked_at is None
    with pytest.raises(
        optrail.InputError, match="4 steps or more, over the limit of 3"
    ):
        optrail.inspect(exported, max_steps=3)
    monkeypatch.delattr(torch.export, "export")  # It must refuse before exporting.
    with pytest.raises(optrail.InputError, match="over the limit of 5,000"):
        optrail.inspect(model, (torch.ones(2501, 1),))


@pytest.mark.slow
def test_a_crashing_runtime_is_a_finding(monkeypatch):
    monkeypatch.setattr(runtime, "_serve", lambda *request: os.kill(os.getpid(), 9))
    (finding,) = optrail.inspect(nn.ReLU(), (X,)).findings
    assert finding.stage == "execute" and "crashed" in finding.message


@pytest.mark.slow
def test_running_without_fork(monkeypatch):
    monkeypatch.setattr(runtime, "_FORK", False)
    assert optrail.inspect(nn.ReLU(), (X,)).max_abs_error == 0
