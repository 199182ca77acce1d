"""Why `to_edge` or `to_executorch` refused a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optrail._base import opnames
from optrail._base.errors import summary
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, as_error, finding
from optrail._inspect.model import hazards, messages
from optrail._inspect.model.unrolling import FROZEN
from optrail._torch import capture, schemas


def origins_of(graph: Stage, operator: str) -> list[Origin]:
    """Where an operator is called, even after Edge has renamed it."""
    spellings = {operator, opnames.copying(operator)}
    return [
        c.origin for c in graph.calls if {c.operator, c.origin.operator} & spellings
    ]


def not_core(
    name: str, graph: Stage, message: str, libraries: Libraries, warnings: list[Finding]
) -> Finding:
    origins = origins_of(graph, name)
    for found in warnings:
        shared = {o.operator for o in found.origins} & {o.operator for o in origins}
        if found.kind == "training-mode" and shared:
            operators = (*found.operators, name)
            return as_error(found, stage="edge", operators=operators, message=message)
    called = schemas.out_variant(name) or name
    if providers := libraries.providers(called):
        fields = {"library": providers[0], "kernel": f"`{called}`"}
        fields["python"] = opnames.python(name)
        return finding("not-core", [name], origins, message, **fields)
    fields = libraries.no_kernel_fields(name)
    return finding("not-core-no-kernel", [name], origins, message, **fields)


def foreseen(
    edge: Stage, explained: set[str], libraries: Libraries
) -> Iterator[Finding]:
    """The missing kernels that would block the model next, to save a round trip."""
    calls = {call.operator: call.origin.operator for call in edge.calls}
    for name in edge.operators:
        called = schemas.out_variant(name)
        known = {name, calls[name], name.replace("_copy.", ".")} & explained
        if called and not known and not libraries.providers(called):
            yield libraries.missing(called, edge.origins(name))


def emit_failure(
    error: Exception,
    graph: Stage,
    exported: Mapping[str, Any],
    edge_config: Any,
    warnings: Sequence[Finding],
) -> list[Finding]:
    kind = messages.kind_of(error, "executorch")
    if kind == "no-out-variant" and (names := messages.missing_out_variants(error)):
        return list(_no_out_variants(names, graph, edge_config))
    if kind == "state-requires-grad":
        if found := _buffers_require_grad(exported, summary(error)):
            return [found]
        kind = "written-input"
    # One message has both causes.
    kinds = FROZEN if kind in FROZEN else (kind,)
    for warning in warnings:
        if warning.kind in kinds:
            return [as_error(warning, stage="executorch", message=summary(error))]
    if kind in FROZEN:  # Nothing was frozen, so the message means more.
        return [finding("executorch-failed", message=summary(error))]
    return [messages.failure(error, "executorch")]


def _no_out_variants(names: list[str], graph: Stage, config: Any) -> Iterator[Finding]:
    message = f"Missing out variants: {{{', '.join(map(repr, names))}}}"
    preserved = getattr(config, "preserve_ops", ())
    kept = {opnames.base(capture.operator_name(op)) for op in preserved}
    for name in names:
        kind = "not-decomposed" if name in kept else "no-out-variant"
        origins = [c.origin for c in graph.calls if opnames.base(c.operator) == name]
        yield finding(kind, [name], origins, message)


def _buffers_require_grad(exported: Mapping[str, Any], message: str) -> Finding | None:
    written = [
        (buffers[name].rpartition(".")[2], origin)
        for program in exported.values()
        if (buffers := program.graph_signature.inputs_to_buffers)
        for name, origin in hazards.writes(program, buffers)
    ]
    if not written:
        return None
    names, origins = zip(*written, strict=True)
    return finding("state-requires-grad", (), origins, message, attribute=names[0])
