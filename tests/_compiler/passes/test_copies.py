"""Transposes, slices and concatenations cost no copy, where that is safe."""

from small_programs import Sketch, op_names, ops, random

from optrail._compiler.ir.weighted import product_of
from optrail._compiler.passes.channels_last import choose_layouts
from optrail._compiler.passes.copies import elide_copies


def test_a_transposed_slice_is_read_in_place():
    sketch = Sketch()
    x = sketch.input(4, 6)
    part = sketch.call("slice_copy.Tensor_out", (4, 3), x, 1, 1, 4, 1)
    y = sketch.each("sin", sketch.call("t_copy.out", (3, 4), part))
    elide_copies(program := sketch.output(y))
    assert op_names(program) == ["sin", "copy"]
    assert ops(program)[0].reads == [x.sliced(1, 1, 4).swapped(0, 1)]


def test_the_parts_of_a_concatenation_are_computed_into_it():
    sketch = Sketch()
    x = sketch.input(3, 2)
    parts = [sketch.each("sin", x), sketch.linear(x, random(2, 5))]
    joined = sketch.call("cat.out", (3, 7), parts, 1)
    elide_copies(program := sketch.output(sketch.linear(joined, random(7, 2))))
    assert op_names(program) == ["sin", "matmul", "matmul", "copy"]
    assert [op.result.buffer for op in ops(program)[:2]] == [joined.buffer] * 2


def test_a_copy_stays_if_its_source_changes_before_it_is_read():
    sketch = Sketch()
    state = sketch.state(2, 3)
    old = sketch.call("t_copy.out", (3, 2), state)
    sketch.store(state, sketch.input(2, 3))
    elide_copies(program := sketch.output(sketch.each("sin", old)))
    assert op_names(program) == ["copy", "copy", "sin", "copy"]


def test_the_state_is_not_written_early_while_its_old_value_is_needed():
    sketch = Sketch()
    state = sketch.state(1, 3)
    new = sketch.each("sin", sketch.input(1, 3))
    y = sketch.each("mul", new, state)
    sketch.store(state, new)
    elide_copies(program := sketch.output(y))
    assert op_names(program) == ["sin", "mul", "copy", "copy"]


def test_a_small_copy_stays_if_a_large_tensor_would_have_to_live_on():
    sketch = Sketch()
    x = sketch.input(2, 2)
    large = sketch.linear(x, random(2, 100))
    small = sketch.call("slice_copy.Tensor_out", (2, 2), large, 1, 0, 2, 1)
    other = sketch.linear(sketch.linear(x, random(2, 100, seed=1)), random(100, 2))
    elide_copies(program := sketch.output(sketch.add(small, other)))
    assert op_names(program) == ["matmul", "copy", "matmul", "matmul", "add", "copy"]


def test_a_pointwise_convolution_gets_its_input_with_the_channels_last():
    sketch = Sketch()
    y, settings = sketch.input(1, 2, 9), (None, [1], [0], [1], False, [0], 1)
    for shape in ((3, 2, 1), (5, 3, 1)):
        weight = sketch.weight(random(*shape))
        y = sketch.call("convolution.out", (1, shape[0], 9), y, weight, *settings)
    choose_layouts(program := sketch.output(y))
    first, second, _ = ops(program)
    assert first.result.is_dense and product_of(second).x == first.result
