"""The front end's graph for a plain function, in milliseconds and with no export."""

import torch
from lowering import run
from torch.fx import Graph
from torch.fx.experimental.proxy_tensor import make_fx

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.inlining import calls_in, copies_of, copy_call
from optrail._compiler.frontend.verifier import verify


def graph_of(function, *inputs, decompositions=None, **weights):
    """`function` takes the inputs and then the weights, which become constants."""

    def flat(*tensors):
        results = function(*tensors)
        return list(results) if isinstance(results, tuple) else [results]

    module = make_fx(flat, decompositions)(*inputs, *weights.values())
    graph, given = Graph(), []
    for number, value in enumerate(inputs):
        given.append(graph.placeholder("input"))
        given[-1].meta.update(val=value, name=f"x{number}")
    given += [dag.add_constant(graph, value, name) for name, value in weights.items()]
    copies = dict(zip(dag.inputs_of(module.graph), given, strict=True))
    for node in calls_in(module):
        args, kwargs = copies_of(copies, (node.args, node.kwargs))
        copies[node] = copy_call(graph, node, args, kwargs)
    graph.output(list(copies_of(copies, dag.outputs_of(module.graph))))
    return graph


def after(passes, function, *shapes, **weights):
    """The graph after these passes, checked against `function` on new inputs."""
    torch.manual_seed(0)
    graph = graph_of(function, *map(torch.randn, shapes), **weights)
    for rewrite in passes:
        rewrite(graph)
        verify(graph, rewrite.__name__)
    inputs = list(map(torch.randn, shapes))
    expected = function(*inputs, *weights.values())
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    torch.testing.assert_close(run(graph, [inputs])[0], expected)
    return graph


def operators_in(graph):
    """The name of each call but for markers and views, in the graph's order."""
    families = (dag.family_of(node) for node in graph.nodes)
    return [it.__name__ for it in families if it not in (None, dag.aten.view)]
