"""Whether float firmware computes what its reference does."""

from collections.abc import Callable, Iterable

import numpy as np

from optrail._base import progress
from optrail._base.compare import (
    BETWEEN_BUILDS,
    FLOAT32,
    ROUNDINGS,
    Bound,
    Comparison,
    Results,
    absolute_errors,
    bounds,
    compare,
)
from optrail._base.errors import InputError
from optrail._fit import channels, verdict
from optrail._fit.specification import Specification
from optrail._fit.trials import Kind, Outcomes, Runs, Trial, by_call

#: Runs a firmware, with words for its progress, and gives the outputs of each call.
Runner = Callable[[Runs, str], Results]

#: The share of a channel's variation by which float firmware may be off; and the same
#: under the made-up offset, where a float holds the inputs to two or three digits.
_MOST_LOST, _MOST_LOST_WITH_OFFSET = 0.01, 0.1
#: A sum of many products is off by this share of its size, in any order of adding.
_ROUNDING = 2e-6
_EXACT_SUMS = (
    "On {name}, PyTorch's float32 sums lose digits that the firmware keeps. So the "
    "firmware was compared with your model with its sums taken in float64."
)


class Wrong(InputError):
    """The firmware ran, and gave other results than its reference."""


def outcomes(trials: Iterable[Trial], run: Runner, what: str) -> Outcomes:
    """Run the firmware on each trial. ``what`` names it in the progress line."""
    found = []
    for trial in trials:
        progress.step(doing := f"running {what} on {trial.name}")
        found.append((trial, run(trial.runs, doing)))
    return found


def verified(spec: Specification, found: Outcomes) -> tuple[Outcomes, tuple[str, ...]]:
    """The outcomes that count, and warnings. Raises if float weights are not right."""
    kept: Outcomes = []
    warnings: dict[str, str] = {}  # One for each kind.
    for trial, outputs in found:
        differences = _differences(spec, trial, outputs)
        if differences and (exact := _with_exact_sums(trial)):
            remaining = _differences(spec, exact, outputs)
            if len(remaining) < len(differences):
                trial, differences = exact, remaining
                if not trial.kind.is_made_up:
                    warnings[_EXACT_SUMS] = _EXACT_SUMS.format(name=trial.name)
        if differences and trial.kind.is_made_up and not _is_stable(spec, trial):
            continue
        for output, difference in differences.items():
            said, caveat = f"on {trial.name}, {difference}", trial.caveat
            refusal = f"it does not compute what the model does: {said}"
            if caveat is None:
                raise Wrong(refusal)
            if not caveat.covers(output):
                raise Wrong(f"{refusal}. {caveat.otherwise}")
            warnings.setdefault(caveat.text, caveat.text.format(difference=said))
        if not (differences and trial.kind.is_made_up):
            kept.append((trial, outputs))
    return kept, tuple(warnings.values())


def trials_for_rounded_weights(spec: Specification, passed: Outcomes) -> list[Trial]:
    """Every trial that float weights have ``passed``, and a longer run."""
    trials, longer = [trial for trial, _ in passed], spec.very_long_run
    long = [number for number, trial in enumerate(trials) if trial.kind is Kind.LONG]
    if long and longer:
        progress.step(f"running the reference on {longer.name}")
        if longer.has_an_answer():
            trials.insert(long[0] + 1, longer)
    return trials


def _with_exact_sums(trial: Trial) -> Trial | None:
    exact = trial.with_exact_sums
    try:
        return exact if exact and exact.calls else None
    except InputError:
        return None


