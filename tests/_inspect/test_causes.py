"""Faults that look like others get their true cause, a line, and a fix that works."""

import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diagnosing import cures, inspect, lines, only, passes, problems, run, value
from executorch import exir
from support import Function, outputs_of
from torch import nn
from torch.export import Dim

import optrail

torch.manual_seed(0)
X = torch.randn(2, 4)
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def through_numpy(x):
    return torch.tensor(np.sin(x))  # not a PackedSequence, nor data-dependent


def branch(self, x):
    return self.join.add(x, x) if x.sum() > 0 else x  # pack_padded_sequence


def own_words(x):
    if torch.compiler.is_exporting():
        raise ValueError("Constraints violated: a data-dependent expression")
    return x


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (through_numpy, "leaves-pytorch"),
        (
            Function(branch, join=torch.ao.nn.quantized.FloatFunctional()),
            "data-dependent",
        ),
        (own_words, "export-failed"),
    ],
)
def test_comments_helpers_and_the_models_own_words_do_not_decide(model, kind):
    assert len(lines(only(inspect(model, X), kind, "export"))) == 1


@cures("leaves-pytorch")
def test_numpy_in_the_model_and_as_an_input():
    report = inspect(lambda a: torch.from_numpy(a).sin(), X.numpy())
    fix = only(report, "leaves-pytorch", "export").fix
    assert passes(lambda x: value(fix, "torch.sin", x=x), X)


@cures("unregistered-class")
def test_dataclasses_nested_and_as_an_output():
    @dataclasses.dataclass
    class Inner:
        h: torch.Tensor

    @dataclasses.dataclass
    class Outer:
        inner: Inner

    given = Outer(Inner(X.clone()))
    report = inspect(lambda state: state.inner.h.add_(1) * 2, given)
    fix = only(report, "unregistered-class", "export").fix
    assert fix.endswith("Also register `Inner`.") and torch.equal(given.inner.h, X)
    run(fix, "torch.export.register", Outer=Outer)
    fix = only(inspect(lambda x: Inner(x + 1), X), "unregistered-class", "export").fix
    run(fix, "torch.export.register", Inner=Inner)
    assert passes(lambda state: Inner(state.inner.h * 2), given)


@cures("scripted-part")
def test_a_scripted_part_is_named_and_a_traced_one_passes():
    scripted = torch.jit.script(nn.Linear(4, 2))
    model = nn.Sequential(nn.ReLU(), nn.Sequential(scripted))
    assert "`1.0 (Linear)`" in only(inspect(model, X), "scripted-part", "export").cause
    model[1] = nn.Linear(4, 2)
    model[1].load_state_dict(scripted.state_dict())
    assert passes(model, X)
    traced = torch.jit.trace(nn.Linear(4, 4), X)
    assert passes(nn.Sequential(traced, nn.ReLU()), X)
    beside = Function(
        lambda s, x: s.part(x) if x.sum() > 0 else -s.part(x), part=traced
    )
    only(inspect(beside, X), "data-dependent", "export")


@cures("causal-mask")
@pytest.mark.parametrize("causal", [True, False])
def test_a_decoders_mask_gets_its_own_flag_with_the_true_value(causal):
    layer = nn.TransformerDecoderLayer(4, 1, 2, batch_first=True)
    mask = torch.ones(2, 2, dtype=torch.bool).triu(1)

    def model(**flag):
        return Function(
            lambda s, x, mask: s.decoder(x, x * 2, tgt_mask=mask, **flag),
            decoder=nn.TransformerDecoder(layer, 1),
        )

    found = only(
        inspect(model(), X[None], mask if causal else mask.T.contiguous()),
        "causal-mask",
        "export",
    )
    assert f"`tgt_is_causal={causal}`" in found.fix and "matches eager" in found.fix
    assert "s.decoder" in lines(found)[0]
    if causal:
        assert passes(model(**{"tgt_is_causal": True}), X[None], mask)


@cures("example-size-one")
@pytest.mark.parametrize("size", [Dim("batch", max=4), Dim.DYNAMIC(max=4)])
def test_a_dynamic_size_of_one_is_not_blamed_on_a_loop(size):
    cell, shapes = nn.RNNCell(4, 2), ({0: size}, {0: size})
    report = inspect(cell, X[:1], torch.ones(1, 2), dynamic_shapes=shapes)
    fix = only(report, "example-size-one", "export").fix
    assert "matches eager" in fix and "as_s" not in fix
    assert passes(cell, X, torch.ones(2, 2), dynamic_shapes=shapes)


