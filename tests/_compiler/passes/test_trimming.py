"""A convolution computes only what its pooling reads."""

import pytest
from small_programs import Sketch, ops, random

from optrail._compiler.passes.dead_code import eliminate_dead_code
from optrail._compiler.passes.trimming import trim_unread


@pytest.mark.parametrize(
    ("ceil_mode", "pooled", "computed"), [(False, 3, 6), (True, 4, 7)]
)
def test_an_odd_last_row_is_left_out_unless_it_is_pooled(ceil_mode, pooled, computed):
    sketch = Sketch()
    x, weight = sketch.input(1, 2, 7, 4), sketch.weight(random(3, 2, 3, 3))
    settings = None, [1], [1], [1], False, [0], 1
    y = sketch.call("convolution.out", (1, 3, 7, 4), x, weight, *settings)
    settings = [2], [2], [0], [1], ceil_mode
    y = sketch.call("max_pool2d_with_indices.out", (1, 3, pooled, 2), y, *settings)
    eliminate_dead_code(program := sketch.output(y))
    trim_unread(program)
    convolution, pooling, _ = ops(program)
    assert convolution.result.shape == (1, 3, computed, 4)
    assert pooling.reads == [convolution.result]
