"""A new state is built in the old one's memory only if no value changes."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from small_programs import Sketch, op_names, ops

from optrail._compiler.passes.state_writes import write_into_state


def scatter(sketch, x, part, start):
    end = start + part.shape[0]
    return sketch.call("slice_scatter.out", x.shape, x, part, 0, start, end, 1)


def test_a_chain_of_writes_to_slices_copies_only_the_slices():
    sketch = Sketch()
    x, state = sketch.input(2), sketch.state(6)
    first = scatter(sketch, state, x, 0)
    y = sketch.each("neg", state.sliced(0, 2, 4))  # Old, but not yet overwritten.
    sketch.store(state, scatter(sketch, first, y, 2))
    write_into_state(sketch.output(y))
    assert [op.result.size for op in ops(sketch.program)] == [2, 2, 2, 2]


def test_an_old_value_that_is_read_later_keeps_the_copy():
    sketch = Sketch()
    x, state = sketch.input(2), sketch.state(6)
    new = scatter(sketch, state, x, 0)
    y = sketch.each("neg", state.sliced(0, 1, 3))
    sketch.store(state, new)
    before = op_names(sketch.output(y))
    write_into_state(sketch.program)
    assert op_names(sketch.program) == before


def run(program, state):
    """The output and the state after one call of a program of copies and negations."""
    buffers = *program.buffers, state.buffer
    memory = {it: 100.0 * it.symbol.number + np.arange(it.size) for it in buffers}

    def view(tensor):
        strides = [8 * stride for stride in tensor.strides]
        data = memory[tensor.buffer][tensor.offset :]
        return np.lib.stride_tricks.as_strided(data, tensor.shape, strides)

    for op in ops(program):
        source, target = view(op.reads[0]), view(op.result)
        # The last element first, so that an overlap shows.
        for place in reversed(range(len(target))):
            target[place] = source[place] if op.name == "copy" else -source[place]
    kept = [it for it in memory if it.kind in ("state", "output")]
    return {it.kind: memory[it].tolist() for it in kept}


@given(st.data())
@settings(max_examples=300)
def test_no_program_changes_its_results(data):
    sketch = Sketch()
    parts, state = [sketch.input(2)], sketch.state(6)
    wholes = [state]

    def one_of(things):
        return things[data.draw(st.integers(0, len(things) - 1))]

    for _ in range(data.draw(st.integers(1, 7))):
        whole, start = one_of(wholes), data.draw(st.integers(0, 4))
        match data.draw(st.sampled_from(["scatter", "scatter", "view", "neg", "cat"])):
            case "scatter":
                wholes.append(scatter(sketch, whole, one_of(parts), start))
            case "view":
                parts.append(whole.sliced(0, start, start + 2))
            case "neg":
                parts.append(sketch.each("neg", whole.sliced(0, start, start + 2)))
            case "cat":
                pieces = [whole.sliced(0, 0, 4), one_of(parts)]
                wholes.append(sketch.call("cat.out", [6], pieces[::-1], 0))
    y = sketch.each("neg", one_of(parts))
    sketch.store(state, sketch.each("neg", state) if len(wholes) == 1 else wholes[-1])
    expected = run(sketch.output(y), state)
    write_into_state(sketch.program)
    assert run(sketch.program, state) == expected
