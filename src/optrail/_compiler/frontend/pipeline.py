"""The front end: a model to a graph, through the graph's passes, to a .pte."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch.export import ExportedProgram
from torch.fx import Graph

from optrail._base import progress
from optrail._compiler.frontend import changes, dag
from optrail._compiler.frontend.emission import emit, export
from optrail._compiler.frontend.layer_names import origins_of
from optrail._compiler.frontend.original import Original, output_names
from optrail._compiler.frontend.passes import streaming
from optrail._compiler.frontend.passes.complex_numbers import split_complex
from optrail._compiler.frontend.passes.folding import fold
from optrail._compiler.frontend.passes.fusion import fuse
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify, slice_tables
from optrail._compiler.frontend.portable import for_portable_kernels
from optrail._compiler.frontend.printing import text_of
from optrail._compiler.frontend.schedule import copied
from optrail._compiler.frontend.tracing import trace
from optrail._compiler.frontend.verifier import verify
from optrail._compiler.origins import Origins
from optrail._pte.program import Pte
from optrail._pte.reader import load_pte
from optrail._torch.job import Job

#: In order. Each rewrites the graph in place, and may return what it found.
PASSES: dict[str, Callable[[Graph], Any]] = {
    "split-complex": split_complex,
    "simplify": simplify,
    "reroll": reroll,
    "stream": streaming.stream,
    "slice": slice_tables,
    "fuse": fuse,
    "fold": fold,
}
_NOTICEABLE_STEPS = 20


class Emitted(NamedTuple):
    pte: Pte
    origins: Origins


@dataclass(frozen=True)
class Lowered:
    pte: Pte
    graph: Graph
    origins: Origins
    #: A sentence for each change to the model.
    changes: tuple[str, ...]
    keeps_state: bool
    stream: streaming.Stream | None
    #: Whether the same model would stream, if it was lowered whole.
    can_stream: bool
    #: What ExecuTorch runs instead, if a portable kernel that ``pte`` calls is wrong.
    portable: Emitted | None


def traced_at_length(
    original: Original, time_axes: Mapping[int, int], length: int
) -> Graph | None:
    """The graph as streaming finds it, for a window of ``length`` samples.

    None if the model takes no such window.
    """
    try:
        graph = trace(original.with_length(time_axes, length))
    except Exception:  # The user's code may fail in any way on a size that is new.
        return None
    for rewrite in (split_complex, simplify, reroll):
        rewrite(graph)
    return graph


def lower(
    job: Job,
    original: Original,
    *,
    stream: bool,
    explain: list[tuple[str, str]] | None = None,
) -> Lowered:
    """Raises ``Refused`` rather than return another function.

    ``explain`` is given each pass's name, and the graph after it as text.
    """
    steps = original.python_steps
    progress.step(
        f"exporting {steps:,} steps of a Python loop"
        if steps > _NOTICEABLE_STEPS
        else "exporting, with loops for recurrent layers"
    )
    graph = trace(original)
    before: dict[str, Graph] = {}
    results: dict[str, Any] = {}
    retrace = partial(traced_at_length, original)
    passes = {"trace": dag.drop_unused, **PASSES}
    passes["stream"] = partial(streaming.stream, retrace=retrace)
    for name, rewrite in passes.items():
        before[name] = copied(graph)
        if stream or name != "stream":
            results[name] = rewrite(graph)
            verify(graph, after=name)
            if explain is not None:
                explain.append((name, text_of(graph)))

    whole, samples = before["stream"], results.get("stream")
    keeps_state = bool(dag.kept_state(whole))
    can_stream = not stream and streaming.would_stream(whole, retrace)
    said = [*changes.of_the_call(job, original), *changes.of_the_state(whole)]
    if samples:
        said += changes.of_the_stream(graph, samples, output_names(original.result))
    elif stream:
        said.append("Each call took one sample already, so it streams as it is.")
    said += changes.of_the_loops(before["fuse"])
    said += changes.of_the_memory(results["fold"], bool(dag.loops_of(graph)))

    progress.step("lowering")

    def emitted(program: ExportedProgram) -> Emitted:
        manager = emit(program, job.edge_config)
        pte = load_pte(manager.buffer)
        return Emitted(pte, origins_of(graph, manager, pte.methods[0]))

    program = export(graph)
    mended = for_portable_kernels(program)
    pte, origins = emitted(program)
    portable = emitted(mended) if mended else None
    return Lowered(
        pte,
        graph,
        origins,
        tuple(said),
        keeps_state,
        samples,
        can_stream,
        portable,
    )
