"""Counts calls of a model's kernels on data that is planted in their arguments."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from optrail._target.costs import Profile
from optrail._target.counting import CycleCounter
from optrail._target.emulator import Emulator
from optrail._target.image import Image
from optrail._target.interface import Interface
from optrail._target.measure import with_leaps_if_possible

#: Planted data is even, so its loops can be advanced early.
_EXACT_EVENTS = 5_000


class Write(NamedTuple):
    #: A variable of the C, or a port.
    variable: str
    byte_offset: int
    data: bytes


#: By the line of a call in the run function, what is written just before that call.
Planted = Mapping[int, Sequence[Write]]


class Prober:
    """An emulator whose model computes nothing of use."""

    def __init__(
        self, image: Image, interface: Interface, lookup_tables: Mapping[str, int]
    ) -> None:
        self._emulator = Emulator(image, interface)
        self._core, self._run = self._emulator._core, f"{interface.name}_run"
        self._counter = CycleCounter(self._core, _EXACT_EVENTS, lookup_tables)
        self._addresses = {name: at.address for name, at in image.variables.items()}
        self._addresses |= self._emulator._port_addresses

    @property
    def stack_bytes(self) -> int:
        """The most that any run so far has taken."""
        return self._core.stack_bytes

    def count(self, planted: Planted, *, skip_others: bool) -> Profile:
        """One run. With ``skip_others``, it makes only the calls in ``planted``."""

        def before_call(line: int) -> bool:
            for write in planted.get(line, ()):
                # The compiler may have kept a small array in registers.
                if address := self._addresses.get(write.variable):
                    self._core.write(address + write.byte_offset, write.data)
            return line in planted or not skip_others

        def counted(exact_events: float) -> Profile:
            pointers = list(self._emulator._port_addresses.values())
            self._counter.events, self._counter.exact_events = 0, exact_events
            run = partial(self._core.call, self._run, pointers)
            return self._counter.count(run, before_call)

        return with_leaps_if_possible(counted, _EXACT_EVENTS)
