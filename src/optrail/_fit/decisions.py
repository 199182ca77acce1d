"""The classes that outputs choose, and the output that labels or targets are for.

Every array here has a first axis of samples.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from optrail._base.errors import InputError
from optrail._fit.data import LABELS, TARGETS, Truth
from optrail._fit.endings import Ending
from optrail._target.arrays import long_axes


class Output(NamedTuple):
    """One output of the original, on the user's samples or on made-up ones."""

    name: str
    ending: Ending
    values: np.ndarray
    #: For one sample. A stream's ``values`` lack any steps that would see padding.
    shape: tuple[int, ...]


class Decider(NamedTuple):
    """How to read classes from one output. With neither field, it holds them."""

    output: int
    #: The axis of the classes' scores, counted from the end.
    axis: int | None = None
    #: A value above this is class 1, and any other is class 0.
    threshold: float | None = None

    def classes(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        values = outputs[self.output]
        if self.axis is not None:
            return values.argmax(self.axis, keepdims=True)
        return values if self.threshold is None else values > self.threshold


class Labels(NamedTuple):
    decider: Decider
    #: Shaped as the decider's classes.
    classes: np.ndarray


class Targets(NamedTuple):
    output: int
    #: Shaped as that output.
    values: np.ndarray


def known_deciders(outputs: Sequence[Output]) -> list[Decider]:
    """One for each output that ends in a softmax, a sigmoid or an arg-max."""
    found = []
    for number, output in enumerate(outputs):
        if not output.values.size:
            continue
        if output.ending is Ending.CHOICE:
            found.append(Decider(number))
        elif output.ending is Ending.SIGMOID:
            found.append(Decider(number, threshold=0.5))
        elif output.ending is Ending.SOFTMAX:
            found.append(_of_softmax(number, output.values))
    return found


def _of_softmax(number: int, values: np.ndarray) -> Decider:
    """Its classes lie along the axis where the probabilities add up to 1."""
    is_logarithm = (values < 0).any()
    probabilities = np.exp(values) if is_logarithm else values
    for axis in _score_axes(values):
        sums = probabilities.sum(axis, dtype=np.float64)
        if np.allclose(sums[~np.isnan(sums)], 1, atol=0.01):
            return Decider(number, axis)
    # The model returns only some of the classes.
    return Decider(number, threshold=np.log(0.5) if is_logarithm else 0.5)


def _score_axes(values: np.ndarray) -> list[int]:
    """The axes that can hold scores, the last first."""
    return [axis for axis in range(-1, -values.ndim, -1) if values.shape[axis] > 1]


class _Match(NamedTuple):
    """One way to read the labels."""

    labels: Labels
    #: The classes that the output can choose among; None if it holds a class.
    choices: int | None

    @property
    def is_in_range(self) -> bool:
        classes = self.labels.classes
        return (
            self.choices is None or 0 <= classes.min() <= classes.max() < self.choices
        )

    @property
    def uses_last_class(self) -> bool:
        return self.choices is None or self.labels.classes.max() == self.choices - 1


def matched_labels(outputs: Sequence[Output], truth: Truth) -> Labels:
    """The output and axis that the labels are for. Raises if that is not clear."""
    labels = truth.values
    is_numeric = labels.dtype.kind in "biuf" and np.isfinite(labels).all()
    if not is_numeric or (labels % 1).any():
        raise InputError(
            f"the labels are {labels.dtype}, such as {labels.flat[0]}; they must be "
            "whole numbers that count the classes from 0. Values that the model "
            f"should give go under {TARGETS!r}"
        )
    numbers = _candidates(outputs, truth)
    shaped = [m for n in numbers for m in _matches(n, outputs[n], labels.astype(int))]
    if not shaped:
        raise InputError(
            f"the labels have shape {list(labels.shape)}, which fits no output: "
            f"{_shapes_text(outputs, numbers)}. Labels have an output's shape without "
            "its axis of classes"
        )
    matches = [match for match in shaped if match.is_in_range]
    if not matches:
        last = max(match.choices or 0 for match in shaped) - 1
        raise InputError(
            f"the labels run from {int(labels.min())} to {int(labels.max())}, and the "
            f"model's classes from 0 to {last}. Values that the model should give go "
            f"under {TARGETS!r}"
        )
    known = known_deciders(outputs)
    matches = [match for match in matches if match.uses_last_class] or matches
    matches = [match for match in matches if match.labels.decider in known] or matches
    if len(matches) > 1:
        raise _ambiguous_labels(outputs, [match.labels.decider for match in matches])
    return matches[0].labels


def _matches(number: int, output: Output, labels: np.ndarray) -> Iterator[_Match]:
    values = output.values
    each_value = _laid_over(labels, output.shape, values.shape)
    if values.dtype.kind != "f" or output.ending is Ending.CHOICE:
        if each_value is not None:
            yield _Match(Labels(Decider(number), each_value), None)
        return
    is_one_hot = False
    for axis in _score_axes(values):
        shapes = _with_one(output.shape, axis), _with_one(values.shape, axis)
        classes = _laid_over(labels, *shapes)
        if each_value is not None and _is_one_hot(each_value, axis):
            classes, is_one_hot = each_value.argmax(axis, keepdims=True), True
        if classes is not None:
            yield _Match(Labels(Decider(number, axis), classes), values.shape[axis])
    if each_value is not None and not is_one_hot:
        is_probability = not ((values < 0) | (values > 1)).any()
        decider = Decider(number, threshold=0.5 if is_probability else 0.0)
        yield _Match(Labels(decider, each_value), 2)


def _with_one(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    sizes = list(shape)
    sizes[axis] = 1
    return tuple(sizes)


def _is_one_hot(labels: np.ndarray, axis: int) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis) == 1).all())