def _differences(spec: Specification, trial: Trial, outputs: Results) -> dict[int, str]:
    """Words for each output that is wrong, by its position."""
    if spec.reference is None:
        return {}
    actual, found = trial.by_window(outputs), {}
    for number, port in enumerate(spec.interface.outputs):
        difference = ""
        if trial.kind is not Kind.OFFSET:
            comparison = _compared(spec, trial, actual, number)
            difference = comparison.difference
            if difference and len(trial.windows) > 1:
                difference += f" in recording {comparison.call + 1}"
        if difference := difference or _lost_signal(spec, trial, actual, number):
            found[number] = f"{port.label or port.name}{difference}"
    if found and _is_within_given_tolerance(spec, trial, outputs):
        return {}
    return found


def _is_within_given_tolerance(
    spec: Specification, trial: Trial, outputs: Results
) -> bool:
    """Whether the user has set a tolerance for float weights that covers this trial."""
    options = spec.options
    if options.weights != "float32" or not options.tolerance:
        return False
    # The verdict measures against the offset too, and so would excuse a lost signal.
    if trial.kind is Kind.OFFSET:
        return False
    return verdict.excess(spec, [(trial, outputs)]) is None


def _compared(
    spec: Specification, trial: Trial, actual: Results, number: int
) -> Comparison:
    """Each value of one output against its own size."""
    ours, theirs = _only(actual, number), _only(trial.expected, number)
    comparison = compare(ours, theirs, spec.float_tolerance, names=[""])
    if not comparison.difference:
        return comparison
    moved = _only(trial.jittered, number)
    return compare(ours, theirs, spec.float_tolerance, names=[""], jittered=moved)


def _lost_signal(
    spec: Specification, trial: Trial, actual: Results, number: int
) -> str:
    """Words if a channel's errors are large for its variation, whatever its offset."""
    (ours,), expected = by_call([_only(actual, number)]), spec.expected([trial])[number]
    is_half = spec.float_tolerance.relative > FLOAT32.relative
    if is_half or ours.dtype.kind != "f" or not ours.size:
        return ""
    sizes = np.nan_to_num(np.abs(expected.values), posinf=0)
    rounding = _ROUNDING * sizes + FLOAT32.absolute * min(sizes.max(), 1)
    errors = np.maximum(channels.errors_of(ours, expected.values) - rounding, 0)
    limit = _MOST_LOST
    if trial.kind is Kind.OFFSET:
        limit = max(_MOST_LOST_WITH_OFFSET, spec.options.tolerance or 0)
    at_least_usual = trial.kind.is_made_up
    worst = channels.worst_channel(errors, expected, at_least_usual=at_least_usual)
    if worst.relative > limit:  # The model itself may magnify rounding that much.
        (moved,) = by_call([_only(trial.jittered, number)])
        noise = ROUNDINGS * absolute_errors(moved, expected.values)
        worst = channels.worst_channel(
            errors, expected, at_least_usual=at_least_usual, noise=noise
        )
    return f"{worst.place} {worst.text}" if worst.relative > limit else ""


def _only(results: Results, number: int) -> Results:
    return [[outputs[number]] for outputs in results]


def _is_stable(spec: Specification, trial: Trial) -> bool:
    """Whether the reference's own answer survives a rounding error in its inputs."""
    moved, tolerance = trial.jittered, spec.float_tolerance
    return not compare(moved, trial.expected, tolerance, jittered=moved).difference


def for_the_self_test(
    spec: Specification, found: Outcomes, rounded: bool
) -> tuple[Results, list[Bound]] | None:
    """The outputs that the self-test expects, and their bounds.

    They are the reference's; or the firmware's own, where it is allowed to differ.
    """
    example = found[0][0] if found else spec.trials[0]
    count, tolerance = len(example.runs[0]), spec.float_tolerance
    if found:
        own = found[0][1]
        actual, moved = example.by_window(own), example.jittered
        comparison = compare(actual, example.expected, tolerance, jittered=moved)
        if rounded or comparison.difference:
            return own[:count], bounds(own[:count], BETWEEN_BUILDS)
    if rounded or spec.reference is None:
        return None
    expected = [call.outputs for call in example.calls[:count]]
    return expected, bounds(example.expected, tolerance, example.jittered)
