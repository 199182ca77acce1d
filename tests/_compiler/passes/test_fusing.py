"""Batch norms and activations go into products, and chains become one loop."""

import numpy as np
import pytest
from small_programs import Sketch, op_names, ops, random

from optrail._compiler.ir.weighted import product_of
from optrail._compiler.operators.broadcast import apply_to
from optrail._compiler.passes.chains import fuse_elementwise
from optrail._compiler.passes.epilogues import fold_norms, fuse_activations
from optrail._compiler.passes.tiling import choose_tiles


def normalized(sketch, y):
    """(y - 1) / 2, for each column."""
    mean, variance = (sketch.weight(np.full(y.shape[1], n)) for n in (1, 4))
    name = "_native_batch_norm_legit_no_training.out"
    return sketch.call(name, y.shape, y, None, None, mean, variance, 0.1, 0)


def test_a_bias_and_a_batch_norm_are_folded_into_the_product():
    sketch = Sketch()
    y = sketch.add(sketch.linear(sketch.input(2, 3), random(3, 4)), 5.0)
    fold_norms(program := sketch.output(normalized(sketch, y)))
    assert op_names(program) == ["matmul", "copy"]
    product = product_of(ops(program)[0])
    np.testing.assert_array_equal(product.weights.numbers()[0], random(3, 4) / 2)
    assert (product.bias.numbers() == 2).all()


@pytest.mark.parametrize("shared", ["result", "weights"])
def test_nothing_is_folded_into_what_something_else_needs(shared):
    sketch = Sketch()
    x, weights = sketch.input(2, 4), sketch.weight(random(4, 4))
    y = sketch.linear(x, weights)
    other = y if shared == "result" else sketch.linear(x, weights)
    fold_norms(
        program := sketch.output(sketch.each("mul", normalized(sketch, y), other))
    )
    assert "normalize" in op_names(program)


def prelu(sketch, x, slope):
    mask = sketch.builder.empty(x.shape, "bool")
    apply_to(sketch.builder, "gt", mask, x, 0)
    return sketch.call("where.self_out", x.shape, mask, x, sketch.each("mul", x, slope))


def test_a_prelu_with_one_slope_is_done_by_the_product():
    sketch = Sketch()
    y = prelu(sketch, sketch.linear(sketch.input(2, 3), random(3, 4)), 0.25)
    fuse_activations(program := sketch.output(y))
    assert op_names(program) == ["matmul", "copy"]
    assert ops(program)[0].options == {"slope": 0.25}


def test_a_prelu_with_a_slope_for_each_channel_is_one_loop():
    sketch = Sketch()
    y = prelu(sketch, sketch.input(2, 4), sketch.weight(random(4)))
    fuse_elementwise(program := sketch.output(y))
    assert op_names(program) == ["gt+mul+where", "copy"]


def test_a_function_with_slow_paths_reads_its_operand_directly():
    """Or the inputs that price it at its worst could not be planted."""
    sketch = Sketch()
    doubled = sketch.each("mul", sketch.input(1, 4), 2.0)
    fuse_elementwise(
        program := sketch.output(sketch.each("neg", sketch.each("sin", doubled)))
    )
    assert op_names(program) == ["mul", "sin+neg", "copy"]


def test_a_result_that_is_broadcast_is_computed_once():
    sketch = Sketch()
    row = sketch.each("exp", sketch.input(1, 4))
    y = sketch.each("mul", sketch.input(3, 4, name="z"), row)
    fuse_elementwise(program := sketch.output(y))
    assert op_names(program) == ["exp", "mul", "copy"]


@pytest.mark.parametrize(("rows", "is_tiled"), [(1, False), (5, False), (33, True)])
def test_tiles_are_chosen_where_their_overlap_is_small(rows, is_tiled):
    sketch = Sketch()
    program = sketch.output(sketch.linear(sketch.input(rows, 64), random(64, 64)))
    choose_tiles(program)
    assert ops(program)[0].options.get("tiled", False) == is_tiled
