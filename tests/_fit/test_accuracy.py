"""What `fit` says of a firmware's results: on data, without it, and when rounded."""

import json
import re

import numpy as np
import pytest
import torch
from firmware_forms import FORMS
from support import Function, lower
from toolchain import OnHost
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import optrail
from optrail._base import versions
from optrail._compiler.backend import translate
from optrail._compiler.frontend.original import Original
from optrail._fit import from_model, plain_c
from optrail._torch.job import make_job

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def ruined():
    """Two layers of large weights. Huge ones that cancel ruin the second in int8."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(48, 48), nn.Tanh(), nn.Linear(48, 32)).eval()
    with torch.no_grad():
        for each in model[0].parameters():
            each[24:] = each[:24]
        huge = 10 * torch.randn(32, 24)
        model[2].weight += torch.cat([huge, -huge], 1)
    return model.requires_grad_(False), (torch.randn(1, 48),)


def spoil(monkeypatch, old, new):
    def mistranslate(*arguments, **options):
        right = translate(*arguments, **options)
        wrong = new.join(right.files["model.c"].rsplit(old, 1))
        assert wrong != right.files["model.c"]
        right.files["model.c"] = wrong
        return right

    monkeypatch.setattr(plain_c, "translate", mistranslate)


@pytest.mark.parametrize("runtime", ["c", "executorch"])
def test_a_stream_is_reset_between_samples_and_scored(runtime):
    model = Function(
        lambda self, x: self.head(self.rnn(x)[0][:, -1]),
        rnn=nn.GRU(2, 4, batch_first=True),
        head=nn.Linear(4, 3, bias=False),
    )
    x = 3 * torch.randn(20, 4, 2)
    labels = model(x).argmax(1)
    assert len(labels.unique()) > 1
    labels[:5] = (labels[:5] + 1) % 3
    loader = DataLoader(TensorDataset(x, labels), batch_size=8)
    fit = optrail.fit(model, (x[:1],), stream=True, data=loader, runtime=runtime)
    assert fit.data == optrail.DataCheck(20, 1.0, 0.75, 0.75)
    assert 0 < fit.max_abs_error < 1e-6 and fit.errors[0].relative_error < 1e-5
    assert "accuracy is 75.0%" in " ".join(str(fit).split()) and not fit.warnings


def test_rounding_past_the_tolerance_exits_1_and_names_the_layer(cli, ruined, tmp_path):
    model, args = ruined
    x, source = torch.randn(50, 48), tmp_path / "m.pt2"
    torch.export.save(torch.export.export(model, args), source)
    np.savez(tmp_path / "d.npz", input=x)
    flags = ("fit", source, "--weights", "int8", "--data", tmp_path / "d.npz")
    result = cli(*flags, "-o", tmp_path / "a", "--json")
    report = json.loads(result.out)
    assert (result.code, report["fits"], report["exceeds"]) == (1, False, ["tolerance"])
    worst, other = report["weight_errors"]
    assert worst.startswith("2") and other.startswith("0")
    assert report["weight_errors"][worst] > 10 * report["weight_errors"][other]

    board = OnHost(tmp_path / "a")
    assert board.call("selftest") == 0
    ours, theirs = board.outputs(x, (32,)), model(x).numpy()
    assert report["data"] == {"samples": 50, "agreement": None}
    relative = np.sqrt(np.mean((ours - theirs) ** 2, 0)) / theirs.std(0)
    assert report["errors"][0]["relative_error"] == pytest.approx(relative.max(), 0.05)
    assert report["max_abs_error"] == pytest.approx(abs(ours - theirs).max(), 1e-2)

    advice = " ".join(report["advice"])
    assert "`--weights float32` would fit" in advice
    accept = re.search(r"`(--tolerance) (\S+)`", advice).groups()
    assert cli(*flags, "-o", tmp_path / "b", *accept).code == 0


def test_without_data_ordinary_rounding_passes_and_a_changed_class_does_not(ruined):
    model, args = ruined
    fit = optrail.fit(lower(model[0], *args), weights="int8")
    assert fit.fits is None and 1e-4 < fit.max_abs_error < 2e-2
    assert "2,304 weights as int8" in fit.changes[0]
    assert optrail.fit(fit.pte, weights="int8", tolerance=1e-4).fits is False
    classes = Function(lambda self, x: self.net(x).argmax(-1), net=model)
    fit = optrail.fit(classes, (torch.randn(30, 48),), weights="int8")
    text = " ".join(str(fit).split())
    assert re.match(
        r"Not accurate enough.* decisions of `?y`? change.* weights of `?net.2", text
    )


def test_a_bad_data_file_exits_2_and_writes_nothing(cli, tmp_path):
    np.savez(tmp_path / "d.npz", input=np.zeros((4, 3)))
    result = cli("fit", "-o", tmp_path / "out", "--data", tmp_path / "d.npz")
    assert (result.code, result.out) == (2, "") and "[recordings, 5, 1]" in result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("mistake", "weights", "caught"),
    [
        ("y[5] *= 1.01f;", "float32", "on the example, y differs"),
        ("y[5] *= 1.01f;", "int8", "on the example, y differs"),
        ("if (x[0] == 0) y[5] = 1e-7f;", "float32", "on zeros"),
        ("if (x[0] > 50) y[5] = 0;", "float32", "on a hundred times"),
        ("if (x[0] == 7) y[5] = 0;", "float32", "on your data, .* in recording 9"),
        ("\n#ifdef __arm__\ny[5] = 0;\n#endif\n", "float32", "on the example"),
        (
            "\n#ifdef __arm__\nif (x[0] == 3) y[5] = 0;\n#endif\n",
            "float32",
            "your data",
        ),
    ],
)
def test_wrong_c_is_never_written_however_small_its_outputs(
    mistake, weights, caught, tiny_outputs, monkeypatch, tmp_path
):
    spoil(monkeypatch, "return 0;", f"{mistake} return 0;")
    data, folder = torch.rand(10, 48), tmp_path / "out"
    data[1, 0], data[8, 0] = 3, 7
    options = {"runtime": "c", "weights": weights, "data": data, "output": folder}
    with pytest.raises(optrail.InputError, match=caught):
        optrail.fit(tiny_outputs, (torch.ones(1, 48),), **options)
    assert not folder.exists()


@pytest.fixture(scope="module")
def tiny_outputs():
    torch.manual_seed(0)
    layer = nn.Linear(48, 32, bias=False).requires_grad_(False)
    layer.weight *= 1e-6
    return lower(layer, torch.ones(1, 48))


@pytest.mark.parametrize(
    ("old", "new", "caught"),
    [
        (
            "model_reset(void) {",
            "model_reset(void) { static int n; if (n++) return;",
            "reset",
        ),
        (
            "return 0;",
            "static int n; if (++n == 500) y[0] += 9; return 0;",
            "a long run",
        ),
    ],
)
def test_c_that_goes_wrong_later_gives_way_to_executorch(old, new, caught, monkeypatch):
    spoil(monkeypatch, old, new)
    fit = optrail.fit(FORMS["stateful"]().pte)
    assert fit.runtime == "executorch" and caught in fit.runtimes["c"].refusal


def test_a_stream_that_holds_only_for_its_window_is_refused_or_says_so():
    rnn, x = nn.RNN(2, 3), torch.randn(4, 1, 2)
    sequence = Function(lambda self, x: self.rnn(x)[0] / len(x), rnn=rnn)
    (warning,) = optrail.fit(sequence, (x,), stream=True).warnings
    assert warning.startswith("Call `model_reset` after every 4 time steps")
    with pytest.raises(optrail.InputError, match="on your data, y differs"):
        optrail.fit(sequence, (x,), stream=True, data=torch.randn(1, 9, 2))
    final = Function(lambda self, x: self.rnn(x)[0][-1] / len(x), rnn=rnn)
    with pytest.raises(optrail.InputError, match="long stream.*the window's length"):
        optrail.fit(final, (torch.randn(1200, 1, 2),), stream=True)


def test_raw_readings_through_a_norm_are_right_on_both_runtimes():
    raw = 1013 + 0.5 * torch.randn(5, 3, 8)
    fit = optrail.fit(nn.LayerNorm(8), (raw[0],), data=raw)
    assert fit.runtime == "c"
    assert all(figures.max_abs_error < 1e-3 for figures in fit.runtimes.values())
    fit = optrail.fit(lower(nn.LayerNorm(8), raw[0]), data=raw)
    if versions.at_least("executorch", (1, 6)):  # Its layer norm is mended.
        assert fit.runtime == "c" and fit.max_abs_error < 1e-3 and not fit.warnings
    else:
        assert fit.runtime == "c" and "ExecuTorch's own kernel" in fit.warnings[0]


def test_weights_past_the_limit_are_refused_before_the_model_runs():
    model = Function(lambda self, x: 1 / 0, rnn=nn.LSTM(16, 640))
    with pytest.raises(optrail.InputError, match="limit is 4,194,304; use --weights"):
        optrail.fit(model, (torch.ones(1),))
    for options in ({"weights": "int8"}, {"flash": "8M"}):
        with pytest.raises(optrail.InputError, match="ZeroDivisionError"):
            optrail.fit(model, (torch.ones(1),), **options)


def test_a_front_end_that_changes_the_result_gives_no_firmware(monkeypatch):
    other, real = make_job(nn.Linear(2, 2), (torch.ones(2),)), from_model.lower

    def lower_another(job, original, **options):
        return real(other, Original(other.entries["forward"], 10), **options)

    monkeypatch.setattr(from_model, "lower", lower_another)
    with pytest.raises(optrail.InputError, match="C: it does not.*Torch: it does not"):
        optrail.fit(nn.Linear(2, 2), (torch.ones(2),))
