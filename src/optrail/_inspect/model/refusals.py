"""Why `to_edge` or `to_executorch` refused a model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optrail._base import opnames
from optrail._base.errors import summary
from optrail._graph.stages import Origin, Stage
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, as_error, finding
from optrail._inspect.model import hazards, messages
from optrail._inspect.model.unrolling import FROZEN_KINDS
from optrail._torch import capture, schemas


def _origins_of(graph: Stage, operator: str) -> list[Origin]:
    """Where an operator is called, even after Edge has renamed it."""
    spellings = {operator, opnames.copying(operator)}
    return [
        call.origin
        for call in graph.calls
        if call.operator in spellings or call.origin.operator in spellings
    ]


def not_core(
    operator: str,
    graph: Stage,
    message: str,
    libraries: Libraries,
    warnings: list[Finding],
) -> Finding:
    """The error for an operator outside Core ATen, which training mode may explain."""
    origins = _origins_of(graph, operator)
    users_operators = {origin.operator for origin in origins}
    for warning in warnings:
        is_about_same_operator = any(
            origin.operator in users_operators for origin in warning.origins
        )
        if warning.kind == "training-mode" and is_about_same_operator:
            operators = (*warning.operators, operator)
            return as_error(warning, stage="edge", operators=operators, message=message)
    kernel = schemas.out_variant(operator) or operator
    if providers := libraries.providers(kernel):
        return finding(
            "not-core",
            [operator],
            origins,
            message,
            library=providers[0],
            kernel=f"`{kernel}`",
            python=opnames.python(operator),
        )
    fields = libraries.no_kernel_fields(operator)
    return finding("not-core-no-kernel", [operator], origins, message, **fields)


def wrong_dtypes(operator: str, graph: Stage, dtypes: str) -> Finding:
    """The error for an operator that Edge does not allow with these dtypes."""
    message = "These operators are taking Tensor inputs with mismatched dtypes"
    origins = _origins_of(graph, operator)
    return finding("edge-dtype", [operator], origins, message, dtypes=dtypes)


def missing_kernels(
    edge: Stage, explained: set[str], libraries: Libraries
) -> Iterator[Finding]:
    """The missing kernels that would block the model next, to save a round trip.

    The operators in ``explained`` have an error already.
    """
    came_from = {call.operator: call.origin.operator for call in edge.calls}
    for operator in edge.operators:
        as_a_view = operator.replace("_copy.", ".")
        if explained & {operator, came_from[operator], as_a_view}:
            continue
        kernel = schemas.out_variant(operator)
        if kernel and not libraries.providers(kernel):
            yield libraries.missing_kernel(kernel, edge.origins(operator))


def executorch_failure(
    error: Exception,
    edge: Stage,
    exported: Mapping[str, Any],
    edge_config: Any,
    warnings: Sequence[Finding],
) -> list[Finding]:
    """The errors behind a failure of `to_executorch`, which a warning may explain."""
    kind = messages.kind_of(error, "executorch")
    if kind == "no-out-variant" and (names := messages.missing_out_variants(error)):
        return list(_no_out_variants(names, edge, edge_config))
    if kind == "state-requires-grad":
        if found := _buffers_require_grad(exported, summary(error)):
            return [found]
        kind = "written-input"  # A write to an input gives the same message.
    # A frozen length and a frozen batch can each give the other's message.
    suspected_kinds = FROZEN_KINDS if kind in FROZEN_KINDS else (kind,)
    for warning in warnings:
        if warning.kind in suspected_kinds:
            return [as_error(warning, stage="executorch", message=summary(error))]
    if kind in FROZEN_KINDS:  # Nothing was frozen, so the message has another cause.
        return [finding("executorch-failed", message=summary(error))]
    return [messages.finding_for(error, "executorch")]


def _no_out_variants(
    names: list[str], edge: Stage, edge_config: Any
) -> Iterator[Finding]:
    """An error for each operator, which tells whether `preserve_ops` kept it whole."""
    quoted = ", ".join(repr(name) for name in names)
    message = "Missing out variants: {" + quoted + "}"
    preserved = {
        opnames.base(capture.operator_name(overload))
        for overload in getattr(edge_config, "preserve_ops", ())
    }
    for name in names:
        kind = "not-decomposed" if name in preserved else "no-out-variant"
        origins = [
            call.origin for call in edge.calls if opnames.base(call.operator) == name
        ]
        yield finding(kind, [name], origins, message)


def _buffers_require_grad(exported: Mapping[str, Any], message: str) -> Finding | None:
    """The error that names each write to a buffer; None if there is no such write."""
    attributes, origins = [], []
    for program in exported.values():
        buffer_names = program.graph_signature.inputs_to_buffers
        for placeholder, origin in hazards.writes_to(program, buffer_names):
            attributes.append(buffer_names[placeholder].rpartition(".")[2])
            origins.append(origin)
    if not origins:
        return None
    return finding(
        "state-requires-grad", origins=origins, message=message, attribute=attributes[0]
    )
