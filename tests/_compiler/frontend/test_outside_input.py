"""The watch on a model's calls leaves the user's own profiler working."""

import cProfile
import pstats

from torch import nn

from optrail._compiler.frontend.outside_input import refusing_outside_input


def called_afterwards():
    pass


def test_a_running_profiler_carries_on():
    with cProfile.Profile() as profiler:
        with refusing_outside_input(nn.Identity()):
            pass
        called_afterwards()
    profiled = pstats.Stats(profiler).get_stats_profile().func_profiles
    assert "called_afterwards" in profiled
