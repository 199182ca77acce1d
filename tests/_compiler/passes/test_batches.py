"""A weight that export repeats for each matrix of a batch is read from flash."""

import numpy as np
from small_programs import Sketch, op_names, ops, random

from optrail._compiler.ir.weighted import product_of
from optrail._compiler.passes.batches import merge_batches


def batched(weights):
    sketch = Sketch()
    w = sketch.builder.clone(sketch.weight(weights).expanded((3, 4, 5)))
    program = sketch.output(sketch.call("bmm.out", (3, 2, 5), sketch.input(3, 2, 4), w))
    merge_batches(program)
    return program


def test_the_batch_becomes_one_taller_matrix():
    program = batched(random(4, 5))
    assert op_names(program) == ["matmul", "copy"]
    product = product_of(ops(program)[0])
    assert product.x.shape == (1, 6, 4)
    np.testing.assert_array_equal(product.weights.numbers(), [random(4, 5)])


def test_weights_that_differ_keep_their_batch():
    assert op_names(batched(random(3, 4, 5))) == ["copy", "matmul", "copy"]