@pytest.mark.slow
def test_what_waits_behind_a_fix_is_reported_with_it():
    shapes = (({0: Dim("time", max=4)},),)
    report = inspect(outputs_of(nn.RNN(4, 2)), X[:1], dynamic_shapes=shapes)
    assert problems(report) == ["example-size-one", "length-not-dynamic"]
    assert "matches eager" in report.findings[1].fix


def first_rows(x):
    count = int(x.shape[0])
    return x.sum(0) / count


def by_size(x):
    if x.shape[0] > 4:
        return x + 1
    return x


@cures("size-condition", "bad-dynamic-shapes")
def test_a_line_that_fixes_or_restricts_a_size_is_named():
    x, shapes = torch.rand(6, 2), (({0: Dim("n", max=8)},),)
    found = only(
        inspect(first_rows, x, dynamic_shapes=shapes), "length-not-dynamic", "export"
    )
    assert lines(found) == ["count = int(x.shape[0])"] and "as_s" not in found.fix
    assert passes(lambda x: x.sum(0) / x.shape[0], x, dynamic_shapes=shapes)
    found = only(inspect(by_size, x, dynamic_shapes=shapes), "size-condition", "export")
    assert lines(found) == ["if x.shape[0] > 4:"]
    assert passes(by_size, x, dynamic_shapes=(({0: run(found.fix, "n =")["n"]},),))
    for wrong in ({"y": None}, (({0: Dim("n", max=4)},),)):
        only(inspect(by_size, x, dynamic_shapes=wrong), "bad-dynamic-shapes", "export")


CUBE = torch.rand(1, 2, 4, 3, 5)
REWRITTEN = {
    "aten::sort": (lambda x: x.sort(0, descending=True).values, X, lambda y: y.values),
    "aten::argsort": (lambda x: torch.argsort(x, dim=1), X, None),
    "aten::median": (torch.median, X, None),
    "aten::cumprod": (lambda x: x.cumprod(1), X, None),
    "aten::avg_pool3d": (nn.AvgPool3d((2, 2, 3), 1, (1, 0, 1)), CUBE, None),
    "aten::max_pool3d": (nn.MaxPool3d(2), CUBE, None),
}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "x", "then"), REWRITTEN.values(), ids=REWRITTEN)
def test_a_replacement_is_for_the_very_call_and_has_been_tried(model, x, then):
    fix = inspect(model, x).findings[0].fix
    assert "matches eager" in fix
    result = value(fix.partition("Replace the call with")[2], "", x=x)
    torch.testing.assert_close(then(result) if then else result, model(x))


@pytest.mark.slow
def test_a_replacement_that_fails_is_not_offered():
    report = inspect(nn.AvgPool3d(2, divisor_override=3), CUBE)
    assert "avg_pool2d" not in only(report, "missing-kernel", "kernels").fix


@pytest.mark.slow
def test_an_exported_program_gets_a_tried_replacement_too():
    exported = torch.export.export(Function(lambda x: x.sort(descending=True)[0]), (X,))
    fix = only(optrail.inspect(exported), "missing-kernel", "kernels").fix
    assert "largest=True" in fix and "matches eager" in fix


@pytest.mark.slow
def test_pytorchs_own_decomposition_is_offered_if_it_runs():
    model = Function(lambda x: F.adaptive_max_pool2d(x[None], (1, 2)))
    fix = inspect(model, X).findings[0].fix
    exported = run(fix, "exported =", exported=torch.export.export(model, (X,)))[
        "exported"
    ]
    assert optrail.inspect(exported).max_abs_error < 1e-5


@cures("not-core-kernel-fails")
def test_letting_an_operator_through_is_advised_only_if_that_works():
    mask = torch.ones(3, 2, 4, dtype=torch.bool)
    report = inspect(lambda x, mask: x.masked_select(mask), X, mask)
    fix = only(report, "not-core-kernel-fails", "edge").fix
    assert passes(lambda x, mask: value(fix, "x.expand", x=x, mask=mask), X, mask)
    fix = only(inspect(torch.masked_select, X, X > 0), "not-core", "edge").fix
    assert "exception_list" in fix and "matches eager" in fix


