"""Inputs that are made up from the example, for the trials."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from optrail._fit.data import Window

#: A barometer reads 101,325 Pa and varies by 3: about this many standard deviations.
_OFFSET = 30_000
#: The standard deviation that an input is given if its example has none.
_FLAT_SPREAD = 0.15
#: This brings a stand-in's noise to about ±1.
_STAND_IN_GAIN = 4
#: Made-up integers take at least so many values.
_FEWEST_INTEGERS = 8
#: Another axis is taken for time if values are this much more alike along it.
_MORE_ALIKE = 4
#: Values are in different units if they spread this much more than their gaps suggest.
_CLUSTERED = 20


def with_floats(change: Callable[[np.ndarray], Any], window: Window) -> Window:
    """The window with ``change`` applied to each of its float inputs."""
    return [
        np.asarray(change(x), x.dtype) if x.dtype.kind == "f" else x for x in window
    ]


def scaled(window: Window, factor: float) -> Window:
    return with_floats(lambda x: x * factor, window)


def jittered(windows: Sequence[Window]) -> list[Window]:
    """The windows with each float moved by a rounding error."""
    random = np.random.default_rng(0)

    def moved(x: np.ndarray) -> np.ndarray:
        step = np.where(x == 0, 1, x) * np.finfo(np.float32).eps
        return x + step * random.choice([-1, 1], x.shape)

    return [with_floats(moved, window) for window in windows]


def stand_ins(example: Window) -> Iterator[Window]:
    """Candidates for a second example, the best first.

    Each has the example's values in another order. A flat input hides most mistakes,
    so it gets noise.
    """
    order, random = np.random.default_rng(0), np.random.default_rng(0)

    def shuffled(x: np.ndarray) -> np.ndarray:
        axis = _time_axis(x)
        return x if axis is None else order.permuted(x, axis=axis)

    def stand_in(x: np.ndarray, lowest: float) -> np.ndarray:
        if x.dtype.kind != "f":
            return _permuted(x, random)
        noise = random.uniform(lowest, lowest + 0.5, x.shape)
        return np.asarray(x + noise, x.dtype) if is_flat(x) else x

    reordered = with_floats(shuffled, example)
    for lowest in (-0.25, 0):
        yield [stand_in(x, lowest) for x in reordered]


def is_flat(x: np.ndarray) -> bool:
    return np.unique(x).size < 2


class Variations:
    """Makes windows like the example, in which each input channel keeps its units.

    With ``within_range``, no value leaves the range that the example has, for a model
    that takes a logarithm or the like. ``gain`` widens the floats' variation.
    """

    def __init__(self, example: Window, within_range: bool, gain: float = 1) -> None:
        self._example, self._within_range = example, within_range
        self._signals = [_signal_of(x) if _is_signal(x) else None for x in example]
        self._gain = gain

    def windows(self, count: int, with_offset: bool = False) -> list[Window]:
        """The same ones each time. An offset moves them all far from zero."""
        random = np.random.default_rng(1)

        def varied(x: np.ndarray, signal: _Signal | None) -> np.ndarray:
            if x.dtype.kind in "iu" and x.size and not self._within_range:
                return _other_integers(x, random)
            if signal is None:
                return _permuted(x, random)
            values = signal.level + self._gain * signal.new_deviations(random)
            if self._within_range:
                values = values.clip(x.min(), x.max())
            # A 16-bit float would keep nothing of the signal.
            if with_offset and not is_flat(x) and x.itemsize >= 4:
                values = values + _OFFSET * np.median(signal.spread)
            return np.asarray(values, x.dtype)

        return [list(map(varied, self._example, self._signals)) for _ in range(count)]


def sources_of_variations(example: Window, is_stand_in: bool) -> list[Variations]:
    """The boldest first. The noise of a stand-in is fainter than most real inputs."""
    bold = Variations(example, False, gain=_STAND_IN_GAIN if is_stand_in else 1)
    return [bold, Variations(example, within_range=True)]


class _Signal(NamedTuple):
    """A float input as each channel's level, and the deviations from that level."""

    level: np.ndarray
    deviations: np.ndarray
    #: Each channel's standard deviation.
    spread: np.ndarray
    time_axis: int | None

    def new_deviations(self, random: np.random.Generator) -> np.ndarray:
        """Started at another time, louder or quieter, shifted, and with noise."""
        shift = random.uniform(-1, 1, self.level.shape)
        if self.time_axis is None:
            return 2 * shift * self.spread
        start = random.integers(self.deviations.shape[self.time_axis])
        deviations = np.roll(self.deviations, start, self.time_axis)
        shift += random.uniform(-1, 1)  # All channels also move together.
        gain = 2 ** random.uniform(-1, 1)
        noise = 0.1 * random.standard_normal(deviations.shape)
        return gain * deviations + (shift + noise) * self.spread


def _is_signal(x: np.ndarray) -> bool:
    return x.dtype.kind == "f" and x.size > 0 and bool(np.isfinite(x).all())


def _signal_of(x: np.ndarray) -> _Signal:
    x, axis = x.astype(np.float64), _time_axis(x)
    if is_flat(x):
        size = min(abs(x.flat[0]), 1) or 1
        return _Signal(x, np.zeros_like(x), np.array(_FLAT_SPREAD * size), None)
    if axis is None:
        return _Signal(x, np.zeros_like(x), _spread_among_neighbours(x), None)
    level = x.mean(axis, keepdims=True)
    return _Signal(level, x - level, x.std(axis, keepdims=True), axis)


def _time_axis(x: np.ndarray) -> int | None:
    """The axis along which values have one unit: the longest, if it is such an axis.

    None for a single reading of several sensors, such as ``[101325, 0.01, 0.02]``.
    """
    axes = [axis for axis, size in enumerate(x.shape) if size > 1]
    if not axes or not _is_signal(x):
        return None
    x = x.astype(np.float64)
    longest = max(axes, key=lambda axis: x.shape[axis])
    if is_flat(x):
        return longest
    if len(axes) == 1:
        is_clustered = x.std() > _CLUSTERED * np.median(_spread_among_neighbours(x))
        return None if is_clustered else longest
    spreads = {axis: np.median(x.std(axis)) for axis in axes}
    steadiest = min(axes, key=lambda axis: spreads[axis])
    is_steadier = 0 < _MORE_ALIKE * spreads[steadiest] < spreads[longest]
    return steadiest if is_steadier else longest


def _spread_among_neighbours(x: np.ndarray) -> np.ndarray:
    """For each value, the spread that its gap to the nearest other value suggests."""
    values, places = np.unique(x.ravel(), return_inverse=True)
    gaps = np.pad(np.diff(values), 1, constant_values=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:])[places].reshape(x.shape)
    return np.minimum(nearest * len(values), x.std())


def _other_integers(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """From the example's range. A narrow one grows toward 0, as indices may."""
    low, high = int(x.min()), int(x.max())
    if low >= 0 and high - low < _FEWEST_INTEGERS:
        high = max(high, _FEWEST_INTEGERS - 1)
        low = high - (_FEWEST_INTEGERS - 1)
    return np.asarray(random.integers(low, high, x.shape, x.dtype, endpoint=True))


def _permuted(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The same integers or booleans in another order. Floats stay as they are."""
    if x.dtype.kind == "f":
        return x
    return random.permutation(x.ravel()).reshape(x.shape)
