"""The products' unrolled loops, which each length of vector enters at its own place."""

import re

import numpy as np
import pytest
import torch
from c_assembler import Assembler
from c_builds import m4_image, object_file
from c_cells import Cells
from c_host import sources

from optrail._pte.reader import load_pte
from optrail._target.host import HostProgram
from optrail._target.interface import interface_of
from optrail._target.measure import measure

pytestmark = pytest.mark.slow


def linear_layers(depths, outputs, weights, folder):
    """The C of one layer for each depth, its run on the emulator, and its twin's."""
    torch.manual_seed(0)
    calls = Assembler(constants=0)
    results = [Cells(calls).linear(torch.randn(1, n), outputs) for n in depths]
    pte = calls.pte(results)
    files, interface = sources(pte, weights=weights), interface_of(load_pte(pte))
    image = m4_image(object_file(folder, files, "gcc", "m4", "-O2"), files)
    twin = HostProgram(files, interface).run([x[None] for x in calls.inputs], [False])
    run = measure(image, interface, [calls.inputs])
    return files["model.c"], run, [y[0] for y in twin]


@pytest.mark.parametrize(
    ("weights", "kernel", "depths"),
    [
        ("float32", "op_product16", range(2, 11)),
        ("int16", "op_product_int16", range(31, 65, 2)),
        ("int8", "op_product_int8", range(29, 65, 4)),
    ],
)
def test_every_way_into_a_loop_gives_the_twins_bits(weights, kernel, depths, tmp_path):
    text, run, twin = linear_layers(depths, 50, weights, tmp_path)
    assert len(re.findall(rf"^ +{kernel}\(", text, re.MULTILINE)) == len(depths)
    np.testing.assert_equal(run.outputs[0], twin)


@pytest.mark.parametrize(
    ("weights", "most"), [("float32", 3.35), ("int16", 1.5), ("int8", 1.45)]
)
def test_the_cycles_of_a_multiply_accumulate(weights, most, tmp_path):
    _, run, _ = linear_layers([256], 256, weights, tmp_path)
    assert run.cycles / 256**2 <= most
