"""Inputs to try firmware on, with what its reference gives for them."""

import enum
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from optrail._base.compare import Results
from optrail._base.errors import InputError
from optrail._fit import made_up
from optrail._fit.data import Window
from optrail._fit.largest import operations
from optrail._fit.made_up import Variations
from optrail._target.interface import Interface

#: Sequences of calls, each from the initial state.
Runs = Sequence[Sequence[Window]]

#: The calls of a long run, and of the one that only rounded weights get.
LONG_CALLS, VERY_LONG_CALLS = 1000, 30_000
#: A trial has fewer calls if they would take more operations than this.
_MOST_OPERATIONS = 2e8
_FEWEST_VARIED, _MOST_VARIED = 8, 32
_EXTREME_WINDOWS = 4


class Kind(enum.Enum):
    """Where a trial's inputs come from, which decides how it is judged."""

    EXAMPLE = enum.auto()
    VARIED = enum.auto()
    SCALED = enum.auto()
    SILENCE = enum.auto()
    OFFSET = enum.auto()
    LONG = enum.auto()
    DATA = enum.auto()

    @property
    def is_made_up(self) -> bool:
        return self not in (Kind.EXAMPLE, Kind.DATA)

    @property
    def is_like_the_example(self) -> bool:
        return self in (Kind.EXAMPLE, Kind.VARIED)

    @property
    def is_extreme(self) -> bool:
        return self in (Kind.SCALED, Kind.SILENCE, Kind.OFFSET)


class FirmwareCall(NamedTuple):
    """One call of the firmware, as arrays in the order of its ports."""

    inputs: Window
    #: None where the reference says nothing, as before a window's last sample.
    outputs: Sequence[np.ndarray | None]


#: Runs the reference on windows, from its initial state, as calls of the firmware.
Replay = Callable[[Sequence[Window]], list[FirmwareCall]]


class Reference(NamedTuple):
    """What the firmware is compared with."""

    replay: Replay
    #: The same with sums taken in float64, if the reference can do that.
    with_exact_sums: Replay | None = None
    #: Whether the firmware is reset before each window, not only before the first.
    resets: bool = False


class HarmlessDifference(NamedTuple):
    """A difference that is no fault of the firmware, and so only gets a warning."""

    #: The warning, with a place for the ``{difference}``.
    text: str
    #: The outputs that may differ, by their positions; None for all.
    outputs: Collection[int] | None = None
    #: What to add to the refusal, if another output differs.
    otherwise: str = ""

    def covers(self, output: int) -> bool:
        return self.outputs is None or output in self.outputs


@dataclass(frozen=True, eq=False)
class Trial:
    #: It follows the word "on".
    name: str
    kind: Kind
    windows: Sequence[Window]
    reference: Reference
    caveat: HarmlessDifference | None = None

    @functools.cached_property
    def calls(self) -> list[FirmwareCall]:
        return self.reference.replay(self.windows)

    @functools.cached_property
    def expected(self) -> Results:
        return self.by_window([call.outputs for call in self.calls])

    @functools.cached_property
    def jittered(self) -> Results:
        """What the reference gives for inputs that are off by a rounding error."""
        try:
            calls = self.reference.replay(made_up.jittered(self.windows))
        except InputError:
            return self.expected
        return self.by_window([call.outputs for call in calls])

    @functools.cached_property
    def with_exact_sums(self) -> "Trial | None":
        """The same inputs, for a reference that takes its sums in float64."""
        if not (exact := self.reference.with_exact_sums):
            return None
        return replace(self, reference=Reference(exact, None, self.reference.resets))

    @property
    def runs(self) -> Runs:
        inputs = [call.inputs for call in self.calls]
        return self._grouped(inputs) if self.reference.resets else [inputs]

    def by_window(self, outputs: Results) -> Results:
        """Each output stacked over those of a window's calls in which it is due."""
        first_window = self._grouped(self.calls)[0]
        due = [
            [number for number, value in enumerate(column) if value is not None]
            for column in zip(*(call.outputs for call in first_window), strict=True)
        ]
        return [
            [np.array([calls[n][port] for n in due[port]]) for port in range(len(due))]
            for calls in self._grouped(outputs)
        ]

    def has_an_answer(self) -> bool:
        """Whether the reference accepts these made-up inputs, and gives numbers."""
        try:
            outputs = joined(self.expected)
        except InputError:
            return False
        if self.kind is Kind.SILENCE:  # Its logarithm is rightly infinite.
            return not any(np.isnan(output).any() for output in outputs)
        return all(np.isfinite(output).all() for output in outputs)

    def _grouped(self, items: Sequence[Any]) -> list[Sequence[Any]]:
        each = len(self.calls) // len(self.windows)
        return [items[start : start + each] for start in range(0, len(items), each)]


#: Each trial, with the firmware's outputs for its calls.
Outcomes = list[tuple[Trial, Results]]


def by_call(trials: Iterable[Results]) -> list[np.ndarray]:
    """Each output with its calls in all these trials along a first axis."""
    windows = [window for results in trials for window in results]
    return [np.concatenate(column) for column in zip(*windows, strict=True)]


def joined(results: Results) -> list[np.ndarray]:
    """Each output with all of its windows along a first axis."""
    return [np.array(column) for column in zip(*results, strict=True)]


def windows_for(calls: int, interface: Interface, calls_a_window: int = 1) -> int:
    """How many windows make so many calls, or fewer if those are too much work."""
    affordable = _MOST_OPERATIONS / max(sum(operations(interface.method)), 1)
    return ceil(min(calls, affordable) / calls_a_window)


def varied_trial(
    example: Window, reference: Reference, affordable: int, is_stand_in: bool = False
) -> tuple[Trial, Variations]:
    """Inputs like the example, and the source of more that the reference accepts."""
    count = min(max(affordable, _FEWEST_VARIED), _MOST_VARIED)
    for variations in made_up.sources_of_variations(example, is_stand_in):
        windows = variations.windows(count)
        trial = Trial("inputs like the example", Kind.VARIED, windows, reference)
        if trial.has_an_answer():
            break
    return trial, variations


def extreme_trials(
    example: Window, variations: Variations, reference: Reference, affordable: int
) -> Iterator[Trial]:
    """Silence, other scales, and a large offset."""
    count = min(max(affordable, 1), _EXTREME_WINDOWS)
    some = [example, *variations.windows(count - 1)]

    def times(factor: float) -> list[Window]:
        return [made_up.scaled(window, factor) for window in some]

    # The example follows small inputs, to show that the state recovers from them.
    for name, kind, windows in (
        ("ten times the example", Kind.SCALED, times(10)),
        ("zeros", Kind.SILENCE, [made_up.scaled(example, 0), example]),
        ("a hundredth of the example", Kind.SCALED, [*times(0.01), example]),
        ("a hundred times the example", Kind.SCALED, times(100)),
        ("inputs with a large offset", Kind.OFFSET, variations.windows(count, True)),
    ):
        yield Trial(name, kind, windows, reference)
