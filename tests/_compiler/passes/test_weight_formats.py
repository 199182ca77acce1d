"""Which weights are packed, which are rounded, and what an offset changes."""

import numpy as np
import pytest
from small_programs import Sketch, kernels, op_names, ops, random

from optrail._compiler.ir.weighted import product_of
from optrail._compiler.passes.cell_fusion import fuse_cells
from optrail._compiler.passes.offsets import offset_shown_by
from optrail._compiler.passes.packing import pack_weights
from optrail._compiler.passes.quantization import Rounding, quantize_weights
from optrail._compiler.passes.selection import select_kernels

#: Two barometers in pascals, and six channels in small units.
MEAN = np.array([101_325.0] * 2 + [0.0] * 6)
SPREAD = np.array([3.0] * 2 + [0.01] * 6)


def folded(width):
    """A layer's weights and bias, with the normalisation folded into them."""
    weights = random(8, width) / SPREAD[:, None]
    return weights, random(width) - MEAN @ weights


def formats(program):
    products = [op for op in ops(program) if op.name in ("matmul", "rnn_cell")]
    return [product_of(op).weights.buffer.number_format for op in products]


def test_a_weight_that_is_also_read_as_it_is_stays_unpacked():
    sketch = Sketch()
    x, shared = sketch.input(4, 4), sketch.weight(random(4, 4))
    y = sketch.linear(sketch.linear(x, shared), random(4, 4, seed=1))
    program = sketch.output(sketch.add(y, shared))
    pack_weights(program)
    select_kernels(program)
    assert kernels(program)[:2] == ["op_addmm", "op_product4"]


def test_only_large_weights_of_the_chosen_layers_are_rounded():
    sketch, layers = Sketch(), []
    y = sketch.input(1, 40)
    for name, width in (("first", 40), ("second", 40), ("small", 4)):
        layers.append(sketch.layer(name))
        y = sketch.linear(y, random(40, width))
    quantize_weights(sketch.output(y), Rounding("int8", only=layers[1:]))
    assert formats(sketch.program) == ["float32", "int8", "float32"]


def test_the_bias_tells_the_offset_to_within_the_spread():
    offset = offset_shown_by(*folded(128))
    assert offset.is_certain and offset.size > 1000
    assert (abs(offset.centre - MEAN) < SPREAD).all()


def test_a_large_bias_that_the_weights_do_not_explain_is_no_offset():
    bias = np.random.default_rng(0).normal(0, 20, 512)
    assert offset_shown_by(random(4, 512), bias).size < 2


@pytest.mark.parametrize("weights", ["int16", "int8"])
@pytest.mark.parametrize("cancelled_by", ["bias", "sum", "batch norm"])
def test_a_product_that_cancels_an_offset_stays_in_float(cancelled_by, weights):
    sketch, (w, bias) = Sketch(), folded(128)
    layer = sketch.layer("first")
    y = sketch.linear(sketch.input(1, 8), w, bias if cancelled_by == "bias" else None)
    if cancelled_by == "sum":
        y = sketch.add(y, sketch.weight(bias))
    elif cancelled_by == "batch norm":
        moments = sketch.weight(-bias), sketch.weight(np.ones(128))
        name = "_native_batch_norm_legit_no_training.out"
        y = sketch.call(name, y.shape, y, None, None, *moments, 0.1, 1e-5)
    sketch.layer("second")
    program = sketch.output(sketch.linear(sketch.each("relu", y), random(128, 16)))
    quantize_weights(program, Rounding(weights))
    assert formats(program) == ["float32", weights]
    assert program.layers_kept_in_float == [layer]


def test_a_cell_has_the_offset_subtracted_and_is_rounded():
    sketch = Sketch()
    layer = sketch.layer("rnn")
    of_x = sketch.linear(sketch.input(1, 8), *folded(64))
    of_h = sketch.linear(sketch.state(1, 64), random(64, 64))
    program = sketch.output(sketch.each("tanh", sketch.add(of_x, of_h)))
    fuse_cells(program)
    quantize_weights(program, Rounding("int8"))
    assert op_names(program) == ["sub", "rnn_cell", "copy"]
    assert formats(program) == ["int8"] and program.centred_layers == [layer]
