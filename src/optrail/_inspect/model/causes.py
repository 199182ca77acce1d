"""The one cause behind errors that each stage saw only a symptom of."""

from collections.abc import Mapping
from dataclasses import replace

from optrail._base import opnames
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import BLOCKING_STAGES, Finding, finding
from optrail._inspect.model import exporting, hazards, python_state
from optrail._inspect.model.baseline import Baseline
from optrail._inspect.model.lowering import Lowering

_SIZE_KINDS = ("length-not-dynamic", "size-condition")
_UNEXPLAINED_KINDS = ("export-failed", "edge-failed", "executorch-failed")
#: Each is both a kind of finding and the name of an ATen operator.
_SPECTROGRAM_KINDS = ("stft", "istft")
_COMPLEX_OPERATORS = ("aten::view_as_real", "aten::view_as_complex", "aten::complex")
_MOST_LINES = 3


def with_true_causes(
    findings: list[Finding], lowered: Lowering, baselines: Mapping[str, Baseline]
) -> list[Finding]:
    """The findings, with each error that is only a symptom replaced by its cause."""
    errors = []
    for found in findings:
        if found.severity == "error":
            located = _with_users_line(found, lowered, baselines)
            errors.append(_blamed_on_random_numbers(located, lowered))
    for kind in _SPECTROGRAM_KINDS:
        errors = _merge_spectrogram_errors(kind, errors)

    has_mismatch = any(error.kind == "mismatch" for error in errors)
    others = []
    for found in findings:
        if found.severity == "error":
            continue
        # Most norms never meet readings far from zero, so without a mismatch this
        # stays a note.
        if has_mismatch and found.kind == "inexact-norm":
            others.append(replace(found, severity="warning"))
        else:
            others.append(found)
    return errors + others


def _in_place_of(symptom: Finding, cause: Finding) -> Finding:
    """An error in the cause's words, at the symptom's stage and with its message."""
    return replace(
        cause,
        severity="error",
        stage=symptom.stage,
        operators=symptom.operators,
        origins=cause.origins or symptom.origins,
        message=symptom.message,
    )


def _with_users_line(
    error: Finding, lowered: Lowering, baselines: Mapping[str, Baseline]
) -> Finding:
    """Find the user's line behind an error that was raised after tracing ended."""
    entries, unexported = lowered.job.entries, lowered.unexported
    if unexported and error.kind in _SIZE_KINDS:
        origins = exporting.size_restrictions(entries[unexported[0]])
        return replace(error, origins=tuple(origins[:_MOST_LINES]))
    if error.stage == "compare":
        return error

    is_unexplained = error.kind in _UNEXPLAINED_KINDS
    may_be_written_input = not error.origins and (
        error.kind == "written-input" or (is_unexplained and unexported)
    )
    for method in unexported or entries:
        entry, baseline = entries[method], baselines.get(method)
        if baseline is None:
            continue
        is_python_state = error.kind == "python-state" and baseline.changed
        is_growing_cache = is_unexplained and baseline.growing
        if is_python_state or is_growing_cache:
            return _in_place_of(error, python_state.explain(entry, baseline))
        if may_be_written_input and (written := python_state.written_input(entry)):
            return _in_place_of(error, written)
    return error


def _blamed_on_random_numbers(error: Finding, lowered: Lowering) -> Finding:
    """Report any error about a random operator as `random`.

    Whatever else is wrong with the operator, its results could not match eager's.
    """
    if not error.operators or error.kind in ("random", "training-mode"):
        return error
    blamed_families = {_family(origin.operator) for origin in error.origins}
    for exported in lowered.exported.values():
        for random in hazards.random_numbers(exported):
            if blamed_families == {_family(random.operators[0])}:
                return _in_place_of(error, replace(random, origins=()))
    return error


def _family(operator: str) -> str:
    """The name without overload or in-place mark: `aten::add` for `aten::add_.out`."""
    return opnames.base(operator).rstrip("_")


def _merge_spectrogram_errors(kind: str, errors: list[Finding]) -> list[Finding]:
    """Replace all the errors that `torch.stft` or `torch.istft` causes with one.

    Mending those errors one by one only ever leads to the next.
    """
    calls = [
        origin
        for error in errors
        for origin in error.origins
        if _family(origin.operator) == f"aten::{kind}"
    ]
    if not calls:
        return errors
    symptoms = [error for error in errors if _is_spectrogram_symptom(error, calls)]
    if not symptoms:
        return errors
    earliest = min(symptoms, key=lambda error: BLOCKING_STAGES.index(error.stage))
    operators = dict.fromkeys(name for error in symptoms for name in error.operators)
    cause = finding(kind, operators, calls, earliest.message)
    unrelated = [error for error in errors if error not in symptoms]
    return [replace(cause, stage=earliest.stage), *unrelated]


def _is_spectrogram_symptom(error: Finding, calls: list[Origin]) -> bool:
    """Whether an error arises in one of these calls, or from their complex numbers."""
    if error.kind in _SPECTROGRAM_KINDS:
        return False
    if any(origin in calls for origin in error.origins):
        return True
    if error.kind == "edge-dtype" and "complex" in error.cause:
        return True
    families = {_family(origin.operator) for origin in error.origins}
    return not families.isdisjoint(_COMPLEX_OPERATORS)
