"""What `fit` tells the user that it changed. Each function yields sentences."""

from collections.abc import Iterator

from torch import Tensor
from torch.fx import Graph

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.original import Original
from optrail._compiler.frontend.passes.still_unrolled import still_unrolled
from optrail._compiler.frontend.passes.streaming import Stream
from optrail._compiler.frontend.passes.streaming.refusals import described
from optrail._display.values import code_list, counted
from optrail._torch.job import Job, flatten

#: Fewer parts of a tensor are more likely a cell's gates than the steps of a loop.
_FEWEST_STEPS_TO_TELL = 5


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
        yield (
            f"Made `{name}` a loop of {length:,} steps, so the firmware has the code "
            "of one step."
        )


def of_the_unrolled_loops(graph: Graph) -> Iterator[str]:
    """Which Python loops stay unrolled, and why."""
    for loop in still_unrolled(graph, _FEWEST_STEPS_TO_TELL):
        yield (
            f"Left the Python loop in {described(loop.origin)} unrolled, so the "
            f"firmware has code for each of its {loop.length:,} steps. It could not be "
            f"made one loop, because {loop.reason}."
        )


def of_the_state(graph: Graph) -> Iterator[str]:
    """Which of the model's attributes the firmware keeps."""
    names = dict.fromkeys(map(dag.name_of, dag.kept_state(graph)))
    if names:
        yield f"The firmware keeps {code_list(names)} between calls, as its state."


def of_the_stream(graph: Graph, stream: Stream, outputs: list[str]) -> Iterator[str]:
    """What a streamed call takes and gives. ``outputs`` has the outputs' names."""
    sampled = [
        f"`{dag.name_of(node)}`, of shape {tuple(dag.shape_of(node))}"
        for node, axis in zip(dag.inputs_of(graph), stream.input_axes, strict=True)
        if axis is not None
    ]
    hop = "one time step" if stream.hop == 1 else f"{stream.hop:,} time steps"
    yield (
        f"Streamed the model: a call takes {hop} of {', and of '.join(sampled)}, and "
        f"the state stays in the firmware. Over the example's {stream.length:,} time "
        "steps, the firmware's outputs match the model's."
    )
    if stream.length % stream.hop:
        if stream.count_of_calls * stream.hop > stream.length:
            ending = "the last filled up with zeros"
        else:
            ending = "and its end is not read"
        yield f"Such a window takes {stream.count_of_calls:,} calls, {ending}."
    if stream.delay:
        calls = "call" if stream.delay == 1 else f"{stream.delay:,} calls"
        yield (
            f"The model's first output needs more time steps than one call brings, so "
            f"ignore the outputs of the first {calls} after a reset."
        )
    ports = zip(outputs, stream.outputs, strict=True)
    finals = [name for name, port in ports if isinstance(port, int)]
    if finals:
        yield (
            f"Each call gives the {code_list(finals)} that the model would return for "
            "the whole input since the last reset."
        )
    if stream.starters:
        yield f"Only the first call after a reset reads {code_list(stream.starters)}."


def of_the_memory(graph: Graph, folded_calls: int) -> Iterator[str]:
    """What folding and fusing saved."""
    if folded_calls:
        yield (
            f"Computed {counted(folded_calls, 'operation')} ahead of time, since no "
            "input affects the result."
        )
    if dag.loops_of(graph):
        yield (
            "Moved the layers that work on one step at a time into the loop, which "
            "saves RAM. The loop reads its weights from flash."
        )
