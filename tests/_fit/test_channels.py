"""An error against its channel's variation: what may not widen the bound."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optrail._fit.channels import Expected, error_when_extreme, errors_of, worst_channel


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def worst(errors, values, usual=None, recordings=1, is_probability=False):
    usual = values if usual is None else usual
    expected = Expected(values, recordings, usual, is_probability)
    return worst_channel(errors_of(values + errors, values), expected)


@given(
    shape=st.sampled_from([(4,), (1, 30, 4), (1, 4, 30), (20, 2, 3)]),
    scales=st.lists(st.sampled_from([1e-6, 1, 1e4]), min_size=6, max_size=6),
    offsets=st.lists(st.sampled_from([0, 1e3, -3e4]), min_size=6, max_size=6),
    glitch=st.sampled_from([0, 50, 1e6]),
    seed=st.integers(0, 99),
)
def test_no_offset_larger_channel_or_glitch_hides_an_error(
    shape, scales, offsets, glitch, seed
):
    channels = [size if size < 20 else 1 for size in shape]
    count = np.prod(channels)
    scale, offset = (np.reshape(each[:count], channels) for each in (scales, offsets))
    values = scale * (offset + noise(200, *shape, seed=seed))
    values[7] += glitch * scale
    is_first = np.arange(count).reshape(channels) == 0
    errors = 0.2 * scale * is_first * noise(200, *shape, seed=seed + 1)
    assert worst(errors, values, recordings=200).relative == pytest.approx(
        0.2, rel=0.25
    )


def test_it_is_the_rms_error_over_the_standard_deviation_and_names_the_channel():
    values, errors = noise(500, 1, 9, 3), np.zeros((500, 1, 9, 3))
    errors[..., 2] = 0.3
    relative, index = worst(errors, values)
    assert relative == pytest.approx(0.3 / values[..., 2].std(), rel=0.01)
    assert index == "[:, :, 2]"


def test_a_recording_that_is_all_glitch_widens_nothing():
    values = noise(5, 100, 1)
    values[2] *= 1000
    assert worst(0.2, values.reshape(500, 1), recordings=5).relative > 0.15


@pytest.mark.parametrize("large", [1, 3, 4, 10])
def test_a_few_large_channels_are_not_taken_for_glitches(large):
    scales = np.where(np.arange(64) < large, 1e5, 1)
    values, errors = (scales * noise(40, 50, 64, seed=seed) for seed in (0, 1))
    assert worst(0.01 * errors, values, recordings=40).relative < 0.02


def test_a_glitch_is_held_to_its_own_distance():
    values = noise(100, 1)
    values[3] = 1e4
    assert worst(0.01 * values, values).relative < 0.02
    assert worst(np.where(values == 1e4, 2e4, 0), values).relative > 0.1


def test_what_is_seldom_on_varies_by_its_peaks():
    rectified = np.maximum(noise(2000, 1) - 2, 0)
    assert worst(0.01 * (rectified > 0), rectified).relative < 0.05
    detector = 1e-4 * np.abs(noise(1000, 1))
    detector[:10] = 0.9
    assert worst(1e-3, detector, is_probability=True).relative < 0.02
    assert worst(1e-3, detector).relative > 1


def test_a_channel_that_never_varies_has_a_rule():
    constant = np.full((50, 2), 5.0)
    usual = 5 + noise(50, 2)
    assert worst(0.2, constant, usual).relative == pytest.approx(0.2, rel=0.2)
    usual[:, 1] = 5
    assert worst([0, 0.2], constant, usual).relative == pytest.approx(0.2, rel=0.2)
    usual[:, 0] *= 1e6
    assert worst([0, 1], constant, usual).relative == pytest.approx(0.2)
    assert worst(5e-4, constant).relative == pytest.approx(0.1)
    assert worst(0, 0 * constant).relative == 0
    assert worst(1e-9, 0 * constant).text.startswith("varies, though it is constant")


def test_last_bits_and_denormals_are_no_errors_but_nan_is():
    values = np.float32([[101325], [1e-39], [np.inf], [np.nan]])
    near = np.float32([[101325.01], [0], [np.inf], [np.nan]])
    assert near[0] != values[0] and not errors_of(near, values).any()
    errors = np.zeros((100, 2))
    errors[5, 1] = np.nan
    assert worst(errors, noise(100, 2)).relative == np.inf


def test_extreme_inputs_are_judged_by_how_far_they_move_the_output():
    usual = 1000 + noise(30, 8)
    far, still = (Expected(usual[:4] + moved, 4, usual) for moved in (100, 0))
    errors = np.full((4, 8), 5.0)
    assert error_when_extreme(errors, far) == pytest.approx(0.05, rel=0.05)
    assert error_when_extreme(errors, still) > 3
