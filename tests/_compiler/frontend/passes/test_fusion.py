"""What works sample by sample moves into the loops, so that no window is in RAM."""

import pytest
import torch
from small_graphs import after, operators_in

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.fusion import fuse
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.schedule import enclosing_loops


def recurrent(x, h):
    states = []
    for t in range(len(x)):
        h = (x[t] + h).tanh()
        states.append(h[None])
    return torch.cat(states)


def fused(function):
    return after([simplify, reroll, fuse], function, (4, 3), (3,))


def outside_loops(graph):
    loops = enclosing_loops(graph)
    families = (dag.family_of(node) for node in graph.nodes if node not in loops)
    return [it.__name__ for it in families if it not in (None, dag.aten.view)]


def test_calls_before_and_after_a_loop_move_into_it():
    graph = fused(lambda x, h: recurrent(x.sin(), h).softmax(1))
    assert outside_loops(graph) == [] and len(dag.marked(graph, dag.stacked)) == 1


def test_a_call_that_mixes_samples_stays_outside():
    graph = fused(lambda x, h: recurrent(x.cumsum(0), h).softmax(0))
    assert outside_loops(graph) == ["cumsum", "_softmax"]


def test_a_call_that_needs_the_loops_end_stays_outside():
    def function(x, h):
        y = recurrent(x, h)
        return y * y[-1]

    assert outside_loops(fused(function)) == ["mul"]


@pytest.mark.parametrize(
    "head",
    [lambda y: y[-1], lambda y: y.sum(0), lambda y: y.mean(0), lambda y: y.amax(0)],
    ids=["last", "sum", "mean", "amax"],
)
def test_a_result_for_the_whole_window_needs_no_window(head):
    graph = fused(lambda x, h: head(recurrent(x, h).sin()))
    assert dag.loops_of(graph) and not dag.marked(graph, dag.stacked)
    assert "isnan" not in operators_in(graph)  # So short a sum is not compensated.


def test_a_loop_joins_the_one_whose_outputs_it_reads():
    graph = fused(lambda x, h: recurrent(recurrent(x, h).cumsum(1), h))
    assert len(dag.loops_of(graph)) == 1 and len(dag.marked(graph, dag.stacked)) == 1


def test_a_loop_that_starts_where_another_ends_stays_apart():
    graph = fused(lambda x, h: recurrent(x.cumsum(0), recurrent(x, h).sum(0)))
    assert len(dag.loops_of(graph)) == 2
