"""What `fit` tells the user that it changed. Each function yields sentences."""

from collections.abc import Iterator

from torch import Tensor
from torch.fx import Graph

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.passes.streaming import Stream
from optrail._display.values import code_list, counted
from optrail._torch.job import Job, flatten


def of_the_call(job: Job, original: Original) -> Iterator[str]:
    """What was fixed or left out of the model's arguments, outputs and settings."""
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
    other_methods = [name for name in job.entries if name != "forward"]
    if other_methods:
        yield f"Left out every method but `forward`: {code_list(other_methods)}."
    ignored = [name for name in ("partitioner", "backend_config") if getattr(job, name)]
    if ignored:
        yield f"Lowered for portable kernels, without your {code_list(ignored)}."


def of_the_loops(graph: Graph) -> Iterator[str]:
    """Which layers became loops. A layer with several alike is named once."""
    loops = ((dag.layer_name(loop.origin), loop.length) for loop in dag.loops_of(graph))
    for name, length in dict.fromkeys(loops):
        yield f"Made `{name}` a loop of {length:,} steps, with one step in the file."


def of_the_state(graph: Graph) -> Iterator[str]:
    """Which of the model's attributes the firmware keeps."""
    names = dict.fromkeys(map(dag.name_of, dag.kept_state(graph)))
    if names:
        yield f"Moved {code_list(names)} into the firmware, as state between calls."


def of_the_stream(graph: Graph, stream: Stream, outputs: list[str]) -> Iterator[str]:
    """What a streamed call takes and gives. ``outputs`` has the outputs' names."""
    sampled = [
        f"`{dag.name_of(node)}`, of shape {tuple(dag.shape_of(node))}"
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
        if stream.count_of_calls * stream.hop > stream.length:
            ending = "the last filled up with zeros"
        else:
            ending = "and its end is not read"
        yield f"Such a window takes {stream.count_of_calls:,} calls, {ending}."
    if stream.delay:
        calls = "call" if stream.delay == 1 else f"{stream.delay:,} calls"
        yield f"The outputs of the first {calls} after a reset mean nothing."
    ports = zip(outputs, stream.outputs, strict=True)
    finals = [name for name, port in ports if isinstance(port, int)]
    if finals:
        yield (
            f"Each call gives {code_list(finals)} for all the samples since the last "
            "reset."
        )
    if stream.starters:
        yield f"Only the first call after a reset reads {code_list(stream.starters)}."


def of_the_memory(graph: Graph, folded_calls: int) -> Iterator[str]:
    """What folding and fusing saved."""
    if folded_calls:
        yield f"Folded {counted(folded_calls, 'call')} on constants into the weights."
    if dag.loops_of(graph):
        yield (
            "Moved what works sample by sample into the loop, and planned no RAM for "
            "its weights."
        )
