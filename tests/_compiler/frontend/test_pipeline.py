"""The passes can be watched, and a pass that breaks the graph is caught."""

import pytest
import torch
from lowering import lowered
from support import Function
from torch import nn
from torch.fx import Graph

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.verifier import verify
from optrail._graph.stages import Origin


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_graph_is_shown_after_each_pass_with_the_users_names():
    def forward(self, x):
        return self.second(self.first(self.rnn(x)[0][-1]))

    parts = {"rnn": nn.RNN(2, 3), "first": nn.Linear(3, 3), "second": nn.Linear(3, 3)}
    model, shown = Function(forward, **parts), []
    model.second.load_state_dict(model.first.state_dict())
    ready = lowered(model, (torch.randn(5, 1, 2),), explain=shown)
    texts = dict(shown)
    assert list(texts) == [
        "trace",
        "split-complex",
        "simplify",
        "reroll",
        "slice",
        "fuse",
        "fold",
    ]
    assert "stacked(" in texts["reroll"] and "stacked(" not in texts["fuse"]
    assert "permute(@first.weight" in texts["fuse"] and "permute" not in texts["fold"]
    assert "float32[5, 1, 2]\nloop 5 times:\n    %0" in texts["fold"]
    assert ", @second.weight)  # second (Linear)\nreturn [%" in texts["fold"]
    # The two layers have equal weights, and each still gets its own name.
    calls, names = ready.pte.methods[0].body.instructions, ready.origins.names
    biases = [names[call.arguments[0]] for call in calls if "addmm" in call.target]
    assert biases[-2:] == ["first.bias", "second.bias"]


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
    graph, loop, n = Graph(), dag.Loop(3, Origin()), {}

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
