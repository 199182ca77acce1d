"""Cycles to time, with the flash's wait states, and whether that is soon enough."""

from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

from optrail._base import quantities
from optrail._base.errors import InputError
from optrail._display.blocks import Paragraph
from optrail._display.json import pick
from optrail._display.values import counted
from optrail._target.chip import CORTEX_M4, Chip
from optrail._target.costs import Cost

_HERTZ = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_PER_SECOND = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("ms", "msec", "millisecond"), 10**3),
    **dict.fromkeys(("us", "μs", "usec", "μsec", "microsecond"), 10**6),
    **dict.fromkeys(("ns", "nsec", "nanosecond"), 10**9),
}
_FASTEST_MHZ = 5000
_MOST_WAIT_STATES = 255
#: How far the modelled cycles may be from a board's.
_MARGIN = 0.1
_VERDICTS = {
    "meets": ("Meets the deadline.", "ok"),
    "misses": ("Misses the deadline.", "error"),
    None: ("Time.", "note"),
}


@dataclass(frozen=True)
class Timing:
    """How long one call takes, by modelled cycles and the flash's wait states."""

    #: The instructions of one call.
    instructions: int
    #: The clock, in MHz.
    mhz: float
    #: The deadline that was given, or None.
    deadline_seconds: float | None
    #: The modelled cycles of one call, with no wait states.
    cycles: int
    #: The cycles that it also spends waiting for the flash.
    stall_cycles: int
    #: The cycles that each read of the flash waits.
    wait_states: int
    #: True if none were given, so they are what common parts need at this clock.
    wait_states_assumed: bool

    @property
    def seconds(self) -> float:
        """The time with the wait states, which the verdict is on."""
        return (self.cycles + self.stall_cycles) / (self.mhz * 1e6)

    @property
    def fastest_seconds(self) -> float:
        """The time with no wait states, as when all is in RAM."""
        return self.cycles / (self.mhz * 1e6)

    @property
    def slowest_seconds(self) -> float:
        """The same as :attr:`seconds`."""
        return self.seconds

    @property
    def verdict(self) -> str | None:
        """``meets`` or ``misses``; None without a deadline."""
        if self.deadline_seconds is None:
            return None
        return "meets" if self.seconds <= self.deadline_seconds else "misses"

    def _is_close(self, margin: float = _MARGIN) -> bool:
        """Whether the deadline is met, but not by a time that much longer."""
        deadline = self.deadline_seconds or 0
        return self.seconds <= deadline < self.seconds * (1 + margin)


@dataclass(frozen=True)
class Clock:
    """How fast a chip runs, and how long a call may take."""

    chip: Chip
    mhz: float
    deadline_seconds: float | None = None
    wait_states: int | None = None

    def timing(self, cost: Cost) -> Timing:
        wait_states = self.wait_states
        if wait_states is None:
            wait_states = self.chip.usual_wait_states(self.mhz)
        return Timing(
            instructions=cost.instructions,
            mhz=self.mhz,
            deadline_seconds=self.deadline_seconds,
            cycles=cost.cycles,
            stall_cycles=wait_states * cost.flash_misses,
            wait_states=wait_states,
            wait_states_assumed=self.wait_states is None,
        )


def parse_clock(
    mhz: float | str | None,
    deadline: float | str | timedelta | None,
    wait_states: int | str | None = None,
    chip: Chip = CORTEX_M4,
) -> Clock | None:
    """From ``80`` or ``80MHz``, and ``20ms``, a rate such as ``16kHz``, or seconds."""
    seconds = None if deadline is None else _seconds(deadline)
    waits = None if wait_states is None else _wait_states(wait_states)
    if mhz is not None:
        return Clock(chip, _megahertz(mhz), seconds, waits)
    if seconds is not None:
        raise InputError("a deadline needs the part's clock too, such as --mhz 80")
    if waits is not None:
        raise InputError("wait states need the part's clock too, such as --mhz 80")
    return None


def _wait_states(typed: int | str) -> int:
    text = str(typed).strip()
    if not (text.isdecimal() and len(text) < 9 and int(text) <= _MOST_WAIT_STATES):
        raise InputError(
            f"{typed!r} is not a number of wait states; write a whole number from 0 "
            f"to {_MOST_WAIT_STATES}, such as 5"
        )
    return int(text)


def _megahertz(typed: float | str) -> float:
    number, unit = quantities.split(quantities.plain(typed)) or (Fraction(0), "?")
    hertz = _HERTZ.get("mhz" if unit in ("", "m") else unit)
    if hertz is None:
        raise InputError(f"{typed!r} is not a clock rate; write it as 80 or 80MHz")
    mhz = number * hertz / 10**6
    if mhz > _FASTEST_MHZ:
        raise InputError(
            f"{typed!r} would be {float(mhz):,.0f} MHz; write the clock in MHz, such "
            "as 80, or with its unit, such as 80000000Hz"
        )
    return float(mhz)


def _seconds(typed: float | str | timedelta) -> float:
    given = typed.total_seconds() if isinstance(typed, timedelta) else typed
    if type(given) is not bool and isinstance(given, int | float):
        if 0 < given < float("inf"):
            return float(given)
    elif found := quantities.split(quantities.plain(given)):
        number, unit = found
        if unit in _HERTZ:
            return float(1 / (number * _HERTZ[unit]))
        if count := _PER_SECOND.get(unit) or _PER_SECOND.get(unit.removesuffix("s")):
            return float(number / count)
        if not unit:
            text = str(typed).strip()
            raise InputError(
                f"the deadline {typed!r} needs a unit: {text}s, {text}ms or {text}us"
            )
    raise InputError(
        f"{typed!r} is not a deadline; write it as 20ms, 500us or 1s, or as a rate "
        "of calls, such as 16kHz"
    )


def duration(seconds: float) -> str:
    """To three figures, in the unit that suits it."""
    rounded = float(f"{seconds:.3g}")
    if rounded >= 1:
        return f"{rounded:,g} s"
    return f"{rounded * 1e3:g} ms" if rounded >= 1e-3 else f"{rounded * 1e6:g} us"


def timing_paragraph(timing: Timing, build: str = "") -> Paragraph:
    """The time of a call, and the verdict. ``build`` is, say, `` at -O2``."""
    waits = counted(timing.wait_states, "flash wait state")
    text = (
        f"One call{build} takes {duration(timing.seconds)} at {timing.mhz:g} MHz: "
        f"{timing.cycles:,} modelled cycles, and {timing.stall_cycles:,} more for "
        f"{waits}."
    )
    if timing.deadline_seconds is not None:
        text += f" The deadline is {duration(timing.deadline_seconds)}"
        text += (
            ", which is close, so time it on the board." if timing._is_close() else "."
        )
    if timing.wait_states_assumed:
        text += (
            " The wait states are assumed, as what common parts need at this clock; "
            "give your part's with `--wait-states`."
        )
    return Paragraph(text, *_VERDICTS[timing.verdict])


def timing_json(timing: Timing | None) -> dict[str, Any] | None:
    names = (
        "mhz cycles stall_cycles wait_states wait_states_assumed seconds "
        "fastest_seconds slowest_seconds deadline_seconds verdict"
    )
    return pick(timing, names) if timing else None
