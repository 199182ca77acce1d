"""What `fit` tells the user that it changed."""

from collections.abc import Iterator

from torch import Tensor
from torch.fx import Graph

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.passes.streaming import Stream
from optrail._display.values import code_list, counted
from optrail._torch.job import Job, flatten


def of_the_call(job: Job, original: Original) -> Iterator[str]:
    entry = job.entries["forward"]
    if entry.is_training:
        yield "The model was in training mode, so a copy in evaluation mode was used."
    fixed = [
        f"{name}={value!r}"
        for name, value in original.named_arguments()
        if not isinstance(value, Tensor)
    ]
    if fixed:
        yield f"Fixed the arguments that are no tensors: {code_list(fixed)}."
    if any(not isinstance(leaf, Tensor) for leaf in flatten(original.result)):
        yield "Left out the outputs that are no tensors."
    if entry.dynamic_shapes or (entry.is_exported and entry.model.range_constraints):
        yield "Fixed every dynamic shape at the size of the example."
    if others := [name for name in job.entries if name != "forward"]:
        yield f"Left out every method but `forward`: {code_list(others)}."
    if ignored := [n for n in ("partitioner", "backend_config") if getattr(job, n)]:
        yield f"Lowered for portable kernels, without your {code_list(ignored)}."


def of_the_loops(graph: Graph) -> Iterator[str]:
    loops = ((dag.layer_name(it.origin), it.length) for it in dag.loops_of(graph))
    for name, length in dict.fromkeys(loops):
        yield f"Made `{name}` a loop of {length:,} steps, with one step in the file."


def of_the_state(graph: Graph) -> Iterator[str]:
    if names := dict.fromkeys(node.meta["name"] for node in dag.kept_state(graph)):
        yield f"Moved {code_list(names)} into the firmware, as state between calls."


def of_the_stream(graph: Graph, stream: Stream, outputs: list[str]) -> Iterator[str]:
    sampled = [
        f"`{node.meta['name']}`, of shape {tuple(dag.shape_of(node))}"
        for node, axis in zip(dag.inputs_of(graph), stream.input_axes, strict=True)
        if axis is not None
    ]
    hop = "one sample" if stream.hop == 1 else f"{stream.hop:,} samples"
    yield (
        f"Streamed it: a call takes {hop} of {', and of '.join(sampled)}, and the "
        f"state stays in the firmware. Over the example's {stream.length:,} samples it "
        "gives what the original does."
    )
    if stream.length % stream.hop:
        is_short = stream.count_of_calls * stream.hop > stream.length
        yield f"Such a window takes {stream.count_of_calls:,} calls, " + (
            "the last filled up with zeros." if is_short else "and its end is not read."
        )
    if stream.delay:
        calls = "call" if stream.delay == 1 else f"{stream.delay:,} calls"
        yield f"The outputs of the first {calls} after a reset mean nothing."
    ports = zip(outputs, stream.outputs, strict=True)
    if finals := [name for name, port in ports if isinstance(port, int)]:
        yield (
            f"Each call gives {code_list(finals)} for all the samples since the last "
            "reset."
        )
    if stream.starters:
        yield f"Only the first call after a reset reads {code_list(stream.starters)}."


def of_the_memory(folded: int, in_loops: bool) -> Iterator[str]:
    if folded:
        yield f"Folded {counted(folded, 'call')} on constants into the weights."
    if in_loops:
        yield (
            "Moved what works sample by sample into the loop, and planned no RAM for "
            "its weights."
        )
