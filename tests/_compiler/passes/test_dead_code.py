"""What no output needs is dropped, and its instruction keeps a note."""

from small_programs import Sketch, op_names

from optrail._compiler.passes.dead_code import eliminate_dead_code


def test_an_unused_chain_goes_and_a_write_to_the_state_stays():
    sketch = Sketch()
    x = sketch.input(1, 4)
    sketch.each("exp", sketch.each("cos", x))
    sketch.store(sketch.state(1, 4), sketch.each("tanh", x))
    program = sketch.output(sketch.each("sin", x))
    eliminate_dead_code(program, "gone")
    assert op_names(program) == ["tanh", "copy", "sin", "copy"]
    notes = [(note.location.operator, note.text) for note in program.run[:2]]
    assert notes == [("cos", "gone"), ("exp", "gone")]


def test_what_only_the_next_iteration_needs_stays():
    sketch = Sketch()
    x = sketch.input(1, 4)
    carried, result = sketch.each("sin", x), sketch.builder.empty((1, 4))
    with sketch.builder.loop("step", 3):
        sketch.store(result, carried)
        sketch.store(carried, sketch.each("cos", x))
    program = sketch.output(result)
    eliminate_dead_code(program)
    assert "cos" in op_names(program)
