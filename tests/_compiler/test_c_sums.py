"""Reductions keep a small signal on a large offset, however the C is compiled."""

import functools

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_builds import m4_image, object_file, pc_program
from c_host import sources

from optrail._pte.reader import load_pte
from optrail._target.emulator import Emulator
from optrail._target.interface import interface_of

pytestmark = pytest.mark.slow

SHAPE = (1, 2, 40, 100)
LENGTH = 4000
BUILDS = [
    ("gcc", "pc", "-O2"),
    ("gcc", "pc", "-O3 -ffast-math"),
    ("clang", "pc", "-O3 -ffast-math"),
    ("gcc", "m4", "-O3 -ffast-math"),
    ("clang", "m4", "-O3 -ffast-math"),
]
SHORT_MEANS = (3, 5, 7, 100)


def reductions(call, planes, rows, short_rows):
    """Each result by name. ``rows`` has the elements of ``planes``, a row to each."""
    results = {
        "sum": call("sum.IntList_out", rows, [1]),
        "mean": call("mean.out", rows, [1]),
        "strided mean": call("mean.out", planes, [2]),
        "var": call("var.correction_out", rows, [1], 1),
        "cumsum": call("cumsum.out", rows, 1),
        "pool": call("avg_pool2d.out", planes, [20, 50]),
        "adaptive pool": call("_adaptive_avg_pool2d.out", planes, [3, 1]),
        "softmax": call("_softmax.out", rows, 1, False),
        "log softmax": call("_log_softmax.out", rows, 1, False),
    }
    norms = {
        "layer norm": ("native_layer_norm.out", rows, [LENGTH], None, None, 1e-5),
        "group norm": (
            "native_group_norm.out",
            planes,
            None,
            None,
            1,
            2,
            LENGTH,
            2,
            1e-5,
        ),
        "instance norm": (
            "_native_batch_norm_legit.no_stats_out",
            planes,
            None,
            None,
            True,
            0.1,
            1e-5,
        ),
    }
    for name, arguments in norms.items():
        results[name] = call(*arguments)[0]
    for short in short_rows:
        results[f"mean of {short.shape[1]}"] = call("mean.out", short, [1])
    return results


def views(x):
    rows = x.reshape(2, LENGTH).clone()
    return x.clone(), rows, [rows[:, :n].clone() for n in SHORT_MEANS]


def in_pytorch(x):
    return reductions(Assembler(constants=0).call, *views(x))


@functools.cache
def assembled():
    calls = Assembler(constants=0)
    planes, rows, short_rows = views(torch.ones(SHAPE))
    for tensor in (planes, rows, *short_rows):
        calls.input(tensor)
    results = reductions(calls.call, planes, rows, short_rows)
    return calls.pte(list(results.values())), list(results)


@pytest.fixture(scope="module", params=BUILDS, ids=" ".join)
def in_c(request, tmp_path_factory):
    """A function like `in_pytorch`, which runs one build of the C."""
    compiler, core, flags = request.param
    pte, names = assembled()
    files, interface = sources(pte), interface_of(load_pte(pte))
    path = object_file(tmp_path_factory.mktemp("sums"), files, compiler, core, flags)
    if core == "m4":
        run = Emulator(m4_image(path, files), interface).run
    else:
        program = pc_program(path, files, interface)

        def run(*inputs):
            return [y[0] for y in program.run([x[None] for x in inputs], [False])]

    def results(x):
        planes, rows, short_rows = views(x)
        return dict(zip(names, run(planes, rows, *short_rows), strict=True))

    return results


def readings(seed):
    """Noise on an offset, at some scale, and for odd seeds with a few outliers."""
    torch.manual_seed(seed)
    if seed == 0:
        return 101325 + 3 * torch.randn(SHAPE)
    random = np.random.default_rng(seed)
    scale = 10 ** random.uniform(-6, 6)
    offset = random.choice([-1, 0, 1]) * 10 ** random.uniform(0, 5)
    x = offset + torch.randn(SHAPE)
    if seed % 2:
        x.view(-1)[random.integers(x.numel(), size=5)] = 1e6 * torch.randn(5)
    return scale * x


def test_no_reduction_is_less_accurate_than_pytorchs(in_c):
    for seed in range(12):
        x = readings(seed)
        ours, theirs, exact = in_c(x), in_pytorch(x), in_pytorch(x.double())
        for name, wanted in exact.items():
            wanted = wanted.numpy()
            # These round several times after their sums, as PyTorch's do.
            has_later_steps = "norm" in name or "softmax" in name
            last_digits = 4 if has_later_steps else 1 if name == "var" else 0.501
            rounding = last_digits * np.spacing(np.float32(np.abs(wanted).max()))
            our_error = np.abs(ours[name] - wanted).max()
            their_error = np.abs(theirs[name].numpy() - wanted).max()
            allowed = their_error + rounding if has_later_steps else rounding
            assert our_error <= allowed, (seed, name, our_error, their_error)


def test_a_constant_is_its_own_mean_and_has_no_variance(in_c):
    for value in (0.1, 101325.3, -1.9999999, 1e-20, 3e30):
        x = torch.full(SHAPE, value)
        for name, result in in_c(x).items():
            if "mean" in name or "pool" in name:
                assert (result == np.float32(value)).all(), (value, name)
            elif name == "var" or "norm" in name:
                assert not result.any(), (value, name)


@pytest.mark.parametrize(
    "odd", [[np.inf], [-np.inf], [np.nan], [np.inf, -np.inf], [np.inf, np.inf]], ids=str
)
def test_infinities_and_nan_come_out_as_in_pytorch(in_c, odd):
    x = readings(0)
    x.view(-1)[[1, 700][: len(odd)]] = torch.tensor(odd)
    ours, theirs = in_c(x), in_pytorch(x)
    for name in ("sum", "mean", "mean of 3", "var", "cumsum", "pool", "adaptive pool"):
        np.testing.assert_allclose(ours[name], theirs[name], 1e-3, err_msg=name)
