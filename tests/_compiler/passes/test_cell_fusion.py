"""A cell's equations become one operator, which may update its state in place."""

import numpy as np
from small_programs import Sketch, op_names, ops, random

from optrail._compiler.ir.weighted import product_of
from optrail._compiler.passes.cell_fusion import fuse_cells
from optrail._compiler.passes.in_place import update_in_place


def rnn_step():
    sketch = Sketch()
    x, h = sketch.input(1, 2), sketch.state(1, 3)
    sketch.layer("from_x")
    of_x = sketch.linear(x, random(2, 3), random(3))
    sketch.layer("from_h")
    of_h = sketch.linear(h, random(3, 3))
    sketch.layer("cell")
    return sketch, h, of_h, sketch.each("tanh", sketch.add(of_x, of_h))


def test_the_weights_are_joined_and_the_cell_is_named_after_their_layers():
    sketch, _, _, new = rnn_step()
    fuse_cells(sketch.output(new))
    cell, _ = ops(sketch.program)
    assert (cell.name, cell.location.operator) == ("rnn_cell", "tanh")
    assert cell.layer.name == "from_x (Layer) and from_h (Layer)"
    # The kernel takes tanh(x) from sigmoid(2x).
    joined = 2 * np.vstack([random(2, 3), random(3, 3)])
    np.testing.assert_array_equal(product_of(cell).weights.numbers(), [joined])


def test_no_cell_is_made_if_a_weight_would_be_stored_twice():
    sketch, _, of_h, new = rnn_step()
    fuse_cells(sketch.output(sketch.add(new, of_h)))
    assert op_names(sketch.program).count("matmul") == 2


def test_the_new_state_overwrites_the_old():
    sketch, h, _, new = rnn_step()
    sketch.store(h, new)
    fuse_cells(program := sketch.output(new))
    update_in_place(program)
    cell, _ = ops(program)
    assert cell.result.buffer is h.buffer


def test_it_does_not_while_the_old_state_is_still_needed():
    sketch, h, _, new = rnn_step()
    change = sketch.each("mul", new, h)
    sketch.store(h, new)
    fuse_cells(program := sketch.output(change))
    update_in_place(program)
    assert op_names(program) == ["rnn_cell", "mul", "copy", "copy"]


def test_a_product_adds_to_the_product_that_is_its_bias():
    sketch = Sketch()
    x = sketch.input(1, 2)
    first = sketch.linear(x, random(2, 3))
    update_in_place(sketch.output(sketch.linear(x, random(2, 3, seed=1), first)))
    assert ops(sketch.program)[1].result.buffer is first.buffer
