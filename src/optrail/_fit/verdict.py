"""How near firmware is to the original, and whether that is within the tolerance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optrail._base.compare import Results, absolute_errors
from optrail._fit import channels, decisions
from optrail._fit.channels import ChannelError, Expected
from optrail._fit.decisions import Decider
from optrail._fit.endings import Ending
from optrail._fit.options import DEFAULT_TOLERANCE
from optrail._fit.result import DataCheck, Figures, OutputError
from optrail._fit.specification import Specification
from optrail._fit.trials import Kind, Outcomes, by_call

#: Of the decisions, a tenth of the tolerance may change.
_DECISIONS = 0.1
#: State gets twice the tolerance. In int8, the worst of Silero VAD's 256 state values
#: is off by 0.15 on speech, and its probability by only 0.007.
_STATE = 2
#: Extreme inputs get so many times the tolerance; for integers, at least the default.
#: Under the offset, gates are saturated, and rounding flips a few of them outright.
_EXTREMES = {Kind.SILENCE: 5, Kind.SCALED: 5, Kind.OFFSET: 20}


class Excess(NamedTuple):
    """One way in which firmware is past the tolerance."""

    #: The least tolerance that would accept it.
    tolerance_needed: float
    text: str


def scored(
    figures: Figures, spec: Specification, found: Outcomes, rounded: bool = False
) -> Figures:
    """With the errors; and a verdict, if weights are rounded or a tolerance given.

    The errors are those on the user's data, or else on inputs like the example.
    """
    reported = [outcome for outcome in found if spec.is_reported(outcome[0])]
    if spec.reference is None or not reported:
        return figures
    data = _data_check(spec, reported) if spec.data else None
    figures = replace(figures, errors=_output_errors(spec, reported), data=data)
    if not rounded:
        if spec.options.tolerance is None:
            return figures
        # Extreme inputs magnify a float's own rounding, and `verified` allows for that.
        found = [outcome for outcome in found if not outcome[0].kind.is_extreme]
    if not (worst := excess(spec, found)):
        return figures
    return replace(
        figures, _excess=worst.text, _tolerance_needed=worst.tolerance_needed
    )


def excess(spec: Specification, found: Outcomes) -> Excess | None:
    """The worst that is past the tolerance in any of the trials, if anything is."""
    # The example alone says too little of how an output varies.
    together = [outcome for outcome in found if outcome[0].kind.is_like_the_example]
    alone = [[outcome] for outcome in found if not outcome[0].kind.is_like_the_example]
    excesses: list[Excess] = []
    for group in filter(None, [together, *alone]):
        if group[0][0].kind.is_extreme:
            excesses += _excess_when_extreme(spec, group)
        else:
            excesses += _excess_in_channels(spec, group)
            excesses += _excess_in_decisions(spec, group)
    return max(excesses, default=None)


def _tolerance(spec: Specification) -> float:
    given = spec.options.tolerance
    return DEFAULT_TOLERANCE if given is None else given


class _Compared(NamedTuple):
    """One output, in all calls of some trials."""

    name: str
    actual: np.ndarray
    expected: Expected
    holds_classes: bool
    is_state: bool

    @property
    def errors(self) -> np.ndarray:
        return channels.errors_of(self.actual, self.expected.values)


def _compared(spec: Specification, group: Outcomes) -> list[_Compared]:
    actual = by_call(trial.by_window(outputs) for trial, outputs in group)
    expected = spec.expected([trial for trial, _ in group])
    holds_classes = [ending is Ending.CHOICE for ending in spec.endings]
    parts = spec.output_names, actual, expected, holds_classes, _are_state(spec)
    return list(map(_Compared, *parts))


def _are_state(spec: Specification) -> list[bool]:
    """For each output, whether the caller can pass it back in.

    That is ``h`` and ``c`` in ``y, h, c = model(x, h, c)``.
    """
    later_inputs = {(port.shape, port.dtype) for port in spec.interface.inputs[1:]}
    return [
        number > 0 and (port.shape, port.dtype) in later_inputs
        for number, port in enumerate(spec.interface.outputs)
    ]


def _worst_channel(output: _Compared, group: Outcomes) -> ChannelError:
    is_long = group[0][0].kind is Kind.LONG
    return channels.worst_channel(
        output.errors, output.expected, at_least_usual=is_long
    )


def _output_errors(spec: Specification, group: Outcomes) -> tuple[OutputError, ...]:
    found = []
    for output in _compared(spec, group):
        errors = absolute_errors(output.actual, output.expected.values)
        if output.holds_classes:
            relative = float(np.count_nonzero(errors)) / max(errors.size, 1)
        else:
            relative = _worst_channel(output, group).relative
        found.append(OutputError(output.name, float(errors.max(initial=0)), relative))
    return tuple(found)


def _excess_in_channels(spec: Specification, group: Outcomes) -> Iterator[Excess]:
    inputs, tolerance = group[-1][0].name, _tolerance(spec)
    for output in _compared(spec, group):
        if output.holds_classes:
            continue
        worst = _worst_channel(output, group)
        factor, whose = (_STATE, " for state") if output.is_state else (1, "")
        if worst.relative > factor * tolerance:
            yield Excess(
                worst.relative / factor,
                f"On {inputs}, `{output.name}{worst.place}` {worst.text}, and the "
                f"tolerance{whose} is {factor * tolerance:g}",
            )


def _excess_when_extreme(spec: Specification, group: Outcomes) -> Iterator[Excess]:
    ((trial, _),) = group
    inputs, factor = trial.name, _EXTREMES[trial.kind]
    limit = factor * _tolerance(spec)
    if spec.options.weights != "float32":
        limit = max(limit, factor * DEFAULT_TOLERANCE)
    for output in _compared(spec, group):
        if output.holds_classes:
            error = float(np.mean(output.errors > 0)) if output.actual.size else 0
            text = f"differs in {error:.0%} of its values"
        else:
            error = channels.error_when_extreme(output.errors, output.expected)
            text = ChannelError(error).text
        if error > limit:
            yield Excess(
                error / factor,
                f"On {inputs}, `{output.name}` {text}, and the limit for such inputs "
                f"is {limit:g}",
            )


def _excess_in_decisions(spec: Specification, group: Outcomes) -> Iterator[Excess]:
    last, limit = group[-1][0], _DECISIONS * _tolerance(spec)
    actual, expected = _by_recording(spec, group)
    for decider in _deciders(spec, group):
        changes = decider.classes(actual) != decider.classes(expected)
        changed = int(np.count_nonzero(changes))
        # Among a few made-up inputs, one may fall on a tie by chance.
        if changed == 1 and last.kind.is_made_up:
            continue
        if (share := changed / changes.size) > limit:
            yield Excess(
                share / _DECISIONS,
                f"On {last.name}, {changed:,} of the {changes.size:,} decisions of "
                f"`{spec.output_names[decider.output]}` change, and at most "
                f"{100 * limit:g}% may change",
            )


def _deciders(spec: Specification, group: Outcomes) -> list[Decider]:
    """The outputs that are known to be classes. One with labels comes first."""
    known = decisions.known_deciders(spec.described(_expected(group)))
    if spec.labels and group[0][0].kind is Kind.DATA:
        labelled = spec.labels.decider
        return [labelled, *(each for each in known if each.output != labelled.output)]
    return known


def _expected(group: Outcomes) -> Results:
    return [window for trial, _ in group for window in trial.expected]


def _by_recording(
    spec: Specification, group: Outcomes
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The firmware's outputs, and the reference's."""
    actual = [window for trial, outputs in group for window in trial.by_window(outputs)]
    return spec.by_recording(actual), spec.by_recording(_expected(group))


def _data_check(spec: Specification, group: Outcomes) -> DataCheck:
    actual, expected = _by_recording(spec, group)
    check = DataCheck(samples=len(group[0][0].windows))
    if deciders := _deciders(spec, group):
        ours, theirs = deciders[0].classes(actual), deciders[0].classes(expected)
        check = replace(check, agreement=float(np.mean(ours == theirs)))
        if labels := spec.labels:
            check = replace(
                check,
                accuracy=float(np.mean(ours == labels.classes)),
                reference_accuracy=float(np.mean(theirs == labels.classes)),
            )
    if targets := spec.targets:
        rmse, reference_rmse = _rmse(targets, actual), _rmse(targets, expected)
        check = replace(check, rmse=rmse, reference_rmse=reference_rmse)
    return check


def _rmse(targets: decisions.Targets, outputs: Sequence[np.ndarray]) -> float:
    """A target that is NaN or infinite is taken to be missing."""
    is_known = np.isfinite(targets.values)
    values = outputs[targets.output].astype(np.float64)
    errors = absolute_errors(values[is_known], targets.values[is_known])
    return float(np.sqrt(np.mean(errors**2)))
