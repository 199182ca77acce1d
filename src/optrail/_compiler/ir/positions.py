"""Which elements of its buffer a view has, for passes that move tensors about."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optrail._compiler.ir.tensors import Tensor


def _walked(offset: int, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
    positions = np.array(offset)
    for size, stride in zip(shape, strides, strict=True):
        positions = np.add.outer(positions, stride * np.arange(size))
    return positions


def positions_of(view: Tensor) -> np.ndarray:
    """With an axis for each loop that moves the view, and then the view's own."""
    trips = [counter.trips for counter, _ in view.moves]
    steps = [stride for _, stride in view.moves]
    return _walked(view.offset, [*trips, *view.shape], [*steps, *view.strides])


def even_strides(positions: np.ndarray) -> list[int] | None:
    """The step along each axis, or None if some axis has steps of several sizes."""
    strides = []
    for axis in range(positions.ndim):
        steps = np.diff(positions, axis=axis)
        stride = int(steps.flat[0]) if steps.size else 0
        if (steps != stride).any():
            return None
        strides.append(stride)
    return strides


def shared_count(a: Tensor, b: Tensor) -> int:
    """How many elements both views have, in any iteration."""
    if a.buffer is not b.buffer or not a.size or not b.size:
        return 0
    in_a, in_b = np.zeros((2, a.buffer.size), bool)
    in_a[positions_of(a)] = in_b[positions_of(b)] = True
    return int((in_a & in_b).sum())


def covers_once(views: Sequence[Tensor]) -> bool:
    """Whether these views have each element of their buffer exactly once."""
    size = views[0].buffer.size
    if any(view.moves for view in views) or sum(view.size for view in views) != size:
        return False
    everything = np.concatenate([positions_of(view).ravel() for view in views])
    return bool(np.bincount(everything, minlength=size).all())


def have_same_strides(a: Tensor, b: Tensor) -> bool:
    axes = zip(a.shape, a.strides, b.strides, strict=True)
    return all(size == 1 or mine == theirs for size, mine, theirs in axes)


class Shift(NamedTuple):
    axis: int
    steps: int


def shift_of(target: Tensor, source: Tensor) -> Shift | None:
    """How far the source lies on from the target, if they overlap along one axis."""
    if target.moves or source.moves or not have_same_strides(target, source):
        return None
    shared = shared_count(source, target)
    for axis, (size, stride) in enumerate(
        zip(target.shape, target.strides, strict=True)
    ):
        if size > 1 and stride:
            steps, rest = divmod(source.offset - target.offset, stride)
            overlap = target.size // size * (size - steps)
            if 0 < steps < size and not rest and shared == overlap:
                return Shift(axis, steps)
    return None


class Correspondence:
    """Each element of ``old`` goes with the one at the same index of ``new``.

    ``old`` must not move with a loop.
    """

    def __init__(self, old: Tensor, new: Tensor) -> None:
        assert old.shape == new.shape and not old.moves
        self._new = new
        self._table = np.full(old.buffer.size, -1)
        self._table[positions_of(old)] = _walked(new.offset, new.shape, new.strides)

    def has(self, view: Tensor) -> np.ndarray:
        """For each of the `positions_of` a view, whether ``old`` has that element."""
        return self._table[positions_of(view)] >= 0

    def of(self, view: Tensor) -> Tensor | None:
        """The view of the new buffer that goes with one of the old, if strides can."""
        positions = np.asarray(self._table[positions_of(view)])
        strides = even_strides(positions)
        if strides is None or not view.size or positions.min() < 0:
            return None
        loops = len(view.moves)
        counters = [counter for counter, _ in view.moves]
        moves = [
            move for move in zip(counters, strides[:loops], strict=True) if move[1]
        ]
        return Tensor(
            self._new.buffer,
            view.shape,
            tuple(strides[loops:]),
            int(positions.flat[0]),
            (*self._new.moves, *moves),
        )
