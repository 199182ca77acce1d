"""Made-up inputs vary, and stay in the example's units."""

import numpy as np
import pytest

from optrail._fit.made_up import Variations, stand_ins

# Four barometers in Pa, and twelve channels in small units.
MEAN = np.float32([101325] * 4 + [0] * 12)
SPREAD = np.float32([3] * 4 + [0.01] * 12)


@pytest.mark.parametrize("steps", [1, 5, 40])
def test_each_channel_keeps_its_units(steps):
    noise = np.random.default_rng(0).standard_normal((1, steps, 16), np.float32)
    example = [MEAN + SPREAD * noise]
    windows = [*Variations(example, False).windows(32), next(stand_ins(example))]
    deviations = (np.concatenate([x[0] for (x,) in windows]) - MEAN) / SPREAD
    assert np.abs(deviations).max() < 200 and np.median(deviations.std(0)) > 0.5


def test_values_can_be_kept_to_the_examples():
    example = [np.linspace(0.01, 1, 20, dtype=np.float32), np.array([50, 50, 51])]
    free, kept = (Variations(example, within).windows(32) for within in (False, True))
    assert min(x.min() for x, _ in free) < 0 < min(x.min() for x, _ in kept)
    assert {n for _, tokens in free for n in tokens} == set(range(44, 52))
    assert all(sorted(tokens) == [50, 50, 51] for _, tokens in kept)
