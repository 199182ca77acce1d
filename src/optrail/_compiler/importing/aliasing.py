"""Which values of a .pte are one tensor, and when a copy of one may be left out.

A static view has no instruction: it is only planned where its base lies.
"""

from collections import defaultdict
from collections.abc import Iterable

from optrail._pte import control
from optrail._pte.dataflow import COPY_INDEX, access
from optrail._target.interface import Interface

#: An arena's number and an offset in it. Arena 0 is for what has no planned memory.
_Place = tuple[int, int]


class Aliases:
    """Values go by their index in the method, and times are instructions' numbers."""

    def __init__(self, interface: Interface) -> None:
        self._method = method = interface.method
        self.regions = control.regions(method)
        #: For each tensor, the one whose memory it is.
        self.roots: dict[int, int] = {}
        #: For each root, the instructions that overwrite it.
        self.changes: dict[int, list[int]] = defaultdict(list)
        self._last_use: dict[int, int] = {}
        self._state = {(s.arena, s.offset): s.index for s in interface.state}
        #: The root that was last written to each place.
        self._occupants = dict(self._state)

        self._write([port.index for port in interface.inputs], now=-1)
        for now, call in enumerate(method.body.instructions):
            uses = access(call, method)
            self._read(uses.reads, now)
            self._write(uses.writes, now, call.kind == "move" or uses.in_place)
            if uses.in_place and call.target != COPY_INDEX:
                returned = call.arguments[-1]  # It is the tensor that was changed.
                self.roots[returned] = self.roots[uses.writes[0]]
                self._write([returned], now)
        self._read(method.body.outputs, method.instruction_count)

    def _places(self, indices: Iterable[int]) -> list[tuple[int, _Place]]:
        """Those of the values that are tensors, each with where it lies."""
        values = [(index, self._method.body.values[index]) for index in indices]
        return [
            (index, (value.arena if value.numel else 0, value.offset))
            for index, value in values
            if value.kind == "Tensor"
        ]

    def _read(self, indices: Iterable[int], now: int) -> None:
        for index, place in self._places(indices):
            root = self.roots.setdefault(index, self._occupants.get(place, index))
            self._last_use[root] = now

    def _write(self, indices: Iterable[int], now: int, changing: bool = False) -> None:
        for index, place in self._places(indices):
            exists = index in self.roots or place in self._state
            root = self.roots.setdefault(index, self._state.get(place, index))
            if changing or exists:
                self.changes[root].append(now)
            arena, _ = place
            if arena:
                self._occupants[place] = root

    def may_share(self, root: int, base: int, now: int) -> bool:
        """Whether ``root``, which is made now as a copy of ``base``, may be a view.

        It may if nothing changes ``base`` before the last use of ``root``.
        """
        end = self._last_use.get(root, now)
        for region in self.regions.values():
            if isinstance(region, control.LoopRegion) and now < region.start <= end:
                end = max(end, region.latch)  # Every iteration uses it.
        return not any(now < change <= end for change in self.changes[base])
