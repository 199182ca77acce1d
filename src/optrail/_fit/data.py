"""The reader's samples, from an .npz file or from Python, in the model's own shapes."""

import warnings
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optrail._base import files
from optrail._base.compare import as_array
from optrail._base.errors import InputError, summary
from optrail._target.arrays import long_axes

LABELS = "labels"
#: The inputs of one call of the original model.
Window = Sequence[np.ndarray]


class Samples(NamedTuple):
    windows: list[Window]
    labels: np.ndarray | None


def samples_of(data: Any, names: Sequence[str], example: Window) -> Samples:
    """``names`` and ``example`` describe the model's inputs."""
    source = str(data) if isinstance(data, Path) else "data"
    try:
        arrays = _read(data) if isinstance(data, Path) else _gathered(data, names)
        columns = _columns(arrays, names, example)
    except InputError as error:
        wanted = ", ".join(
            f"{name!r} as {like.dtype} {_shape_wanted(like)}"
            for name, like in zip(names, example, strict=True)
        )
        raise InputError(
            f"{source}: {str(error).removeprefix(source).lstrip(': ')}. "
            f"The model wants {wanted}, and optionally {LABELS!r}"
        ) from None
    if unused := [name for name in arrays if name not in (*names, LABELS)]:
        warnings.warn(
            f"{source}: {', '.join(map(repr, unused))} is no input of the model, and "
            f"was not read; classes go under {LABELS!r}",
            stacklevel=2,
        )
    windows = [[np.asarray(x) for x in row] for row in zip(*columns, strict=True)]
    return Samples(list(windows), None if LABELS in names else arrays.get(LABELS))


def _read(path: Path) -> dict[str, np.ndarray]:
    files.require_file(path)
    if not zipfile.is_zipfile(path):
        raise InputError("it is not a whole .npz file, as numpy.savez writes")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds Python objects (dtype object), which need pickle; save "
                "arrays of numbers, with samples of one length"
            ) from None
        raise InputError(f"it is damaged ({summary(error)})") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError("it is a zip archive, but not one from numpy.savez")
    return arrays


def _gathered(data: Any, names: Sequence[str]) -> dict[str, np.ndarray]:
    """One batch, or any number of them joined."""
    if _is_batch(data, names):
        return _batch(data, names)
    if not isinstance(data, Iterable):
        raise InputError(
            f"it is a {type(data).__name__}; pass a path, tensors or a DataLoader"
        )
    batches = [_batch(batch, names) for batch in data]
    if not batches:
        raise InputError("it has no samples")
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
        batch = dict(zip((*names, LABELS), parts, strict=False))
    try:
        return {name: as_array(part) for name, part in batch.items()}
    except (ValueError, TypeError) as error:
        raise InputError(f"a batch is no array ({summary(error)})") from None


def _columns(
    arrays: Mapping[str, np.ndarray], names: Sequence[str], example: Window
) -> list[np.ndarray]:
    if missing := [name for name in names if name not in arrays]:
        has = ", ".join(map(repr, arrays)) or "nothing"
        raise InputError(f"it has no array named {missing[0]!r}, only {has}")
    pairs = zip(names, example, strict=True)
    columns = [_column(name, arrays[name], like) for name, like in pairs]
    used = [name for name in (*names, LABELS) if name in arrays]
    counts = {name: len(np.atleast_1d(arrays[name])) for name in used}
    if len(set(counts.values())) > 1:
        each = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        raise InputError(f"the numbers of samples differ: {each}")
    if not any(counts.values()):
        raise InputError("it has no samples")
    return columns


def _column(name: str, array: np.ndarray, like: np.ndarray) -> np.ndarray:
    if not array.ndim or long_axes(array.shape[1:]) != long_axes(like.shape):
        raise InputError(f"{name!r} has shape {list(array.shape)}")
    # Raw counts are seldom what a model of floats was trained on, so none are cast.
    if array.dtype.kind not in ("f" if like.dtype.kind == "f" else "biu"):
        raise InputError(f"{name!r} has dtype {array.dtype}")
    with np.errstate(over="ignore"):
        cast = np.ascontiguousarray(array, like.dtype)
    lost = (
        np.isinf(cast) != np.isinf(array) if like.dtype.kind == "f" else cast != array
    )
    if lost.any():
        raise InputError(f"{name!r} holds {array[lost][0]}, which {like.dtype} cannot")
    return cast.reshape(len(array), *like.shape)


def _shape_wanted(like: np.ndarray) -> str:
    shape = like.shape[1:] if like.shape[:1] == (1,) else like.shape
    return f"[{', '.join(['samples', *map(str, shape)])}]"
