"""Tensors share the arena only where their lives do not meet."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st
from small_programs import Sketch, kernels, random

from optrail._compiler.ir.uses import Uses
from optrail._compiler.passes.copies import elide_copies
from optrail._compiler.passes.memory import plan_memory
from optrail._compiler.passes.selection import select_kernels


def planned(program):
    select_kernels(program)
    plan_memory(program)
    return program.plan


def test_a_chain_of_elementwise_operators_needs_one_tensor():
    sketch = Sketch()
    y = sketch.input(1, 10)
    for name in ("sin", "cos", "exp"):
        y = sketch.each(name, y)
    plan = planned(sketch.output(y))
    assert plan.arenas == {"float32": 10} and list(plan.in_output) == [y.buffer]
    assert kernels(sketch.program) == ["op_sin", "op_cos", "op_exp"]


def test_no_output_is_written_while_an_input_is_still_to_be_read():
    sketch = Sketch()
    plan = planned(sketch.output(sketch.linear(sketch.input(1, 4), random(4, 4))))
    assert not plan.in_output and kernels(sketch.program) == ["op_addmm", "op_copy"]


def test_nor_is_a_later_part_of_one_by_the_call_that_reads_the_input_last():
    """The caller may give both one buffer, and the call would then overtake itself."""
    sketch = Sketch()
    x = sketch.input(1, 4)
    first = sketch.each("sin", x)
    joined = sketch.call("cat.out", (1, 6), [sketch.state(1, 2), first], 1)
    elide_copies(program := sketch.output(joined))
    assert not planned(program).in_output


def test_what_a_loop_reads_from_outside_lasts_through_it():
    sketch = Sketch()
    before, state = sketch.each("sin", sketch.input(1, 4)), sketch.state(1, 4)
    with sketch.builder.loop("step", 3):
        sketch.store(state, sketch.each("cos", before))
    assert planned(sketch.output(state)).arenas == {"float32": 8}


def test_the_peak_has_the_tensors_that_fill_the_arena():
    sketch, tensors = Sketch(), []
    y = sketch.input(1, 2)
    for width in (3, 50, 40, 2):
        tensors.append(y := sketch.linear(y, random(y.size, width)))
    plan = planned(sketch.output(y))
    assert plan.at_peak == [tensors[1].buffer, tensors[2].buffer]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1))
def test_tensors_that_are_alive_together_lie_apart(products):
    sketch = Sketch()
    tensors = [sketch.input(1, 3)]
    for back, width in products:
        x = tensors[-1 - back % len(tensors)]
        tensors.append(sketch.linear(x, random(x.size, width)))
    offsets = planned(sketch.output(tensors[-1])).offsets
    uses = Uses(sketch.program)

    def life(buffer):
        times = [uses.time[n] for n in uses.writers[buffer] + uses.readers[buffer]]
        return set(range(min(times), max(times) + 1))

    def place(buffer):
        return set(range(offsets[buffer], offsets[buffer] + buffer.size))

    for a, b in combinations(offsets, 2):
        assert not (life(a) & life(b) and place(a) & place(b))