@cures("distribution-checks")
def test_sampling_gets_the_formula_for_its_own_operator():
    p, u = torch.tensor([[1.0, 0, 3]]), torch.linspace(0.005, 0.995, 100)[:, None]
    found = only(inspect(lambda p: p.multinomial(1), p), "random", "edge")
    assert "p.multinomial(1)" in lines(found)[0]

    def sample(p, u):
        return value(found.fix, "(p.cumsum", p=p, u=u)

    assert sample(p, u).flatten().bincount().tolist() == [25, 0, 75]
    assert passes(sample, p, u[:1])
    assert "(1 - u).log()" in only(inspect(F.gumbel_softmax, X), "random", "edge").fix
    for checked in (True, False):
        report = inspect(
            lambda x, c=checked: torch.distributions.Normal(x, 1, c).rsample(), X
        )
        assert "mean + std * noise" in report.findings[0].fix
        assert checked or problems(report) == ["random"]


@cures("stft", "istft")
def test_spectrograms_get_one_finding_and_a_convolution_that_equals_them():
    sizes = {"n_fft": 8, "hop": 2, "window": torch.hann_window(8)}
    audio, window = torch.randn(1, 16), sizes["window"]

    def stft(x):
        return torch.stft(x, 8, 2, window=window, return_complex=True)

    def istft(real, imag):
        return torch.istft(torch.complex(real, imag), 8, 2, window=window)

    found = only(inspect(lambda x: stft(x).abs(), audio), "stft", "edge")
    assert lines(found)[0].startswith("return torch.stft")
    shapes = (({1: Dim("samples", min=12, max=32)},),)
    only(
        inspect(lambda x: stft(x).abs(), audio, dynamic_shapes=shapes), "stft", "export"
    )
    rows = run(found.fix, "k =", "rows =", **sizes)["rows"]

    def forward(x):
        padded = F.pad(x, (4, 4), mode="reflect")
        names = run(found.fix, "real, imag =", x=padded, rows=rows, hop=2)
        return names["real"], names["imag"]

    real, imag = (part.contiguous() for part in forward(audio))
    torch.testing.assert_close(torch.complex(real, imag), stft(audio))
    assert passes(forward, audio)

    fix = only(inspect(istft, real, imag), "istft", "edge").fix
    once = run(fix, "k =", "twice =", "rows =", **sizes)

    def backward(real, imag):
        names = once | {"real": real, "imag": imag}
        return run(fix, "y =", "overlap =", "audio =", **names)["audio"]

    torch.testing.assert_close(backward(real, imag), audio)
    assert passes(backward, real, imag)


@cures("ambiguous-layout")
def test_one_channel_in_channels_last_form():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import (
        XnnpackPartitioner,
    )

    x = torch.rand(2, 1, 5, 3).to(memory_format=torch.channels_last)
    model, settings = nn.Conv2d(1, 2, 1), {"partitioner": XnnpackPartitioner()}
    fix = only(inspect(model, x, **settings), "ambiguous-layout", "execute").fix
    assert passes(model, value(fix, "x.clone", x=x), **settings)


@cures("no-fake-kernel")
def test_a_custom_operator_without_a_fake_kernel():
    @torch.library.custom_op("causes::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    only(inspect(lambda x: double(x), X), "no-fake-kernel", "export")
    double.register_fake(lambda x: torch.empty_like(x))
    only(inspect(lambda x: double(x), X), "no-out-variant", "executorch")


@pytest.mark.slow
def test_a_static_model_that_passes_is_exported_and_lowered_once(monkeypatch):
    calls = []

    def counted(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, **k: calls.append(name) or real(*a, **k)
        )

    counted(torch.export, "export")
    counted(exir, "to_edge")
    only(inspect(outputs_of(nn.RNN(1, 1)), torch.ones(16, 1)), "unrolled", None)
    assert calls == ["export", "to_edge"]


@cures("inexact-norm", "integer-remainder")
def test_kernels_that_are_known_to_be_wrong_are_named():
    def stock(x, i):
        norms = F.layer_norm(x, [8]), F.group_norm(x, 2), F.instance_norm(x)
        return *norms, i % 3, x % 3

    args = 1013 + torch.randn(1, 2, 8) / 2, torch.arange(-4, 4)
    report = inspect(stock, *args)
    _, remainder, norm = report.findings
    assert problems(report) == ["mismatch", "integer-remainder", "inexact-norm"]
    assert len(norm.operators) == 3 and "norms = " in lines(norm)[0]
    assert remainder.operators == ("aten::remainder.Scalar_out",)

    def written_out(x, i):
        y = run(norm.fix, "x = ", "y = ", x=x, dims=[-1], eps=1e-5)["y"]
        return y, value(remainder.fix, "(x.fmod", x=i, n=3)

    expected = stock(*args)
    torch.testing.assert_close(
        written_out(*args), (expected[0], expected[3]), atol=2e-3, rtol=0
    )
    assert passes(written_out, *args)
