"""The front end: a model to a graph, through the graph's passes, to a .pte."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch.export import ExportedProgram
from torch.fx import Graph

from optrail._base import progress
from optrail._compiler.frontend import changes, dag
from optrail._compiler.frontend.emission import as_edge, as_executorch, export
from optrail._compiler.frontend.layer_names import origins_of
from optrail._compiler.frontend.original import Original, output_names
from optrail._compiler.frontend.passes import streaming
from optrail._compiler.frontend.passes.complex_numbers import split_complex
from optrail._compiler.frontend.passes.folding import fold
from optrail._compiler.frontend.passes.fusion import fuse
from optrail._compiler.frontend.passes.rerolling import reroll
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.slicing import slice_tables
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
#: A Python loop of more steps takes long enough to export that progress says why.
_NOTICEABLE_STEPS = 20


class Emitted(NamedTuple):
    """A .pte, with the user's names for its parts."""

    pte: Pte
    origins: Origins


@dataclass(frozen=True)
class Lowered:
    """The front end's result."""

    pte: Pte
    #: The graph after the last pass.
    graph: Graph
    origins: Origins
    #: A sentence for each change to the model.
    changes: tuple[str, ...]
    #: Whether the model itself keeps state between calls.
    keeps_state: bool
    #: None without streaming, or if each call took one sample already.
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


def whole_window_graph(original: Original) -> Graph:
    """The graph that `lower` makes a .pte of, if it is not asked to stream."""
    graph = trace(original)
    for name, rewrite in PASSES.items():
        if name != "stream":
            rewrite(graph)
    return graph


def lower(
    job: Job,
    original: Original,
    *,
    stream: bool,
    explain: list[tuple[str, str]] | None = None,
) -> Lowered:
    """Compile the model to a .pte, or raise ``Refused`` if that would change it.

    ``explain`` is given each pass's name, and the graph after it as text.
    """
    if original.python_steps > _NOTICEABLE_STEPS:
        progress.step(f"exporting {original.python_steps:,} steps of a Python loop")
    else:
        progress.step("exporting, with loops for recurrent layers")
    graph = trace(original)

    retrace = partial(traced_at_length, original)
    passes = {"trace": dag.drop_unused, **PASSES}
    passes["stream"] = partial(streaming.stream, retrace=retrace)
    graph_before: dict[str, Graph] = {}
    found: dict[str, Any] = {}
    for name, rewrite in passes.items():
        graph_before[name] = copied(graph)
        if name == "stream" and not stream:
            continue
        found[name] = rewrite(graph)
        verify(graph, after=name)
        if explain is not None:
            explain.append((name, text_of(graph)))

    unstreamed, contract = graph_before["stream"], found.get("stream")
    can_stream = not stream and streaming.would_stream(unstreamed, retrace)
    sentences = [*changes.of_the_call(job, original), *changes.of_the_state(unstreamed)]
    if contract:
        sentences += changes.of_the_stream(
            graph, contract, output_names(original.result)
        )
    elif stream:
        sentences.append(
            "The model takes one time step a call already, so it streams as it is."
        )
    sentences += changes.of_the_loops(graph_before["fuse"])
    sentences += changes.of_the_unrolled_loops(graph_before["slice"])
    sentences += changes.of_the_memory(graph, found["fold"])

    progress.step("lowering")
    program = export(graph)
    portable_program = for_portable_kernels(program)
    emitted = _emitted(job, graph, program)
    return Lowered(
        pte=emitted.pte,
        graph=graph,
        origins=emitted.origins,
        changes=tuple(sentences),
        keeps_state=bool(dag.kept_state(unstreamed)),
        stream=contract,
        can_stream=can_stream,
        portable=_emitted(job, graph, portable_program) if portable_program else None,
    )


def _emitted(job: Job, graph: Graph, program: ExportedProgram) -> Emitted:
    manager = as_executorch(as_edge(program, job.edge_config))
    pte = load_pte(manager.buffer)
    return Emitted(pte, origins_of(graph, manager, pte.methods[0]))
