"""Who writes and reads each buffer, and where some elements came from."""

import pytest
from small_programs import Sketch, ops

from optrail._compiler.ir.elements import Elements
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.verifier import verify


def test_only_a_tensor_that_is_written_once_and_whole_has_a_definition():
    sketch = Sketch()
    x = sketch.input(1, 4)
    once, twice = sketch.each("sin", x), sketch.each("cos", x)
    sketch.store(twice, once)
    joined = sketch.call("cat.out", (1, 8), [once, twice], 1)
    uses = Uses(sketch.output(joined))
    assert uses.definition(once.buffer).name == "sin"
    assert [uses.definition(t.buffer) for t in (x, twice, joined)] == [None] * 3
    assert [node.name for node in uses.readers[once.buffer]] == ["copy", "copy"]


def test_a_later_write_in_a_loop_reaches_an_earlier_read():
    sketch = Sketch()
    state = sketch.state(1, 4)
    sketch.each("sin", state)
    with sketch.builder.loop("step", 3):
        sketch.each("cos", state)
        sketch.store(state, sketch.each("exp", state))
    uses = Uses(sketch.program)
    before, first, second, _ = uses.ops
    assert uses.is_unchanged(state.buffer, first, second)
    assert not uses.is_unchanged(state.buffer, before, first)
    assert [counter.trips for counter in uses.counters_around(first)] == [3]


def test_elements_are_followed_through_copies():
    sketch = Sketch()
    whole = sketch.each("sin", sketch.input(2, 6))
    sketch.each("tanh", sketch.builder.clone(whole.sliced(1, 2, 5)))
    tanh = ops(sketch.program)[-1]
    (argument,) = Elements.result_of(Uses(sketch.program), tanh).operands("tanh")
    original = argument.original()
    assert original.buffer is whole.buffer
    assert original.positions.tolist() == [[2, 3, 4], [8, 9, 10]]
    assert original.view(tanh) == whole.sliced(1, 2, 5)
    assert argument.same_as(original) and not argument.operands("cos")


def test_the_verifier_refuses_a_counter_outside_its_loop():
    sketch = Sketch()
    x = sketch.input(3, 4)
    with sketch.builder.loop("step", 3) as step:
        sketch.each("sin", x[step])
    verify(sketch.program, ())
    sketch.each("cos", x[step])
    with pytest.raises(ValueError, match="instruction 1 uses a counter outside"):
        verify(sketch.program, ())
