"""The passes can be watched."""

import pytest
import torch
from lowering import lowered
from support import Function
from torch import nn


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_graph_is_shown_after_each_pass_with_the_users_names():
    def forward(self, x):
        return self.second(self.first(self.rnn(x)[0][-1]))

    parts = {"rnn": nn.RNN(2, 3), "first": nn.Linear(3, 3), "second": nn.Linear(3, 3)}
    model, shown = Function(forward, **parts), []
    lowered(model, (torch.randn(5, 1, 2),), explain=shown)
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
