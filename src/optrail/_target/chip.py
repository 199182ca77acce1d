"""All that depends on the chip: how to compile for it, emulate it and time it."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple


class Flash(NamedTuple):
    """How a flash is read and cached."""

    #: What one read fetches. Each read pays the wait states.
    width_bits: int
    #: A line of the caches may take several reads to fill.
    line_bytes: int
    cached_code_lines: int
    cached_data_lines: int

    @property
    def read_bytes(self) -> int:
        return self.width_bits // 8


class Part(NamedTuple):
    """A common family of microcontrollers, at its highest voltage."""

    name: str
    flash_width_bits: int
    mhz_per_wait_state: int
    most_mhz: int

    def wait_states(self, mhz: float) -> int:
        return ceil(mhz / self.mhz_per_wait_state) - 1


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
    #: Reads are counted for both, so that one count serves any clock and any part.
    narrow_flash: Flash
    wide_flash: Flash
    #: From the slowest flash to the fastest.
    parts: tuple[Part, ...]

    def slowest_part(self, mhz: float, flash_width_bits: int | None = None) -> Part:
        """Of the parts that run at this clock and have this flash; else the fastest."""
        for part in self.parts:
            has_the_flash = flash_width_bits in (None, part.flash_width_bits)
            if mhz <= part.most_mhz and has_the_flash:
                return part
        return self.parts[-1]


CORTEX_M4 = Chip(
    flags="-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16",
    zig_flags="-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
    emulator_model="UC_CPU_ARM_CORTEX_M4",
    cycles={
        "vstr": 2,
        **dict.fromkeys(("ldrd", "strd", "vmla", "vmls", "vnmla", "vnmls"), 3),
        **dict.fromkeys(("vfma", "vfms", "vfnma", "vfnms"), 3),
        **dict.fromkeys(("tbb", "tbh"), 5),
        # They take 2 to 12, by their operands, and a deadline must hold for any.
        **dict.fromkeys(("sdiv", "udiv"), 12),
        **dict.fromkeys(("vdiv", "vsqrt"), 14),
    },
    late_results=frozenset(
        ("vadd", "vsub", "vmul", "vnmul", "vdiv", "vsqrt", "vcvt", "vcvtr")
    ),
    # As ST's HAL drivers describe an STM32L4's flash, and an STM32F4's.
    narrow_flash=Flash(64, line_bytes=32, cached_code_lines=32, cached_data_lines=8),
    wide_flash=Flash(128, line_bytes=16, cached_code_lines=64, cached_data_lines=8),
    parts=(
        Part("STM32L4", 64, mhz_per_wait_state=16, most_mhz=80),
        Part("STM32L4+", 64, mhz_per_wait_state=20, most_mhz=120),
        Part("STM32F4", 128, mhz_per_wait_state=30, most_mhz=180),
    ),
)
