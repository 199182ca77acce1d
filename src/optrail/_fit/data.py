"""The reader's samples, from an .npz file or from Python, in the model's own shapes."""

import warnings
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optrail._base import user_files
from optrail._base.compare import as_array
from optrail._base.errors import InputError, summary
from optrail._target.arrays import long_axes

LABELS, TARGETS = "labels", "targets"
#: The key of what follows the inputs in a tuple, until it is known to be one of those.
_LAST_PART = ""
#: The inputs of one call of the original model.
Window = Sequence[np.ndarray]


class Truth(NamedTuple):
    """The labels or the targets."""

    values: np.ndarray
    #: The output that the array's key names, as ``labels_y1`` does; or empty.
    output: str = ""


class Samples(NamedTuple):
    windows: list[Window]
    labels: Truth | None
    targets: Truth | None


def samples_of(
    data: Any,
    names: Sequence[str],
    example: Window,
    time_axes: Sequence[int | None] = (),
    takes_one_step: bool = False,
) -> Samples:
    """``names`` and ``example`` describe the model's inputs.

    A stream's recordings may be longer than the example along ``time_axes``. If the
    model ``takes_one_step`` a call, each step of a recording becomes a sample.
    """
    source = str(data) if isinstance(data, Path) else "data"
    axes = time_axes or [None] * len(names)
    inputs = list(map(_Input, names, example, axes))
    try:
        arrays = _read(data) if isinstance(data, Path) else _gathered(data, names)
        truths = _truth_keys(arrays, names)
        used = [*names, *truths.values()]
        _require_equal_counts(arrays, used)
        if takes_one_step:
            arrays |= _step_by_step({key: arrays[key] for key in used}, inputs[0])
        columns = [each.column(arrays[each.name]) for each in inputs]
        _require_equal_lengths(inputs, columns)
    except InputError as error:
        cause = str(error).removeprefix(source).lstrip(": ")
        raise InputError(
            f"{source}: {cause}. The model wants {', '.join(map(str, inputs))}, and "
            f"optionally {LABELS!r} or {TARGETS!r}"
        ) from None
    if unused := [name for name in arrays if name not in used]:
        warnings.warn(
            f"{source}: {', '.join(map(repr, unused))} is no input of the model, and "
            f"was not read; save the true classes as {LABELS!r}, or the values that "
            f"the model should give as {TARGETS!r}",
            stacklevel=2,
        )

    def truth(kind: str) -> Truth | None:
        if not (key := truths.get(kind)):
            return None
        return Truth(arrays[key], key.partition("_")[2])

    windows = [[np.asarray(x) for x in row] for row in zip(*columns, strict=True)]
    return Samples(list(windows), truth(LABELS), truth(TARGETS))


def _read(path: Path) -> dict[str, np.ndarray]:
    user_files.require_file(path)
    if not zipfile.is_zipfile(path):
        raise InputError("it is not a whole .npz file, as numpy.savez writes")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds Python objects (dtype object), which need pickle; save "
                "arrays of numbers, with recordings of one length"
            ) from None
        raise InputError(f"it is damaged ({summary(error)})") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError("it is a zip archive, but not one from numpy.savez")
    return arrays


def _gathered(data: Any, names: Sequence[str]) -> dict[str, np.ndarray]:
    """One batch, or any number of them joined."""
    if _is_batch(data, names):
        arrays = _batch(data, names)
    elif isinstance(data, Iterable):
        arrays = _joined([_batch(batch, names) for batch in data])
    else:
        raise InputError(
            f"it is a {type(data).__name__}; pass a path, tensors or a DataLoader"
        )
    if (last := arrays.pop(_LAST_PART, None)) is not None:
        arrays[_key_of_last_part(last)] = last
    return arrays


