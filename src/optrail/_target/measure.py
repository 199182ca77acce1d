"""What a model's C takes on the emulator, and what it computes there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from optrail._target.core import Fault
from optrail._target.costs import Cost, Profile, total
from optrail._target.counting import EXACT_EVENTS, CycleCounter
from optrail._target.emulator import Emulator
from optrail._target.image import Image
from optrail._target.interface import Interface

#: Outputs are computed for as many calls as take this many instructions together.
_EMULATED_INSTRUCTIONS = 60_000_000
_Counted = TypeVar("_Counted")


@dataclass(frozen=True)
class Measurement:
    flash_bytes: int
    static_bytes: int
    stack_bytes: int
    #: Of the costliest of the calls that were counted.
    profile: Profile
    #: The outputs of the first calls; of none, if one is too long to emulate.
    outputs: list[list[np.ndarray]]

    @property
    def ram_bytes(self) -> int:
        return self.static_bytes + self.stack_bytes

    @property
    def cost(self) -> Cost:
        return total(self.profile.values())

    @property
    def instructions(self) -> int:
        return self.cost.instructions

    @property
    def cycles(self) -> int:
        return self.cost.cycles


def measure(
    image: Image,
    interface: Interface,
    calls: Sequence[Sequence[Any]],
    lookup_tables: Mapping[str, int] | None = None,
) -> Measurement:
    """Run ``calls``, which holds the inputs of each call, from the initial state.

    ``lookup_tables`` is as for `CycleCounter`.
    """

    def costliest(exact_events: float) -> tuple[Profile, int]:
        emulator, profiles = Emulator(image, interface), []
        counter = CycleCounter(emulator._core, exact_events, lookup_tables)
        for inputs in calls:
            profiles.append(counter.count(partial(emulator._call, inputs)))
            if counter.events > EXACT_EVENTS:
                break
        profile = max(profiles, key=lambda each: total(each.values()).cycles)
        return profile, emulator._core.stack_bytes

    profile, stack_bytes = with_leaps_if_possible(costliest, EXACT_EVENTS)
    emulator = Emulator(image, interface)
    affordable = _EMULATED_INSTRUCTIONS // total(profile.values()).instructions
    outputs = [emulator._call(inputs) for inputs in calls[:affordable]]
    stack_bytes = max(stack_bytes, emulator._core.stack_bytes)
    sizes = image.flash_bytes, image.static_bytes, stack_bytes
    return Measurement(*sizes, profile, outputs)


def with_leaps_if_possible(
    count: Callable[[float], _Counted], exact_events: int
) -> _Counted:
    """``count`` takes the number of events after which loops are advanced."""
    try:
        return count(exact_events)
    except Fault:
        # Skipping iterations may be the cause. If it is not, this fails as well.
        return count(float("inf"))
