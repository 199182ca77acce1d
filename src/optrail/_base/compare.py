"""Outputs against a reference's, with a tolerance that follows each output's scale."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

#: The outputs of each call, as arrays or tensors. None is an output not yet due.
Results = Sequence[Sequence[Any]]


class Tolerance(NamedTuple):
    #: A share of a value's own size, and of its output's median size.
    relative: float
    #: Allowed in an output that reaches 1; a smaller output gets as much less.
    absolute: float
    #: The user's own absolute amount, which holds at any scale.
    atol: float | None = None


#: Loosest first.
TOLERANCES = {
    "bfloat16": Tolerance(5e-2, 1e-2),
    "float16": Tolerance(1e-2, 2e-3),
    "float32": Tolerance(1e-4, 1e-5),
    "complex64": Tolerance(1e-4, 1e-5),
    "float64": Tolerance(1e-6, 1e-7),
}
FLOAT32 = TOLERANCES["float32"]
#: Two builds of rounded weights may round an activation to different integers.
BETWEEN_BUILDS = Tolerance(1e-3, 1e-3)
#: Another order of summing rounds several times as much as one jittered input does.
ROUNDINGS = 8
#: Smaller floats are denormal, and a kernel or an FPU may flush them to zero.
SMALLEST_NORMAL = 2e-38


class Bound(NamedTuple):
    """A value is right if it is within ``absolute + relative * abs(expected)``."""

    relative: float
    absolute: float


class Comparison(NamedTuple):
    max_abs_error: float
    #: The first call, from 0, with an output out of bounds, and how; else 0 and empty.
    call: int = 0
    difference: str = ""


def tolerance_for(dtypes: Iterable[object], atol: float | None = None) -> Tolerance:
    """The coarsest dtype anywhere in a model limits the accuracy of its outputs."""
    names = {str(dtype).removeprefix("torch.") for dtype in dtypes}
    coarsest = next((TOLERANCES[d] for d in TOLERANCES if d in names), FLOAT32)
    return coarsest._replace(atol=atol)


def compare(
    actual: Results,
    expected: Results,
    tolerance: Tolerance = FLOAT32,
    *,
    jittered: Results = (),
    names: Sequence[str] = (),
) -> Comparison:
    """Compare one sequence of calls. An output's scale is taken over all of them.

    ``jittered`` is what the reference gives for inputs that were moved by their last
    bit. It shows how far the model itself magnifies rounding, as by cancellation.
    """
    limits, largest, first = bounds(expected, tolerance, jittered), 0.0, (0, "")
    for call, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if len(got) != len(wanted):
            count = f"it has {len(got)} outputs, not {len(wanted)}"
            return Comparison(math.inf, call, count)
        for index, (error, wrong) in enumerate(map(_difference, got, wanted, limits)):
            largest = max(largest, error)
            if wrong and not first[1]:
                first = call, f"{names[index] if names else f'output {index}'} {wrong}"
    return Comparison(largest, *first)


def bounds(
    expected: Results, tolerance: Tolerance = FLOAT32, jittered: Results = ()
) -> list[Bound]:
    """One for each output. Integers and booleans must be equal."""
    return [
        _bound(_column(expected, index), _column(jittered, index), tolerance)
        for index in range(max(map(len, expected), default=0))
    ]


def _bound(expected: list[Any], jittered: list[Any], tolerance: Tolerance) -> Bound:
    floats = [a for a in expected if _is_array(a) and a.dtype.kind in "fc"]
    if not floats:
        return Bound(0.0, 0.0)
    sizes = _sizes(floats)
    # A value near zero is often the difference of two typical ones.
    typical = tolerance.relative * float(np.median(sizes) if sizes.size else 0)
    if tolerance.atol is not None:
        return Bound(tolerance.relative, typical + max(tolerance.atol, SMALLEST_NORMAL))
    peak = float(sizes.max(initial=0))
    pairs = zip(jittered, expected, strict=False)
    moved = [
        absolute_errors(a, b) for a, b in pairs if _is_array(a) and not _mismatch(a, b)
    ]
    # A jitter that crosses a threshold moves the output by far more than rounding.
    ceiling = max(FLOAT32.relative, peak / 100)
    noise = min(ROUNDINGS * float(_sizes(moved).max(initial=0)), ceiling)
    floor = tolerance.absolute * min(peak, 1)
    return Bound(tolerance.relative, typical + max(floor, noise, SMALLEST_NORMAL))


def _difference(actual: Any, expected: Any, bound: Bound) -> tuple[float, str]:
    """The largest error of one output in one call, and words if it is out of bounds."""
    if actual is None or expected is None:
        return 0.0, ""
    actual, expected = _comparable(actual), _comparable(expected)
    if (wrong := _mismatch(actual, expected)) or not _is_array(expected):
        return math.inf if wrong else 0.0, wrong
    errors = absolute_errors(actual, expected)
    error = float(errors.max(initial=0))
    sizes = np.nan_to_num(np.abs(_wide(expected)), posinf=0)
    is_wrong = (errors > bound.absolute + bound.relative * sizes).any()
    return error, f"differs by up to {error:.2g}" if is_wrong else ""


def _mismatch(actual: Any, expected: Any) -> str:
    """A difference that no tolerance covers."""
    if not (_is_array(actual) and _is_array(expected)):
        same = type(actual) is type(expected) and actual == expected
        return "" if same else f"is not {expected!r}"
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    return ""


def absolute_errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The error of each value. NaN matches only NaN, and an infinity only itself."""
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(_wide(actual) - _wide(expected))
    if expected.dtype.kind not in "fc":
        errors = np.maximum(errors, 1)  # Integers past 2**53 can be one float.
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))


def _sizes(arrays: list[np.ndarray]) -> np.ndarray:
    """The magnitudes that say something of scale: finite, and not zero."""
    sizes = np.concatenate([np.zeros(0), *(np.abs(_wide(a)).ravel() for a in arrays)])
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.result_type(array, np.float64))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _column(results: Results, index: int) -> list[Any]:
    return [_comparable(call[index]) if index < len(call) else None for call in results]


def _comparable(value: Any) -> Any:
    is_numeric = isinstance(value, int | float | np.generic) or hasattr(value, "detach")
    return as_array(value) if is_numeric else value


def as_array(value: Any) -> np.ndarray:
    """A tensor of a float type that NumPy lacks, such as bfloat16, gives float32."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    is_foreign = str(value.dtype).startswith(("torch.bfloat", "torch.float8"))
    return (value.float() if is_foreign else value).numpy(force=True)
