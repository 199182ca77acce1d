"""A pass that breaks the graph is caught."""

import pytest
import torch
from torch.fx import Graph

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.verifier import verify
from optrail._graph.stages import Origin


def _leak(n):
    n["output"].args = ([n["sum"]],)


def _reshape(n):
    n["sum"].update_arg(1, n["window"])


def _lose_update(n):
    n["output"].graph.erase_node(n["update"])


def _feed_back(n):
    n["state"].update_arg(0, n["last"])


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (_leak, "after the pass spoil, .* from inside a loop"),
        (_reshape, "no longer has its shape"),
        (_lose_update, "needs one update"),
        (_feed_back, "before it has ended"),
    ],
)
def test_the_verifier_names_what_a_pass_broke(spoil, fault):
    graph, loop, n = Graph(), dag.StepLoop(3, Origin()), {}

    def add(name, *call):
        n[name] = dag.add(graph, Origin(), *call)

    add("window", dag.constant, torch.ones(3))
    add("zero", dag.constant, torch.zeros(1))
    add("state", dag.carry, n["zero"], loop)
    add("sample", dag.sample, n["window"], loop, 1)
    add("sum", aten.add.Tensor, n["state"], n["sample"])
    add("update", dag.update, n["state"], n["sum"])
    add("last", dag.last, n["sum"], loop)
    n["output"] = graph.output([n["last"]])
    verify(graph, "nothing")
    spoil(n)
    with pytest.raises(AssertionError, match=fault):
        verify(graph, "spoil")
