"""Whatever the passes do to a network, its C computes what PyTorch does."""

import re

import numpy as np
import pytest
from c_assembler import Assembler
from c_host import run_c, sources
from random_networks import Network

from optrail._pte.reader import load_pte
from optrail._target.compilers import find_compiler
from optrail._target.emulator import Emulator
from optrail._target.image import build
from optrail._target.interface import interface_of

pytestmark = pytest.mark.slow
#: The largest error, over the size of the output.
ERRORS = {"float32": 2e-5, "int16": 2e-3, "int8": 5e-2}


def networks(seeds, steps=7):
    """Several side by side, so that one build serves them all."""
    calls, outputs = Assembler(constants=0), []
    for seed in seeds:
        outputs += Network(calls, seed).build(steps)
    return calls, calls.pte(outputs), outputs


def assert_close(actual, expected, weights):
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        error = np.abs(got - wanted.numpy()).max() / max(wanted.abs().max(), 1)
        assert error < ERRORS[weights], f"output {number}"


@pytest.mark.parametrize(
    ("weights", "first"), list(zip(ERRORS, (0, 20, 40), strict=True))
)
def test_random_networks_on_this_machine_and_on_the_m4(weights, first, tmp_path):
    calls, pte, expected = networks(range(first, first + 20))
    (here,) = run_c(tmp_path, pte, [calls.inputs], weights=weights)
    assert_close(here, expected, weights)
    files = sources(pte, weights=weights)
    image = build(files, "model", find_compiler())
    there = Emulator(image, interface_of(load_pte(pte))).run(*calls.inputs)
    np.testing.assert_equal(list(there), here)
    tile = "op_tile" if weights == "float32" else f"op_tile_{weights}"
    assert {tile, "op_patch", "op_depthwise"} <= set(
        re.findall(r"op_\w+", files["model.c"])
    )
