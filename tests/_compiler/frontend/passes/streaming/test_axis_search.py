"""Finding time's axis, the hop and the delay, on graphs of a few calls."""

import pytest
import torch
import torch.nn.functional as F
from lowering import run
from small_graphs import graph_of

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.streaming import stream, would_stream
from optrail._compiler.frontend.printing import text_of

WEIGHT = torch.linspace(-1, 1, 12).view(2, 2, 3)


def simplified(function, *shapes):
    graph = graph_of(function, *map(torch.zeros, shapes), weight=WEIGHT)
    simplify(graph)
    return graph


@pytest.mark.parametrize(
    ("function", "hop", "delay"),
    [
        (lambda x, w: F.conv1d(x, w), 1, 2),
        (lambda x, w: F.conv1d(F.pad(x, (2, 0)), w), 1, 0),
        (lambda x, w: F.conv1d(F.conv1d(x, w, stride=2), w, stride=3), 6, 1),
        (lambda x, w: F.conv1d(x, w, dilation=9), 1, 18),
        (lambda x, w: F.conv_transpose1d(x, w, stride=2), 1, 0),
        (lambda x, w: x.unfold(2, 4, 2).sum(3), 2, 1),
    ],
    ids=["plain", "padded", "strided", "a ring", "transposed", "frames"],
)
def test_a_stream_is_the_function_on_a_longer_window(function, hop, delay):
    graph = simplified(function, (1, 2, 24))
    contract = stream(graph)
    assert (contract.input_axes, contract.hop, contract.delay) == ([2], hop, delay)
    x = torch.randn(1, 2, 60, generator=torch.Generator().manual_seed(0))
    outputs = [y for (y,) in run(graph, zip(x.split(hop, 2)))]
    actual = torch.cat(outputs[delay:], 2)
    torch.testing.assert_close(actual, function(x, WEIGHT)[..., : actual.shape[2]])


def test_a_second_input_runs_along_time_only_if_it_must():
    def function(x, side, gain, weight):
        return F.conv1d(x * gain + side, weight)

    graph = simplified(function, (1, 2, 9), (1, 2, 9), (2, 1))
    assert stream(graph).input_axes == [2, 2, None]
    assert list(map(dag.shape_of, dag.inputs_of(graph))) == [
        [1, 2, 1],
        [1, 2, 1],
        [2, 1],
    ]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: F.conv1d(x, w).softmax(2), "with `aten::_softmax`"),
        (lambda x, w: F.conv1d(x, w).flip(2), "reads the window backwards"),
        (lambda x, w: F.conv1d(x, w) * w.flatten().sin()[:7], "by the position"),
        (lambda x, w: x.sin(), "no recurrent layer, convolution, pooling"),
    ],
)
def test_a_refusal_gives_its_reason_and_leaves_the_graph_alone(function, reason):
    graph = simplified(function, (1, 2, 9))
    before = text_of(graph)
    assert not would_stream(graph)
    with pytest.raises(Refused, match=reason):
        stream(graph)
    assert text_of(graph) == before
