"""An output's error, measured against how much each of its channels varies.

Every array here has a first axis of calls, and then the output's own axes.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from optrail._base.compare import SMALLEST_NORMAL, absolute_errors

#: So large a share of a channel's values may be glitches, or else one recording's.
_GLITCHES = 0.05
#: A value is an outlier if it is this many times as far out as any of the rest.
_FAR_OUT = 2
#: Positions along an axis differ in scale if one varies this much more than most.
_UNEVEN = 4
#: With fewer values off its median, a channel's standard deviation is only a guess.
_ENOUGH_VALUES = 8
#: Noise's standard deviation is this many times its median distance from the middle.
_DEVIATIONS_A_MEDIAN = 1.5
#: The spread of a lone channel that never varies, as a share of its value.
_CONSTANT_SPREAD = 1e-3
#: Only a channel that is always zero can have so large an error for its variation.
_WITHOUT_BOUND = 1e20
#: An error below this share of the value is in a float's last bits, and is none.
_LAST_BITS = 2 * float(np.finfo(np.float32).eps)


class Expected(NamedTuple):
    """What the reference gives for one output."""

    #: In the trial that is being judged.
    values: np.ndarray
    #: The recordings or windows that those came from.
    recordings: int
    #: On inputs like the example.
    usual: np.ndarray
    #: A detector may fire rarely, so a probability is never taken for a glitch.
    is_probability: bool = False


class ChannelError(NamedTuple):
    #: The root mean square of its errors, over its standard deviation.
    relative: float
    #: Which channel, as an index such as ``[:, :, 3]``; empty if there is only one.
    place: str = ""

    @property
    def text(self) -> str:
        """It follows the channel's name."""
        if self.relative == np.inf:
            return "is NaN or infinite where the original is not"
        if self.relative > _WITHOUT_BOUND:
            return "varies, though it is constant in the original"
        return f"is off by {self.relative:.2g} of its variation"


class _Variation(NamedTuple):
    """Of each channel."""

    middle: np.ndarray
    #: The standard deviation, without the outliers.
    spread: np.ndarray
    #: A value that is further than this from the middle is an outlier.
    reach: np.ndarray


