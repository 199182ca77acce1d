"""The caller's model ends as it began, and a second report equals the first."""

import copy
import functools
import threading

import pytest
import torch
from diagnosing import inspect, passes
from support import python
from torch import nn

from optrail._torch import eager
from optrail._torch.job import Entry

torch.manual_seed(0)
X = torch.rand(3, 4) + 1
pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit)")
SHARED = {}


class Indirect(nn.Module):
    def __init__(self, route):
        super().__init__()
        self.norm = norm = nn.BatchNorm1d(4)
        self.register_buffer("seen", seen := torch.zeros(()))
        SHARED["norm"] = norm
        self.call = {
            "lambda": lambda x: self.norm(x),
            "default": lambda x, layer=norm: layer(x),
            "global": lambda x: SHARED["norm"](x),
            "partial": functools.partial(lambda _, x: norm(x), 0),
            "tensor": lambda x: x + seen.add_(1),
            "scripted": torch.jit.script(nn.BatchNorm1d(4))
            if route == "scripted"
            else 0,
        }[route]

    def forward(self, x):
        return self.call(x)


class Renormed(nn.Module):
    def __init__(self, lock):
        super().__init__()
        self.table = nn.Embedding(3, 4, max_norm=0.1)
        self.fc = nn.utils.weight_norm(nn.Linear(4, 4))
        self.lock, self.history = lock, []

    def forward(self, x):
        self.history.append(1)
        return self.fc(self.table(x.long()))


MODELS = {
    route: functools.partial(Indirect, route)
    for route in ("lambda", "default", "global", "partial", "tensor", "scripted")
} | {
    "weight-norm": lambda: Renormed(None),
    "lock": lambda: Renormed(threading.Lock()),
}


def state(model):
    values = {name: value.clone() for name, value in model.state_dict().items()}
    modes = [part.training for part in model.modules()]
    modes += [weight.requires_grad for weight in model.parameters()]
    return values, modes, copy.copy(getattr(model, "history", []))


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_stand_in_may_be_run_and_changed(make):
    model = make()
    before = state(model)
    with eager.stand_in_for(Entry(model, (X,), {})) as stand_in:
        stand_in(X)
        changed = state(stand_in.eval().requires_grad_(False))
    torch.testing.assert_close(state(model), before, rtol=0, atol=0)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(changed[0], before[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lambda", "lock"])
def test_inspecting_and_trying_fixes_changes_nothing(name):
    model = MODELS[name]()
    before, report = state(model), inspect(model, X)
    torch.testing.assert_close(state(model), before, rtol=0, atol=0)
    assert report.blocked_at == "edge" and inspect(model, X) == report


@pytest.mark.slow
def test_a_layer_behind_a_lambda_is_the_models_own():
    assert passes(Indirect("lambda").eval(), X)


def test_a_model_that_can_be_copied_is_not_touched_even_meanwhile():
    model = Renormed(None)
    with eager.stand_in_for(Entry(model, (X,), {})) as stand_in:
        stand_in(X)
        assert model.history == [] and stand_in.history == [1]


QUANTIZE = """
import torch, optrail, executorch.exir
class Model(torch.nn.Module):
    def forward(self, x):
        ops = torch.ops.quantized_decomposed
        return ops.quantize_per_tensor(x, 0.1, 0, -128, 127, torch.int8)
def show(kernels):
    report = optrail.inspect(Model(), (torch.ones(3),), kernels=kernels)
    print(report.blocked_at, *(finding.kind for finding in report.findings))
    return report
assert show("portable") == show("portable")
import executorch.kernels.quantized
show("quantized")
"""


@pytest.mark.slow
def test_quantized_operators_need_their_import_however_often_they_are_inspected():
    """In a new process, since the import cannot be undone."""
    assert python("-c", QUANTIZE, check=True).stdout.splitlines() == [
        *["kernels kernel-elsewhere quantized-import"] * 2,
        "None",
    ]


@pytest.mark.slow
def test_state_on_a_class_or_in_a_global_is_named_and_put_back():
    class Counted(nn.Module):
        calls = 0

        def forward(self, x):
            Counted.calls += 1
            SHARED["calls"] = self.calls
            return x * (self.calls % 50 > 0)

    (found,) = inspect(Counted(), X).findings
    assert found.kind == "python-state" and "`Counted.calls`" in found.cause
    assert "`SHARED`" in found.cause and found.origins[0].code == "Counted.calls += 1"
    assert Counted.calls == 0 and "calls" not in SHARED
