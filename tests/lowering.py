"""The front end on a model, whole or as far as its graph."""

from functools import partial

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.interpreter import evaluate
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.streaming import stream
from optrail._compiler.frontend.pipeline import PASSES, lower, traced_at_length
from optrail._compiler.frontend.tracing import trace
from optrail._compiler.frontend.verifier import verify
from optrail._torch.job import make_job


def original_of(*built, max_steps=100):
    return Original(make_job(*built).entries["forward"], max_steps)


def lowered(*built, stream=False, max_steps=100, explain=None):
    original = original_of(*built, max_steps=max_steps)
    return lower(make_job(*built), original, stream=stream, explain=explain)


def rolled(*built):
    """The graph alone, which takes a third of the time of a .pte."""
    graph = trace(original_of(*built))
    simplify(graph)
    reroll(graph)
    return graph


def streamed(*built):
    """The graph after every pass, and how to call it."""
    original, results = original_of(*built), {}
    graph, retrace = trace(original), partial(traced_at_length, original)
    for name, rewrite in (
        PASSES | {"stream": partial(stream, retrace=retrace)}
    ).items():
        results[name] = rewrite(graph)
        verify(graph, name)
    return graph, results["stream"]


def run(graph, calls):
    """The outputs of these calls, one after another from the initial state."""
    state, outputs = {}, []
    for inputs in calls:
        values = evaluate(graph, inputs, state)
        state = {it: values[dag.update_of(it)] for it in dag.kept_state(graph)}
        outputs.append([values[y] for y in graph.output_node().args[0]])
    return outputs
