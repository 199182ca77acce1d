"""Which values of a .pte are one tensor, and when a copy of one may be left out.

A static view has no instruction: it is only planned where its base lies.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from optrail._pte import control
from optrail._pte.dataflow import COPY_INDEX, access
from optrail._target.interface import Interface


class Aliases:
    def __init__(self, interface: Interface) -> None:
        self._method = method = interface.method
        self.regions = control.regions(method)
        #: For each tensor, the one whose memory it is.
        self.roots: dict[int, int] = {}
        #: For each root, the instructions that overwrite it.
        self.changes: dict[int, list[int]] = defaultdict(list)
        self._last_use: dict[int, int] = {}
        self._state = {(s.arena, s.offset): s.index for s in interface.state}
        self._occupants = dict(self._state)

        self._write([port.index for port in interface.inputs], -1)
        for index, call in enumerate(method.body.instructions):
            _, reads, writes, in_place = access(call, method)
            self._read(reads, index)
            self._write(writes, index, call.kind == "move" or in_place)
            if in_place and call.target != COPY_INDEX:  # It returns what it changed.
                self.roots[call.arguments[-1]] = self.roots[writes[0]]
                self._write(call.arguments[-1:], index)
        self._read(method.body.outputs, method.instruction_count)

    def _tensors(self, indices: Iterable[int]) -> Iterator[tuple[int, tuple[int, int]]]:
        for index in indices:
            if (value := self._method.body.values[index]).kind == "Tensor":
                yield index, (value.arena if value.numel else 0, value.offset)

    def _read(self, indices: Iterable[int], now: int) -> None:
        for index, place in self._tensors(indices):
            root = self.roots.setdefault(index, self._occupants.get(place, index))
            self._last_use[root] = now

    def _write(self, indices: Iterable[int], now: int, changing: bool = False) -> None:
        for index, place in self._tensors(indices):
            known = index in self.roots or place in self._state
            root = self.roots.setdefault(index, self._state.get(place, index))
            if changing or known:
                self.changes[root].append(now)
            if place[0]:
                self._occupants[place] = root

    def may_share(self, root: int, base: int, now: int) -> bool:
        """Whether a copy made now may be left out: ``base`` must outlast its use."""
        end = self._last_use.get(root, now)
        for loop in self.regions.values():
            if isinstance(loop, control.Loop) and now < loop.start <= end:
                end = max(end, loop.latch)
        return not any(now < change <= end for change in self.changes[base])