def _joined(batches: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if not batches:
        raise InputError("it has no recordings")
    try:
        return {key: np.concatenate([b[key] for b in batches]) for key in batches[0]}
    except (KeyError, ValueError):
        raise InputError("its batches differ in their names or shapes") from None


def _is_batch(data: Any, names: Sequence[str]) -> bool:
    if not isinstance(data, tuple | list):
        return isinstance(data, Mapping) or hasattr(data, "shape")
    if not data or not hasattr(data[0], "shape"):
        return False
    # Several arrays of one kind are batches of a lone input, not inputs and labels.
    kinds = {(np.shape(item)[1:], getattr(item, "dtype", None)) for item in data}
    return len(names) > 1 or len(kinds) > 1


def _batch(batch: Any, names: Sequence[str]) -> dict[str, np.ndarray]:
    if not isinstance(batch, Mapping):
        parts = batch if isinstance(batch, tuple | list) else [batch]
        if len(parts) > len(names) + 1:
            raise InputError(f"a batch has {len(parts)} parts")
        batch = dict(zip((*names, _LAST_PART), parts, strict=False))
    try:
        return {name: as_array(part) for name, part in batch.items()}
    except (ValueError, TypeError) as error:
        raise InputError(f"a batch is not an array ({summary(error)})") from None


def _key_of_last_part(part: np.ndarray) -> str:
    """A tuple does not name its parts, but no class has a fraction."""
    has_fractions = part.dtype.kind == "f" and (part != np.round(part)).any()
    return TARGETS if has_fractions else LABELS


def _truth_keys(arrays: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """The key under which the labels are, and that of the targets, if any."""
    found: dict[str, str] = {}
    for key in arrays:
        kind = str(key).partition("_")[0]
        if kind not in (LABELS, TARGETS) or key in names:
            continue
        if kind in found:
            raise InputError(f"it has both {found[kind]!r} and {key!r}; keep one")
        found[kind] = key
    return found


def _require_equal_counts(
    arrays: Mapping[str, np.ndarray], used: Sequence[str]
) -> None:
    if missing := [name for name in used if name not in arrays]:
        has = ", ".join(map(repr, arrays)) or "nothing"
        raise InputError(f"it has no array named {missing[0]!r}, only {has}")
    if scalars := [name for name in used if not arrays[name].ndim]:
        raise InputError(f"{scalars[0]!r} has shape []")
    counts = {name: len(arrays[name]) for name in used}
    if len(set(counts.values())) > 1:
        each = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        raise InputError(f"the numbers of recordings differ: {each}")
    if not any(counts.values()):
        raise InputError("it has no recordings")


class _Input(NamedTuple):
    """One input of the model."""

    name: str
    example: np.ndarray
    #: The axis along which a recording may be longer than the example.
    time_axis: int | None

    def __str__(self) -> str:
        sizes = list(map(str, self.example.shape))
        if self.time_axis is not None:
            sizes[self.time_axis] += " or more"
        sizes = sizes[1:] if sizes[:1] == ["1"] else sizes
        shape = ", ".join(["recordings", *sizes])
        return f"{self.name!r} as {self.example.dtype} [{shape}]"

    def column(self, array: np.ndarray) -> np.ndarray:
        """All of this input's samples, each with the example's axes and dtype."""
        shape = list(self.example.shape)
        if (axis := self.time_axis) is not None:
            step_size = self.example.size // shape[axis]
            shape[axis] = max(shape[axis], array[0].size // step_size)
        if long_axes(array.shape[1:]) != long_axes(shape):
            raise InputError(f"{self.name!r} has shape {list(array.shape)}")
        return self._cast(array).reshape(len(array), *shape)

    def _cast(self, array: np.ndarray) -> np.ndarray:
        dtype = self.example.dtype
        # Raw counts are seldom what a model of floats was trained on, so none are cast.
        if array.dtype.kind not in ("f" if dtype.kind == "f" else "biu"):
            raise InputError(f"{self.name!r} has dtype {array.dtype}")
        with np.errstate(over="ignore"):
            cast = np.ascontiguousarray(array, dtype)
        lost = np.isinf(cast) != np.isinf(array) if dtype.kind == "f" else cast != array
        if lost.any():
            value = array[lost][0]
            raise InputError(f"{self.name!r} holds {value}, which {dtype} cannot hold")
        return cast


def _step_by_step(
    arrays: Mapping[str, np.ndarray], first: _Input
) -> dict[str, np.ndarray]:
    """Arrays of ``[recording, step, ...]`` with their steps along the first axis."""
    leading = arrays[first.name]
    if leading.ndim < 2 or leading[0].size <= first.example.size:
        return {}
    if long_axes(leading.shape[2:]) != long_axes(first.example.shape):
        return {}
    for name, array in arrays.items():
        if array.shape[:2] != leading.shape[:2]:
            raise InputError(
                f"{name!r} has shape {list(array.shape)}, but {first.name!r} has "
                f"{leading.shape[1]:,} steps in each recording"
            )
    return {name: np.concatenate(list(array)) for name, array in arrays.items()}


def _require_equal_lengths(
    inputs: Sequence[_Input], columns: Sequence[np.ndarray]
) -> None:
    lengths = {
        each.name: column.shape[1 + each.time_axis]
        for each, column in zip(inputs, columns, strict=True)
        if each.time_axis is not None
    }
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{size:,} in {name!r}" for name, size in lengths.items())
        raise InputError(f"the recordings' lengths differ: {listed}")