def _ambiguous_labels(
    outputs: Sequence[Output], deciders: Sequence[Decider]
) -> InputError:
    def described(decider: Decider) -> str:
        output = outputs[decider.output]
        if decider.axis is None:
            return f"`{output.name}`"
        return f"axis {len(output.shape) + decider.axis} of `{output.name}`"

    if len({decider.output for decider in deciders}) > 1:
        key = f"{LABELS}_{outputs[deciders[-1].output].name}"
        fix = f"Name the output in the array's key, such as {key!r}"
    else:
        fix = "Give one-hot labels, in the output's own shape"
    fitting = " and ".join(map(described, deciders))
    return InputError(f"the labels are ambiguous: they fit {fitting}. {fix}")


def matched_targets(outputs: Sequence[Output], truth: Truth) -> Targets:
    """The output that has the targets' shape. Raises if that is not clear."""
    targets = truth.values
    if targets.dtype.kind not in "biuf":
        raise InputError(f"the targets are {targets.dtype}; they must be numbers")
    numbers, matches = _candidates(outputs, truth), []
    for number in numbers:
        output = outputs[number]
        values = _laid_over(targets, output.shape, output.values.shape)
        if values is not None:
            matches.append(Targets(number, values.astype(np.float64)))
    if not matches:
        raise InputError(
            f"the targets have shape {list(targets.shape)}, which fits no output: "
            f"{_shapes_text(outputs, numbers)}"
        )
    if len(matches) > 1:
        names = [outputs[match.output].name for match in matches]
        raise InputError(
            f"the targets are ambiguous: they fit `{'` and `'.join(names)}`. Name the "
            f"output in the array's key, such as '{TARGETS}_{names[0]}'"
        )
    if not np.isfinite(matches[0].values).any():
        raise InputError("the targets are all NaN or infinite")
    return matches[0]


def _candidates(outputs: Sequence[Output], truth: Truth) -> list[int]:
    """The positions of the outputs that labels or targets may be for."""
    names = [output.name for output in outputs]
    if not truth.output:
        return [number for number, output in enumerate(outputs) if output.values.size]
    if truth.output not in names:
        raise InputError(
            f"the data names the output {truth.output!r}, and the model has only "
            f"{', '.join(map(repr, names))}"
        )
    return [names.index(truth.output)]


def _laid_over(
    array: np.ndarray, sample_shape: tuple[int, ...], kept: tuple[int, ...]
) -> np.ndarray | None:
    """The array in the shape ``kept``, or None if its samples have another shape."""
    if long_axes(array.shape[1:]) != long_axes(sample_shape):
        return None
    return array.reshape(len(array), *sample_shape)[tuple(map(slice, kept))]


def _shapes_text(outputs: Sequence[Output], numbers: Sequence[int]) -> str:
    shapes = (
        f"`{output.name}` is {[len(output.values), *long_axes(output.shape)]}"
        for output in (outputs[number] for number in numbers)
    )
    return " and ".join(shapes)
