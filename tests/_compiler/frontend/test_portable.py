"""ExecuTorch's runtime gives PyTorch's results on readings with a large offset."""

import pytest
import torch
import torch.nn.functional as F
from executorch.runtime import Runtime
from lowering import lowered
from support import Function
from torch import nn

from optrail._compiler.frontend.portable import for_portable_kernels
from optrail._compiler.ir.locations import Layer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def portable_forward(ready):
    return (
        Runtime.get()
        .load_program(ready.portable.pte.storage.data)
        .load_method("forward")
    )


def sums(x):
    pooled = F.adaptive_avg_pool1d(x, 1)
    return x.sum(2), x.sum(), x.mean((0, 2), True), x.mean(), x.cumsum(-1), pooled


def spreads(x):
    return x.var(2), x.std(), *torch.var_mean(x, -1, correction=0, keepdim=True)


def norms(x):
    short = x[..., :500]
    return (
        F.layer_norm(x, x.shape[2:]),
        F.group_norm(x, 1),
        F.instance_norm(x),
        F.instance_norm(short),
    )


@pytest.mark.parametrize(
    ("function", "rtol", "atol"),
    [(sums, 2e-7, 0), (spreads, 2e-6, 0), (norms, 0, 1e-5)],
)
def test_long_reductions_are_accurate_under_an_offset(function, rtol, atol):
    torch.manual_seed(0)
    x = 101325 + 3 * torch.randn(1, 2, 20_000)
    ready = lowered(Function(function), (x,))
    forward = portable_forward(ready)
    inputs = [x]
    if function is sums:
        inputs.append(x.index_fill(2, torch.tensor([7]), torch.inf))
    for x in inputs:
        exact = [y.float() for y in function(x.double())]
        torch.testing.assert_close(forward.execute([x]), exact, rtol=rtol, atol=atol)


def test_short_sums_and_sums_of_integers_keep_their_kernels():
    model = Function(lambda x, counts: (x.mean(0), counts.sum(0), x % 2))
    args = torch.ones(8, 100), torch.ones(100, dtype=torch.int64)
    assert for_portable_kernels(torch.export.export(model, args)) is None


def test_executorch_gets_right_operators_in_place_of_its_wrong_kernels():
    torch.manual_seed(0)

    def forward(self, x, count, divisor):
        norms = self.layer(x), self.group(x), self.instance(x)
        return *norms, count % 3, count % -3, count % divisor, x % 7

    parts = {"layer": nn.LayerNorm(8), "group": nn.GroupNorm(2, 4)}
    model = Function(forward, **parts, instance=nn.InstanceNorm1d(4, affine=True))
    for weight in model.requires_grad_(False).parameters():
        weight.uniform_(0.5, 1)
    count, divisor = torch.tensor([-7, 7, -6, 5, -1]), torch.tensor([3, -3, 3, 4, -4])
    args = 1013 + 0.5 * torch.randn(2, 4, 8), count, divisor
    ready = lowered(model, args)
    assert "aten::native_layer_norm.out" in ready.pte.operators
    assert Layer("layer (LayerNorm)", "layer") in ready.portable.origins.layers.values()
    exact = model.double()(args[0].double(), count, divisor)
    actual = portable_forward(ready).execute(args)
    torch.testing.assert_close(actual, exact, atol=1e-5, rtol=0, check_dtype=False)
