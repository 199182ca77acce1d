"""All that depends on the chip: how to compile for it, emulate it and time it."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple


class Chip(NamedTuple):
    #: As GCC and Clang spell them, and as zig does.
    flags: str
    zig_flags: str
    #: Unicorn's name for the core.
    emulator_model: str
    #: By Arm's manual. Loads and stores follow rules; all others take one cycle.
    cycles: Mapping[str, int]
    #: The instructions whose result the next one must wait a cycle for.
    late_results: frozenset[str]
    #: What one read of the flash fetches, and how many such lines are cached.
    flash_line_bytes: int
    cached_code_lines: int
    cached_data_lines: int
    #: For common parts, the MHz that each wait state allows, and the most MHz.
    flash_speeds: tuple[tuple[int, float], ...]

    def usual_wait_states(self, mhz: float) -> int:
        """The most that any of the common parts needs at this clock."""
        return max(ceil(min(mhz, top) / each) for each, top in self.flash_speeds) - 1


CORTEX_M4 = Chip(
    flags="-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    zig_flags="-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
    emulator_model="UC_CPU_ARM_CORTEX_M4",
    cycles={
        **dict.fromkeys(("vstr", "tbb", "tbh"), 2),
        **dict.fromkeys(("ldrd", "strd", "vmla", "vmls", "vnmla", "vnmls"), 3),
        **dict.fromkeys(("vfma", "vfms", "vfnma", "vfnms"), 3),
        **dict.fromkeys(("sdiv", "udiv"), 12),  # At most: it depends on the operands.
        **dict.fromkeys(("vdiv", "vsqrt"), 14),
    },
    late_results=frozenset(("vadd", "vsub", "vmul", "vnmul", "vdiv", "vsqrt", "vcvt")),
    # An STM32F4's flash; then the speeds of an STM32L4's and an STM32F4's.
    flash_line_bytes=16,
    cached_code_lines=64,
    cached_data_lines=8,
    flash_speeds=((16, 80), (30, float("inf"))),
)
