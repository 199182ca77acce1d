"""A Python loop becomes one loop, but only if all its steps do the same."""

import pytest
import torch
from small_graphs import after, operators_in

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify


def rolled(function, *shapes):
    return after([simplify, reroll], function, *shapes)


def loop_of(step, order=range(5)):
    """A function from samples and a first state to all states and the last."""

    def function(x, h):
        states = {}
        for t in order:
            h = states[t] = step(t, x[t], h)
        return torch.cat([states[t][None] for t in sorted(states)]), h

    return function


@pytest.mark.parametrize("order", [range(5), range(4, -1, -1)])
def test_equal_steps_are_one_loop_in_either_direction(order):
    graph = rolled(loop_of(lambda t, x, h: (x + h).tanh(), order), (5, 2), (2,))
    assert [loop.length for loop in dag.loops_of(graph)] == [5]
    assert operators_in(graph).count("tanh") == 1
    assert "cat" not in operators_in(graph)


def test_one_loop_reads_two_windows():
    def function(x, gains, h):
        for t in range(4):
            h = h * gains[:, t] + x[t]
        return h

    graph = rolled(function, (4, 2), (2, 4), (2,))
    assert len(dag.loops_of(graph)) == 1 and len(dag.marked(graph, dag.sample)) == 2


@pytest.mark.parametrize(
    "function",
    [
        loop_of(lambda t, x, h: x * (t + 2) + h),
        loop_of(lambda t, x, h: (x + h).sin() if t == 3 else (x + h).cos()),
        loop_of(lambda t, x, h: x + h, order=[0, 2, 1, 3, 4]),
        loop_of(lambda t, x, h: x + h, order=range(4)),
        loop_of(lambda t, x, h: x.sin()),
    ],
    ids=["a counter", "one odd step", "out of order", "a sample unread", "no state"],
)
def test_other_steps_stay_unrolled(function):
    assert not dag.loops_of(rolled(function, (5, 2), (2,)))


def test_what_follows_from_the_state_alone_is_not_carried_too():
    graph = rolled(loop_of(lambda t, x, h: (h.sin() + x) * h), (5, 2), (2,))
    assert len(dag.marked(graph, dag.carry)) == 1


def test_a_first_value_that_looks_recomputable_is_still_carried():
    def function(x, h, before):
        product = before * h
        for t in range(6):
            sample = x[t]
            h, product, before = (sample - before + product).tanh(), sample * h, sample
        return h + product

    assert dag.loops_of(rolled(function, (6, 2), (2,), (2,)))
