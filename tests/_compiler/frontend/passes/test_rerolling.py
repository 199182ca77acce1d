"""A Python loop becomes one loop, but only if all its steps do the same."""

import lowering
import pytest
import torch
from small_graphs import after, operators_in
from support import Function

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.still_unrolled import still_unrolled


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
    ("function", "reason"),
    [
        (loop_of(lambda t, x, h: x * (t + 2) + h), "`mul`"),
        (loop_of(lambda t, x, h: (x + h).sin() if t == 3 else (x + h).cos()), "`cos`"),
        (loop_of(lambda t, x, h: x + h, order=[0, 2, 1, 3, 4]), "first step"),
        (loop_of(lambda t, x, h: x + h, order=range(4)), "each position once"),
        (loop_of(lambda t, x, h: x.sin()), "no step hands any state on"),
    ],
    ids=["a counter", "one odd step", "out of order", "a sample unread", "no state"],
)
def test_other_steps_stay_unrolled_and_say_why(function, reason):
    graph = rolled(function, (5, 2), (2,))
    (loop,) = still_unrolled(graph, fewest_steps=4)
    assert not dag.loops_of(graph) and reason in loop.reason


@pytest.mark.slow
def test_weights_from_a_plain_dict_are_one_loop_and_keep_their_names():
    def forward(self, x):
        h = torch.zeros(2)
        for sample in x:
            h = (h * self.table["gain"] + sample * torch.tensor([1.0, 2.0])).tanh()
        return h

    gain = torch.nn.Parameter(torch.randn(2))
    model = Function(forward, table={"gain": gain})
    model.register_parameter("gain", gain)
    graph = lowering.rolled(model, (torch.randn(4, 2),))
    assert [loop.length for loop in dag.loops_of(graph)] == [4]
    assert "gain" in map(dag.name_of, dag.marked(graph, dag.constant))


@pytest.mark.slow
def test_the_report_names_the_line_of_a_loop_that_stays_unrolled():
    def weighted_sum(x):
        total = torch.zeros(2)
        for t in range(5):
            total = total + x[t] * (t + 2)
        return total

    changes = lowering.lowered(Function(weighted_sum), (torch.randn(5, 2),)).changes
    (said,) = (change for change in changes if "unrolled" in change)
    assert ".py:" in said and "5 steps" in said and "the loop's index" in said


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


@pytest.mark.parametrize(("first_product", "carried"), [(1.0, [2]), (1.5, [6])])
def test_a_first_product_of_zeros_is_restored(first_product, carried):
    def function(x):
        weights, bias = torch.arange(12.0).view(2, 6) / 9, torch.ones(6)
        product = torch.full((1, 6), first_product)
        for t in range(4):
            h = (x[t] + product).tanh()[:, :2]
            product = torch.addmm(bias, h, weights)
        return h

    graph = rolled(function, (4, 1, 6))
    states = dag.marked(graph, dag.carry)
    assert [dag.size_of(state) for state in states] == carried