def errors_of(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each value's error. NaN in place of a number is an infinite one."""
    errors = absolute_errors(actual, expected)
    if expected.dtype.kind != "f":
        return errors
    negligible = _LAST_BITS * np.abs(_finite(expected)) + SMALLEST_NORMAL
    return np.where(errors <= negligible, 0, errors)


def worst_channel(
    errors: np.ndarray,
    expected: Expected,
    *,
    at_least_usual: bool = False,
    noise: np.ndarray | None = None,
) -> ChannelError:
    """The channel whose ``errors`` are largest for its variation.

    With ``at_least_usual``, no channel counts as varying less than it usually does.
    A channel's largest ``noise`` is taken off each of its errors.
    """
    worst, shape = ChannelError(0.0), errors.shape[1:]
    if not errors.any():
        return worst
    for axes in _channel_axes(shape):
        values, wrong = _by_channel(expected.values, axes), _by_channel(errors, axes)
        usual = _usual_variation(expected, axes).spread
        own = _variation(
            values, expected.recordings, _keeps_outliers(expected, axes), usual
        )
        spread = np.maximum(own.spread, usual) if at_least_usual else own.spread
        if noise is not None:
            wrong = np.maximum(wrong - _finite(_by_channel(noise, axes)).max(0), 0)
        # An outlier's error is measured against its own distance.
        distances = _finite(np.abs(values - own.middle))
        scales = np.where(distances > own.reach, np.maximum(distances, spread), spread)
        relative = _root_mean_square(_ratio(wrong, scales))
        if relative.max() > worst.relative:
            place = _index_text(shape, axes, int(relative.argmax()))
            worst = ChannelError(float(relative.max()), place)
    return worst


def error_when_extreme(errors: np.ndarray, expected: Expected) -> float:
    """The error on extreme inputs, as a share of how far they move the output.

    It is the mean over all channels, since a few stay put by chance. No channel counts
    as moving less than it usually does.
    """
    if not errors.any():
        return 0.0
    found = []
    for axes in _channel_axes(errors.shape[1:]):
        usual = _usual_variation(expected, axes)
        distances = _finite(_by_channel(expected.values, axes) - usual.middle)
        moved = np.maximum(_root_mean_square(distances), usual.spread)
        wrong = _root_mean_square(_by_channel(errors, axes))
        found.append(_ratio(wrong, moved).mean())
    return float(max(found))


def _channel_axes(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The axes that may tell an output's channels apart. No shape says which do.

    Each axis is tried by itself, and then all together but for the longest, as time.
    """
    long = [axis for axis, size in enumerate(shape) if size > 1]
    yield from ((axis,) for axis in long)
    if len(long) > 2 or not long:
        time = max(long, key=lambda axis: shape[axis], default=None)
        yield tuple(axis for axis in long if axis != time)


def _by_channel(array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """A column for each channel."""
    channels = prod(array.shape[1 + axis] for axis in axes)
    moved = np.moveaxis(array, [1 + axis for axis in axes], range(-len(axes), 0))
    return moved.reshape(-1, channels).astype(np.float64)


def _index_text(shape: tuple[int, ...], axes: tuple[int, ...], channel: int) -> str:
    if not axes:
        return ""
    places = np.unravel_index(channel, [shape[axis] for axis in axes])
    chosen = dict(zip(axes, map(str, places), strict=True))
    return f"[{', '.join(chosen.get(axis, ':') for axis in range(len(shape)))}]"


def _keeps_outliers(expected: Expected, axes: tuple[int, ...]) -> bool:
    """Whether values that are far out are normal, with these axes as the channels.

    So they are in a probability, and where a large channel is pooled with small ones.
    """
    if expected.is_probability:
        return True
    usual = _finite(expected.usual.astype(np.float64))
    variances = usual.var(0, keepdims=True)
    for axis in set(range(usual.ndim - 1)) - set(axes):
        spreads = np.sqrt(_by_channel(variances, (axis,)).mean(0))
        if spreads.max() > _UNEVEN * np.quantile(spreads, 0.25):
            return True
    return False


def _usual_variation(expected: Expected, axes: tuple[int, ...]) -> _Variation:
    """A channel that never varies is held to the steadiest one that does."""
    values = _by_channel(expected.usual, axes)
    found = _variation(values, 1, _keeps_outliers(expected, axes), np.zeros(1))
    size = np.abs(found.middle)
    varies = found.spread > _LAST_BITS * size
    if varies.any():
        steadiest = found.spread[varies].min()
        of_constants = np.where(size > 0, np.minimum(steadiest, size), steadiest)
    else:
        of_constants = _CONSTANT_SPREAD * size
    return found._replace(spread=np.where(varies, found.spread, of_constants))


def _variation(
    values: np.ndarray, recordings: int, keeps_outliers: bool, guess: np.ndarray
) -> _Variation:
    """``guess`` is the least spread of a channel that has too few distinct values."""
    is_finite = np.isfinite(values)
    # Finite values sort before NaN.
    ordered = np.sort(np.where(is_finite, values, np.nan), axis=0)
    middle = _finite(_in_row(ordered, (is_finite.sum(0) - 1) // 2))
    deviations = np.where(is_finite, values - middle, 0)
    furthest_first = -np.sort(-np.abs(deviations), axis=0)

    # Values at the median are not counted, or all of a ReLU's rare ones would go.
    counts = np.count_nonzero(deviations, axis=0)
    share = max(_GLITCHES, 1 / recordings) if recordings > 2 else _GLITCHES
    reach = _FAR_OUT * _in_row(furthest_first, np.ceil(share * counts).astype(int))
    if keeps_outliers:
        reach = np.full_like(reach, np.inf)
    is_kept = is_finite & (np.abs(deviations) <= reach)
    spread = np.ma.masked_array(deviations, ~is_kept).std(0).filled(0)

    is_known = counts >= _ENOUGH_VALUES
    if is_known.all():
        return _Variation(middle, spread, reach)
    rough = _DEVIATIONS_A_MEDIAN * np.median(furthest_first, axis=0)
    guessed = np.maximum(rough, guess)
    reach = np.where(is_known, reach, 0)
    return _Variation(middle, np.where(is_known, spread, guessed), reach)


def _in_row(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From each column, the value in that column's own row."""
    return table[rows.clip(0, len(table) - 1), np.arange(table.shape[1])]


def _finite(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(array, posinf=0, neginf=0)


def _ratio(errors: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return errors / np.maximum(scales, SMALLEST_NORMAL)


def _root_mean_square(table: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.sqrt(np.mean(table**2, axis=0))
