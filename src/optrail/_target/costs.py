"""What a call takes, in all and at each place in the C."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Cost(NamedTuple):
    """What one call takes, on any clock."""

    instructions: int
    #: With no wait states.
    cycles: int
    #: The reads of code and of weights that miss the cache of the chip's narrow flash,
    #: and that of its wide flash.
    narrow_misses: int = 0
    wide_misses: int = 0


class Place(NamedTuple):
    #: The line of the model's run function, in its source file. 0 is not known.
    line: int
    #: The function that was running: that one, or one that the line led to.
    function: str


Profile = Mapping[Place, Cost]


def total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(Cost(0, 0), *costs, strict=True)))


def cycles_by_function(profile: Profile) -> dict[str, int]:
    """The most first."""
    cycles = Counter[str]()
    for place, cost in profile.items():
        # GCC names its copy of a function, as in op_copy.constprop.0.
        cycles[place.function.partition(".")[0]] += cost.cycles
    return dict((+cycles).most_common())
