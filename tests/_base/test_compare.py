import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from optrail._base.compare import FLOAT32, Bound, bounds, compare, tolerance_for
from optrail._torch.eager import jittered

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        ([1e-3, 1.0], [0.0, 1.0], False),
        ([1e4 + 0.1, 1.0], [1e4, 1.0], True),
        ([-1e9, 1.5, 1.0], [-1e9, 1.0, 1.0], False),
        ([NAN], [1.0], False),
        ([1.0], [INF], False),
        ([-INF], [INF], False),
        ([INF, NAN], [INF, NAN], True),
        ([2**60 + 1], [2**60], False),
        ([True], [False], False),
        ([[1.0]], [1.0], False),
        ([0.0, 0.0], [1e-6, 2e-6], False),
        ([1.01e-6, 2e-6], [1e-6, 2e-6], False),
        ([1e-12, 2e-6], [0.0, 2e-6], True),
        ([1e-9], [0.0], False),
        ([0.0, 0.0], [1.4e-45, 1e-38], True),
        ([0.0], [1e-36], False),
        ([1 + 1j], [1 - 1j], False),
        (1.0, 1.0, True),
        ([], [], True),
    ],
)
@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_comparison(make, actual, expected, matches):
    assert (compare([[make(actual)]], [[make(expected)]]).difference == "") == matches


def test_each_output_has_its_own_scale_over_all_the_calls():
    expected = [[None, 1000.0], [4e-6, 1000.0], [2e-6, 1000.0]]
    actual = [[7.0, 1000.01], [4e-6, 1000.0], [1e-6, 1000.0]]
    result = compare(actual, expected, names=["small", "large"])
    assert (result.call, result.difference) == (2, "small differs by up to 1e-06")
    small, large = (
        compare([[call[n]] for call in actual], [[call[n]] for call in expected])
        for n in (0, 1)
    )
    assert (small.max_abs_error, large.difference) == (pytest.approx(1e-6), "")
    assert result.max_abs_error == large.max_abs_error == pytest.approx(0.01)
    assert bounds([[np.arange(3)]]) == [Bound(0, 0)]
    assert compare([[1.0]], [[1.0, 2.0]]).difference == "it has 1 outputs, not 2"


def test_atol_holds_at_any_scale_and_the_coarsest_dtype_rules():
    assert not compare([[0.0]], [[1e-6]], tolerance_for([], 1e-5)).difference
    one = torch.ones(1, dtype=torch.bfloat16)
    coarse = tolerance_for([torch.float32, one.dtype])
    assert not compare([[one * 1.01]], [[one]], coarse).difference
    assert compare([[one * 1.01]], [[one]], FLOAT32).difference


@pytest.mark.parametrize(
    ("function", "mean", "spread"),
    [
        (lambda x: F.layer_norm(x, [8]), 2048, 20),
        (lambda x: F.layer_norm(x, [8]), 1013, 0.5),
        (lambda x: (x - x.mean(1, keepdim=True)).sum(1), 0, 1),
    ],
)
def test_rounding_that_the_model_magnifies_passes(function, mean, spread):
    x = mean + spread * torch.randn(20, 8, generator=torch.Generator().manual_seed(0))
    exact, moved = function(x.double()), [[function(jittered(x))]]
    assert not compare([[exact]], [[function(x)]], jittered=moved).difference
    assert compare([[exact + 0.02]], [[function(x)]], jittered=moved).difference


def test_the_worked_example_of_the_inspect_page():
    expected = np.array([0.5, 0.1, 0.2, 0.2, 0.8])
    error = np.array([1, 0, 0, 0, 0])
    assert not compare([[expected + 7.7e-5 * error]], [[expected]]).difference
    assert compare([[expected + 7.9e-5 * error]], [[expected]]).difference


def test_a_jitter_across_a_threshold_excuses_nothing():
    x = torch.arange(1.0, 9.0)
    moved = [[jittered(x).floor()]]
    assert not moved[0][0].equal(x)
    assert compare([[x - 1]], [[x]], jittered=moved).difference
