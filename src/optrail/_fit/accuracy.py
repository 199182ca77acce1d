"""Whether firmware computes what its reference does, and how nearly."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from optrail._base import progress
from optrail._base.compare import (
    BETWEEN_BUILDS,
    Bound,
    Comparison,
    Results,
    bounds,
    compare,
)
from optrail._base.errors import InputError
from optrail._fit import decisions
from optrail._fit.options import DEFAULT_TOLERANCE
from optrail._fit.result import DataCheck, Figures, OutputError
from optrail._fit.subject import Subject
from optrail._fit.trials import Runs, Trial, is_telling, joined

#: Runs a firmware, with words for its progress, and gives the outputs of each call.
Runner = Callable[[Runs, str], Results]
#: Each trial, with the firmware's outputs for its calls.
Outcomes = list[tuple[Trial, Results]]

#: With a decision for each sample, even ties may change no more than this share.
_MOST_CHANGED = 0.01


class Wrong(InputError):
    """The firmware ran, and gave other results than its reference."""


def outcomes(trials: Iterable[Trial], run: Runner, what: str) -> Outcomes:
    found = []
    for trial in trials:
        progress.step(doing := f"running {what} on {trial.name}")
        found.append((trial, run(trial.runs, doing)))
    return found


def verified(subject: Subject, found: Outcomes) -> tuple[Outcomes, tuple[str, ...]]:
    """The outcomes that count, and warnings. Raises if float weights are not right."""
    options, kept, warnings = subject.options, [], []
    allowed = options.tolerance if options.weights == "float32" else None
    for trial, outputs in found:
        _, sample, difference = _compared(subject, trial, outputs)
        if difference and allowed is not None:
            errors = _errors(subject, *_columns([(trial, outputs)]))
            difference = _past(errors, allowed) and difference
        if difference:
            is_made_up = trial is not subject.trials[0] and trial is not subject.data
            if is_made_up and not is_telling(trial, subject.tolerance):
                continue
            place = f" in sample {sample + 1}" * (len(trial.windows) > 1)
            wrong = f"on {trial.name}, {difference}{place}"
            if not (caveat := trial.caveat or subject.doubt):
                raise Wrong(f"it does not compute what the model does: {wrong}")
            warnings.append(caveat.format(wrong=wrong))
            if trial.caveat:
                continue
        kept.append((trial, outputs))
    return kept, tuple(warnings[:1])


def _compared(subject: Subject, trial: Trial, outputs: Results) -> Comparison:
    names = [port.name for port in subject.interface.outputs]
    actual, expected = trial.by_window(outputs), trial.expected
    comparison = compare(actual, expected, subject.tolerance, names=names)
    if not comparison.difference:
        return comparison
    moved = trial.jittered
    return compare(actual, expected, subject.tolerance, names=names, jittered=moved)


def for_the_self_test(
    subject: Subject, found: Outcomes, rounded: bool
) -> tuple[Results, list[Bound]] | None:
    """The reference's outputs; or the firmware's own, where it is allowed to differ."""
    first = subject.trials[0]
    count = len(first.runs[0])
    if found and (rounded or _compared(subject, *found[0]).difference):
        own = found[0][1][:count]
        return own, bounds(own, BETWEEN_BUILDS)
    if rounded or subject.reference is None:
        return None
    expected = [call.outputs for call in first.calls[:count]]
    return expected, bounds(first.expected, subject.tolerance, first.jittered)


def scored(
    figures: Figures, subject: Subject, found: Outcomes, rounded: bool = False
) -> Figures:
    """With the errors on the user's data, or else on inputs like the example."""
    counted = [(t, outputs) for t, outputs in found if subject.is_reported(t)]
    if subject.reference is None or not counted:
        return figures
    actual, expected = _columns(counted)
    outputs = _errors(subject, actual, expected)
    choices = decisions.deciders(expected)
    decider, labels = subject.labels or (choices[0] if choices else None, None)
    data, changed = None, 0
    if decider:
        ours, theirs = decider.classes(actual), decider.classes(expected)
        changed = decider.clear_changes(actual, expected)
        if subject.data:
            data = DataCheck(len(subject.data.windows), float(np.mean(ours == theirs)))
            if len(ours) == data.samples and data.agreement < 1 - _MOST_CHANGED:
                changed = int((ours != theirs).sum())
        if data and labels is not None:
            scores = (float(np.mean(classes == labels)) for classes in (ours, theirs))
            data = replace(data, accuracy=next(scores), reference_accuracy=next(scores))
    excess = ""
    if subject.options.tolerance is not None:
        excess = _past(outputs, subject.options.tolerance)
    elif rounded:
        pairs = zip(outputs, expected, strict=True)
        excess = _past([e for e, y in pairs if y.dtype.kind != "f"], 0)
        excess = _past(outputs, DEFAULT_TOLERANCE) or excess
        if changed:
            excess = f"{changed:,} of {len(ours):,} decisions change"
    return replace(figures, errors=outputs, data=data, _excess=excess)


def _columns(found: Outcomes) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The firmware's outputs and the reference's, each call as a window of its own."""

    def flat(trials: Iterable[Results]) -> list[np.ndarray]:
        return [
            np.concatenate([y.reshape(prod(y.shape[:2]), 1, *y.shape[2:]) for y in ys])
            for ys in zip(*map(joined, trials), strict=True)
        ]

    actual = flat(trial.by_window(outputs) for trial, outputs in found)
    return actual, flat(trial.expected for trial, _ in found)


def _errors(
    subject: Subject, actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]
) -> tuple[OutputError, ...]:
    errors, ports = [], subject.interface.outputs
    for port, got, wanted in zip(ports, actual, expected, strict=True):
        largest = compare([[got]], [[wanted]]).max_abs_error
        relative = _relative(got, wanted) if largest < np.inf else largest
        errors.append(OutputError(port.label or port.name, largest, relative))
    return tuple(errors)


def _relative(actual: np.ndarray, expected: np.ndarray) -> float:
    if expected.dtype.kind != "f":
        return int((actual != expected).sum()) / max(expected.size, 1)
    finite = np.isfinite(expected)
    wanted = expected[finite].astype(np.float64)
    error, size = np.linalg.norm(actual[finite] - wanted), np.linalg.norm(wanted)
    return float(error / size if size else np.inf if error else 0)


def _past(outputs: Iterable[OutputError], tolerance: float) -> str:
    worst = max(outputs, key=lambda output: output.relative_error, default=None)
    if worst is None or worst.relative_error <= tolerance:
        return ""
    return (
        f"`{worst.name}` has a relative error of {worst.relative_error:.2g}, and the "
        f"tolerance is {tolerance:g}"
    )
