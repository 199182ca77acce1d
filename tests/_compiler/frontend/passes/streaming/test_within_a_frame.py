"""Every operator of plain C streams when it works along other axes than time."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from small_streams import check_stream, weight
from torch.utils._python_dispatch import TorchDispatchMode

from optrail._compiler.frontend.c_kernels import base_name
from optrail._compiler.operators import OPERATORS

aten = torch.ops.aten
#: The batch, channels, time and frequency.
SHAPE = (1, 4, 9, 6)
TABLE = torch.tensor([4, 0, 3])


def frames(x):
    """With time as the batch."""
    return x[0].transpose(0, 1).contiguous()


def places(x, count):
    """Indices below ``count`` that depend on the data."""
    return (x.abs() * 3).long() % count


def folded(x):
    size = x.shape[2], 6
    return F.fold(F.unfold(x, (1, 3), padding=(0, 1)), size, (1, 3), padding=(0, 1))


def instance_norm(x):
    """As export writes it, with the batch among the channels."""
    gains = weight(4).repeat(len(x))
    y, *_ = aten._native_batch_norm_legit(
        x.view(1, -1, 6), gains, gains, True, 0.1, 1e-5
    )
    return y.view(x.shape)


def by_strides(x):
    return x.as_strided((4, x.shape[2], 2, 3), (x.shape[2] * 6, 6, 2, 1))


FUNCTIONS = {
    "stack": lambda x: (
        torch.stack([x[0], x[0].sin(), x[0]], 1),
        torch.stack([x, torch.ones(x.shape)], 2).transpose(1, 2).flatten(1, 2),
        torch.stack([x[0, 0], x[0, 1]]),
        torch.stack([x, -x], -1),
    ),
    "neighbours": lambda x: (
        F.unfold(x, (1, 3), padding=(0, 1)).view(1, 12, *x.shape[2:]),
        F.unfold(x, (1, 2), dilation=(1, 3), stride=(1, 2)),
        x.unfold(3, 3, 2),
        folded(x),
    ),
    "parts": lambda x: (
        *x.split([1, 3], 1),
        x[:, 1, :, 1::2].unsqueeze(0).squeeze(1),
        torch.cat([x, x.flip(1, 3)], 3).roll(2, 3),
        x.select_scatter(x[:, 0], 1, 2).slice_scatter(x[..., :2], 3, 1, 3),
        x[0, 0].t().repeat(2, 1).expand(3, -1, -1).permute(2, 0, 1),
        aten.copy(aten.alias(x).detach().clone(), x[:, :1]).to(torch.int32),
    ),
    "by strides": lambda x: (x.diagonal(1, 1, 3), by_strides(x)),
    "by tables": lambda x: (
        x[..., TABLE],
        x[:, TABLE % 4, :, TABLE],
        x.permute(0, 2, 1, 3)[:, :, TABLE % 4, TABLE],
        x.index_select(3, TABLE),
        x.gather(1, places(x, 4)),
        F.embedding(places(x, 5), weight(5, 2)),
        aten.index_put(x, [None, None, None, TABLE], x[..., :3]),
        aten.index_put(x, [None, TABLE[1:]], weight(2, 1, 6), True),
        x.index_put([x > 0], torch.tensor(2.0)),
    ),
    "filling": lambda x: (
        x + torch.full_like(x, 2) + torch.full(x.shape, 3) + torch.arange(6),
        aten.fill(x, 1) * aten.scalar_tensor(2) + torch.empty(x.shape).fill_(1),
        x.masked_fill(x > 0, 1).where(x < 1, x // 2),
    ),
    "padding": lambda x: (
        F.pad(x, (1, 2, 0, 0, 1, 0)),
        *(
            F.pad(y, amounts, mode)
            for mode in ("reflect", "replicate")
            for y, amounts in [
                (x[0], (2, 1)),
                (x, (2, 1, 0, 0)),
                (x[None], (2, 1, 0, 0, 1, 1)),
            ]
        ),
    ),
    "resampling": lambda x: (
        F.interpolate(x, scale_factor=(1, 2)),
        F.pixel_shuffle(frames(x)[..., None], 2),
        F.adaptive_avg_pool2d(x, (x.shape[2], 4)),
        F.avg_pool2d(x, (1, 2)),
        F.max_pool2d(x, (1, 3), (1, 2)),
    ),
    "products": lambda x: (
        F.linear(x, weight(3, 6), weight(3)),
        weight(3, 4) @ x[0, :, :, 0],
        frames(x) @ frames(x).mT,
        F.conv1d(frames(x), weight(2, 4, 3)),
        F.conv_transpose2d(x, weight(4, 2, 1, 3), stride=(1, 2)),
    ),
    "reductions": lambda x: (
        *(reduce(x, 3) for reduce in (torch.sum, torch.mean, torch.prod, torch.var)),
        *(reduce(x, 1) for reduce in (torch.amax, torch.amin)),
        *(reduce(x, 1, True) for reduce in (torch.argmax, torch.argmin)),
        *x.max(1),
        *x.min(3),
        *torch.var_mean(x, (1, 3)),
        *x.topk(2, 3),
        (x > 1).any(1),
    ),
    "along lines": lambda x: (
        x.softmax(1),
        x.log_softmax(3),
        x.cumsum(3),
        x.logcumsumexp(1),
    ),
    "norms": lambda x: (
        F.layer_norm(x, [6], weight(6)),
        F.group_norm(frames(x), 2, weight(4), weight(4)),
        instance_norm(frames(x)),
        aten._native_batch_norm_legit_no_training(
            x, None, None, weight(4), weight(4) + 2, 0.1, 1e-5
        )[0],
    ),
    "spectra": lambda x: (
        torch.view_as_real(torch.fft.rfft(x)),
        torch.fft.irfft(torch.view_as_complex(x.view(*x.shape[:3], 3, 2))),
    ),
}
#: These are added when a graph is lowered, and are in none that is streamed.
ONLY_IN_A_PTE = ("dim_order_ops::", "executorch_prim::", "aten::sym_size")


def elementwise_call(name):
    """A function that applies the operator, or None if that is not elementwise."""
    family = getattr(aten, name.removeprefix("aten::"), None)
    overloads = [getattr(family, each) for each in family.overloads()] if family else []
    for overload in overloads:
        required = [
            str(argument.type)
            for argument in overload._schema.arguments
            if not argument.has_default_value()
        ]
        if torch.Tag.pointwise not in overload.tags or overload._schema.is_mutable:
            continue
        for dtype in (torch.float32, torch.bool):

            def call(x, overload=overload, required=required, dtype=dtype):
                y = x > 0 if dtype == torch.bool else x
                return overload(*(y if kind == "Tensor" else 2 for kind in required))

            with contextlib.suppress(RuntimeError):
                call(torch.ones(2))
                return call
    return None


NAMES = {base_name(name) for name in OPERATORS if not name.startswith(ONLY_IN_A_PTE)}
ELEMENTWISE = [call for name in sorted(NAMES) if (call := elementwise_call(name))]
FUNCTIONS["elementwise"] = lambda x: (
    *(call(x) for call in ELEMENTWISE),
    x.clamp(0, 1),
)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_work_within_a_frame_streams_with_no_delay(name):
    def after_a_causal_layer(x):
        earlier = F.pad(x, (0, 0, 1, 0))[:, :, :-1]
        return FUNCTIONS[name](x + earlier)

    assert check_stream(after_a_causal_layer, SHAPE, axis=2) == (1, 0)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(base_name(func._schema.name).removesuffix("_"))
        return func(*args, **kwargs or {})


def test_those_functions_use_every_operator_of_plain_c():
    with Calls() as calls:
        for function in FUNCTIONS.values():
            function(torch.randn(SHAPE))
    assert {name.removesuffix("_") for name in NAMES} <= calls.names
