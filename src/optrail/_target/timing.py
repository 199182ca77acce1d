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
#: How far the estimated cycles may be from a board's.
_MARGIN = 0.1
_VERDICTS = {
    "meets": ("Meets the deadline.", "ok"),
    "misses": ("Misses the deadline.", "error"),
    None: ("Time.", "note"),
}


@dataclass(frozen=True)
class Timing:
    """How long one call takes, by estimated cycles and the flash's wait states."""

    #: The instructions of one call.
    instructions: int
    #: The clock, in MHz.
    mhz: float
    #: The deadline that was given, or None.
    deadline_seconds: float | None
    #: The estimated cycles of one call, with no wait states.
    cycles: int
    #: The cycles that it also spends waiting for the flash.
    stall_cycles: int
    #: The cycles that a read of the flash waits, if it misses the flash's cache.
    wait_states: int
    #: True if you gave no wait states, so that those of :attr:`assumed_part` are used.
    wait_states_assumed: bool
    #: The bits that one read of the flash fetches.
    flash_width: int
    #: True if you gave no width, so that the width of :attr:`assumed_part` is used.
    flash_width_assumed: bool
    #: The common chip with the slowest flash at this clock, such as ``STM32L4``; None
    #: if both the wait states and the width were given.
    assumed_part: str | None

    @property
    def seconds(self) -> float:
        """The time of one call with the wait states. The verdict uses this time."""
        return (self.cycles + self.stall_cycles) / (self.mhz * 1e6)

    @property
    def fastest_seconds(self) -> float:
        """The time with no wait states, as if the code and weights were in RAM."""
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
    flash_width: int | None = None

    def timing(self, cost: Cost) -> Timing:
        part = self.chip.slowest_part(self.mhz, self.flash_width)
        wait_states = self.wait_states
        if wait_states is None:
            wait_states = part.wait_states(self.mhz)
        width = self.flash_width or part.flash_width_bits
        is_narrow = width == self.chip.narrow_flash.width_bits
        misses = cost.narrow_misses if is_narrow else cost.wide_misses
        is_described = self.wait_states is not None and self.flash_width is not None
        return Timing(
            instructions=cost.instructions,
            mhz=self.mhz,
            deadline_seconds=self.deadline_seconds,
            cycles=cost.cycles,
            stall_cycles=wait_states * misses,
            wait_states=wait_states,
            wait_states_assumed=self.wait_states is None,
            flash_width=width,
            flash_width_assumed=self.flash_width is None,
            assumed_part=None if is_described else part.name,
        )


def parse_clock(
    mhz: float | str | None,
    deadline: float | str | timedelta | None,
    wait_states: int | str | None = None,
    chip: Chip = CORTEX_M4,
    flash_width: int | str | None = None,
) -> Clock | None:
    """From ``80`` or ``80MHz``, and ``20ms``, a rate such as ``16kHz``, or seconds."""
    seconds = None if deadline is None else _seconds(deadline)
    waits = None if wait_states is None else _wait_states(wait_states)
    width = None if flash_width is None else _flash_width(flash_width, chip)
    if mhz is not None:
        return Clock(chip, _megahertz(mhz), seconds, waits, width)
    if seconds is not None:
        raise InputError("a deadline needs the part's clock too, such as --mhz 80")
    if waits is not None:
        raise InputError("wait states need the part's clock too, such as --mhz 80")
    if width is not None:
        raise InputError("a flash width needs the part's clock too, such as --mhz 80")
    return None


def _flash_width(typed: int | str, chip: Chip) -> int:
    narrow, wide = chip.narrow_flash.width_bits, chip.wide_flash.width_bits
    text = str(typed).strip()
    if text not in (str(narrow), str(wide)):
        raise InputError(
            f"cannot count the reads of a flash of width {typed!r}; give the bits that "
            f"one read fetches, as {narrow} or {wide}"
        )
    return int(text)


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
    waits = counted(timing.wait_states, "wait state")
    text = (
        f"One call{build} takes {duration(timing.seconds)} at {timing.mhz:g} MHz: "
        f"{timing.cycles:,} estimated cycles, and {timing.stall_cycles:,} more for "
        f"{waits} on each {timing.flash_width}-bit read of the flash."
    )
    if timing.deadline_seconds is not None:
        text += f" The deadline is {duration(timing.deadline_seconds)}"
        text += (
            ", which is close, so time it on the board." if timing._is_close() else "."
        )
    if timing.assumed_part:
        text += f" {_assumption(timing)}"
    return Paragraph(text, *_VERDICTS[timing.verdict])


def _assumption(timing: Timing) -> str:
    """Which figures of the flash were not given, and whose they are."""
    if not timing.flash_width_assumed:
        what, flags = "wait states are", "`--wait-states`"
    elif not timing.wait_states_assumed:
        what, flags = "width is", "`--flash-width`"
    else:
        what = "wait states and width are"
        flags = "`--wait-states` and `--flash-width`"
    return (
        f"The flash's {what} assumed to be an {timing.assumed_part}'s; give your "
        f"part's with {flags}."
    )


def timing_json(timing: Timing | None) -> dict[str, Any] | None:
    names = (
        "mhz cycles stall_cycles wait_states wait_states_assumed flash_width "
        "flash_width_assumed assumed_part seconds "
        "fastest_seconds slowest_seconds deadline_seconds verdict"
    )
    return pick(timing, names) if timing else None
