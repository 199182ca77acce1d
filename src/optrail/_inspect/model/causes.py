"""The one cause behind errors that each stage saw only a symptom of."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from optrail._base import opnames
from optrail._inspect.findings.finding import BLOCKING_STAGES, Finding, finding
from optrail._inspect.model import exporting, hazards, python_state
from optrail._inspect.model.baseline import Baseline
from optrail._inspect.model.lowering import Lowering

_OF_SIZES = ("length-not-dynamic", "size-condition")
_UNEXPLAINED = ("export-failed", "edge-failed", "executorch-failed")
_COMPLEX = ("aten::view_as_real", "aten::view_as_complex", "aten::complex")
_MOST_LINES = 3


def behind(
    findings: list[Finding], lowered: Lowering, baselines: Mapping[str, Baseline]
) -> list[Finding]:
    errors = [f for f in findings if f.severity == "error"]
    errors = [_random(_located(f, lowered, baselines), lowered) for f in errors]
    for kind in ("stft", "istft"):
        errors = list(_spectrogram(kind, errors))
    # Most norms never meet readings far from zero, so that is a note until now.
    suspect = "inexact-norm" if any(f.kind == "mismatch" for f in errors) else ""
    return errors + [
        replace(f, severity="warning") if f.kind == suspect else f
        for f in findings
        if f.severity != "error"
    ]


def _in_place_of(symptom: Finding, cause: Finding) -> Finding:
    return replace(
        cause,
        severity="error",
        stage=symptom.stage,
        operators=symptom.operators,
        origins=cause.origins or symptom.origins,
        message=symptom.message,
    )


def _located(
    error: Finding, lowered: Lowering, baselines: Mapping[str, Baseline]
) -> Finding:
    """Some errors come when tracing is over, and so have no line of the user's."""
    job, blocked = lowered.job, lowered.unexported
    for name in blocked or job.entries:
        entry, base = job.entries[name], baselines.get(name)
        if error.kind in _OF_SIZES and blocked:
            origins = exporting.restrictions(entry)
            return replace(error, origins=tuple(origins[:_MOST_LINES]))
        if base is None or error.stage == "compare":
            continue
        if (error.kind == "python-state" and base.changed) or (
            error.kind in _UNEXPLAINED and base.growing
        ):
            return _in_place_of(error, python_state.explain(entry, base))
        unexplained = blocked and error.kind in _UNEXPLAINED
        unplaced = (error.kind == "written-input" or unexplained) and not error.origins
        if unplaced and (written := python_state.written_input(entry)):
            return _in_place_of(error, written)
    return error


def _random(error: Finding, lowered: Lowering) -> Finding:
    """Whatever else is wrong with a random operator, its results could not match."""
    if error.operators and error.kind not in ("random", "training-mode"):
        for exported in lowered.exported.values():
            for drawn in hazards.random_numbers(exported):
                family = _family(drawn.operators[0])
                if {family} == {_family(o.operator) for o in error.origins}:
                    return _in_place_of(error, replace(drawn, origins=()))
    return error


def _family(operator: str) -> str:
    return opnames.base(operator).rstrip("_")


def _spectrogram(kind: str, errors: list[Finding]) -> Iterator[Finding]:
    """Mending its symptoms one by one only ever leads to the next."""
    origins = [
        o for f in errors for o in f.origins if _family(o.operator) == f"aten::{kind}"
    ]
    symptoms = [
        f
        for f in errors
        if origins
        and f.kind not in ("stft", "istft")
        and (
            set(f.origins) & set(origins)
            or (f.kind == "edge-dtype" and "complex" in f.cause)
            or any(_family(o.operator) in _COMPLEX for o in f.origins)
        )
    ]
    if symptoms:
        first = min(symptoms, key=lambda f: BLOCKING_STAGES.index(f.stage))
        operators = dict.fromkeys(name for f in symptoms for name in f.operators)
        found = finding(kind, operators, origins, first.message)
        yield replace(found, stage=first.stage)
    yield from (f for f in errors if f not in symptoms)
