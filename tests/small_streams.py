"""Streaming a plain function with no export, and checking it on a longer signal."""

import torch
from lowering import run
from small_graphs import graph_of

from optrail._compiler.frontend.first_export import decompositions
from optrail._compiler.frontend.passes.complex_numbers import split_complex
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.streaming import stream
from optrail._compiler.frontend.time_layout import with_size
from optrail._compiler.frontend.verifier import verify

DECOMPOSITIONS = decompositions().materialize()


def weight(*shape):
    return torch.linspace(-1, 1, torch.Size(shape).numel()).view(shape)


def stream_of(function, shape, axis):
    """The streamed graph and its contract. Time is ``axis`` of the one input."""

    def traced(time_axes, length):
        if time_axes[0] != axis:
            return None
        x = torch.randn(with_size(shape, axis, length))
        graph = graph_of(function, x, decompositions=DECOMPOSITIONS)
        for rewrite in (split_complex, simplify, reroll):
            rewrite(graph)
        return graph

    torch.manual_seed(0)
    graph = traced({0: axis}, shape[axis])
    contract = stream(graph, traced)
    verify(graph, "stream")
    assert contract.input_axes == [axis]
    return graph, contract


def check_stream(function, shape, axis):
    """Each output equals the function's on a longer signal. Gives the hop and delay."""
    graph, contract = stream_of(function, shape, axis)
    x = torch.randn(with_size(shape, axis, shape[axis] + 4 * contract.hop))
    wholes = function(x)
    wholes = wholes if isinstance(wholes, tuple) else (wholes,)
    calls = contract.calls([x], wholes)
    results = run(graph, [inputs for inputs, _ in calls])
    compared = set()
    for actual, (_, expected) in zip(results, calls, strict=True):
        for number, wanted in enumerate(expected):
            if wanted is not None:
                compared.add(number)
                torch.testing.assert_close(
                    actual[number], wanted, atol=2e-5, rtol=1e-4, equal_nan=True
                )
    assert len(compared) == len(wholes)
    return contract.hop, contract.delay
