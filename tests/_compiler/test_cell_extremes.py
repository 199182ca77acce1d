"""Cells on saturated gates, silence and long streams: their time, and their results."""

import functools

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_builds import m4_image, object_file
from c_cells import Cells
from c_host import run_c, sources

from optrail._pte.reader import load_pte
from optrail._target.host import HostProgram
from optrail._target.interface import interface_of
from optrail._target.measure import measure

pytestmark = pytest.mark.slow
INPUTS, UNITS = 5, 33


def every_cell(calls, x, h):
    """The same weights each time, whatever the inputs."""
    torch.manual_seed(0)
    cells = Cells(calls)
    return [
        *cells.lstm(x, h, h),
        cells.gru(x, h),
        cells.rnn(x, h),
        cells.rnn(x, h, "sigmoid"),
        cells.rnn(x, h, "relu"),
    ]


@functools.cache
def assembled():
    calls = Assembler(constants=0)
    x, h = calls.input(torch.ones(1, INPUTS)), calls.input(torch.ones(1, UNITS))
    return calls.pte(every_cell(calls, x, h))


def extreme_inputs():
    torch.manual_seed(1)
    x, h = torch.randn(1, INPUTS), torch.randn(1, UNITS)
    calls = [(size * x, size * h) for size in (1, 0, 1e-40, 40, -1e4, 1e30, torch.inf)]
    for odd in (-torch.inf, torch.nan):
        calls.append((x.index_fill(1, torch.tensor(2), odd), h))
    return calls


@pytest.mark.parametrize("weights", ["float32", "int16", "int8"])
@pytest.mark.parametrize("build", ["gcc -O2", "gcc -Os", "zig -O2"])
def test_a_step_takes_the_same_time_and_gives_the_twins_bits(build, weights, tmp_path):
    files = sources(assembled(), weights=weights)
    assert ("op_quantize(" in files["model.c"]) == (weights != "float32")
    interface, (compiler, level) = interface_of(load_pte(assembled())), build.split()
    image = m4_image(object_file(tmp_path, files, compiler, "m4", level), files)
    runs = [measure(image, interface, [inputs]) for inputs in extreme_inputs()]
    assert len({(run.instructions, run.cycles) for run in runs}) == 1
    twin = HostProgram(files, interface)
    for run, inputs in zip(runs, extreme_inputs(), strict=True):
        expected = twin.run([x[None] for x in inputs], [False])
        np.testing.assert_equal(run.outputs[0], [y[0] for y in expected])


def test_max_pooling_takes_the_same_time_for_any_input(tmp_path):
    rising = torch.arange(320.0).reshape(1, 5, 8, 8)
    calls = Assembler(constants=0)
    pte = calls.pte(calls.call("max_pool2d_with_indices.out", rising, [2, 2])[:1])
    files, interface = sources(pte), interface_of(load_pte(pte))
    image = m4_image(object_file(tmp_path, files, "gcc", "m4", "-O2"), files)
    cycles = set()
    for x in (rising, -rising, rising.where(rising % 3 > 0, torch.nan)):
        run = measure(image, interface, [[x]])
        np.testing.assert_equal(run.outputs[0][0], torch.max_pool2d(x, 2).numpy())
        cycles.add(run.cycles)
    assert len(cycles) == 1


@pytest.mark.parametrize(("weights", "least_share"), [("int16", 1), ("int8", 0.95)])
def test_one_infinite_input_saturates_the_gates(weights, least_share, tmp_path):
    x, h = extreme_inputs()[0]
    calls = [
        (x.index_fill(1, torch.tensor(place), odd), h)
        for place in (0, 4)
        for odd in (torch.inf, -torch.inf)
    ]
    results = run_c(tmp_path, assembled(), calls, weights=weights)
    for actual, inputs in zip(results, calls, strict=True):
        # The last cell's ReLU has no upper bound to saturate at.
        expected = every_cell(Assembler(constants=0), *inputs)[:-1]
        got, wanted = np.concatenate(actual[:-1]), np.concatenate(expected)
        assert np.isfinite(got).all()
        # A weight that int8 rounds to 0 does not see the infinity.
        assert np.isclose(got, wanted, atol=1e-3).mean() >= least_share


def test_integer_sums_wrap_without_undefined_behaviour(tmp_path):
    results = run_c(tmp_path, assembled(), extreme_inputs(), weights="int16")
    assert np.isnan(results[-1]).all()


def test_float_gates_keep_their_digits_down_to_the_smallest_floats(tmp_path):
    units = 2000
    calls, one = Assembler(constants=0), torch.ones(units)
    forget = torch.linspace(-86, 20, units)
    bias = torch.cat([one, forget, 0 * one, one])
    x, c = torch.ones(1, 1), torch.ones(1, units)
    cells = Cells(calls, size=0)
    pte = calls.pte(cells.lstm_gates(cells.linear(x, 4 * units, bias), c))
    assert "op_lstm_gates(" in sources(pte)["model.c"]
    ((_, actual),) = run_c(tmp_path, pte, [calls.inputs])
    np.testing.assert_allclose(actual[0], forget.double().sigmoid(), 3e-6)


@pytest.mark.parametrize("weights", ["int16", "int8"])
def test_slow_units_move_as_far_as_in_pytorch(weights, tmp_path):
    """A unit with gates of -b and b has a time constant of e^b samples."""
    units = 32
    slowness, one = torch.linspace(2, 20, units), torch.ones(units)
    bias = torch.cat([-slowness, slowness, one, one])
    torch.manual_seed(0)
    x = torch.randn(1, 16)
    for start in (torch.zeros(1, units), torch.ones(1, units)):
        calls = Assembler(constants=0)
        cells = Cells(calls, size=0.1)
        outputs = cells.lstm_gates(cells.linear(x, 4 * units, bias), start)
        pte = calls.pte(outputs)
        assert "op_lstm_gates_rough(" in sources(pte, weights=weights)["model.c"]
        ((_, actual),) = run_c(tmp_path, pte, [calls.inputs], weights=weights)
        # A state of 1 moves in steps of 6e-8.
        moved, expected = actual - start.numpy(), (outputs[1] - start).numpy()
        allowed = 1e-2 * np.abs(expected) + 2e-7 * start.numpy()
        assert (np.abs(moved - expected) <= allowed).all()
