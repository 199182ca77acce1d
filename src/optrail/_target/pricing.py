"""What a run of Thumb instructions costs, by the timings in Arm's Cortex-M4 manual."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from optrail._target.chip import Chip

_LOADS = {"ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr"}
_STORES = {"str", "strb", "strh"}
_READS_ITS_FIRST = re.compile(r"vstr|vcmp|vn?ml[as]|vfn?m[as]")
_MULTIPLE = re.compile(r"v?(ldm|stm|push|pop)")
_REGISTER = re.compile(r"\b(?:[rsd]\d+|sb|sl|fp|ip|sp|lr|pc)\b")
_BRANCH = re.compile(r"(b(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(\.w)?|cbn?z)")


class Opcode(NamedTuple):
    size: int
    #: Without its condition or its width.
    name: str
    operands: str

    @property
    def registers(self) -> list[str]:
        return _REGISTER.findall(self.operands)


class Disassembler:
    def __init__(self) -> None:
        import capstone

        mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS
        self._capstone: Any = capstone.Cs(capstone.CS_ARCH_ARM, mode)
        self._capstone.skipdata = True  # Constants lie among the code.

    def instructions(self, code: bytes) -> list[Opcode]:
        return [
            Opcode(each.size, each.insn_name(), each.op_str)
            for each in self._capstone.disasm(code, 0)
        ]

    def branch_targets(self, code: bytes, address: int) -> Iterator[int]:
        for _, _, mnemonic, operands in self._capstone.disasm_lite(code, address):
            if _BRANCH.fullmatch(mnemonic):
                yield int(operands.rpartition("#")[2], 0)


def cycles(block: list[Opcode], chip: Chip) -> int:
    """From the first instruction to the last, with no branch taken."""
    pairs = pairwise([Opcode(4, "", ""), *block])
    return sum(_cycles(this, before, chip) for before, this in pairs)


def refill_cycles(address: int, first: Opcode) -> int:
    """What a taken branch adds: more if its target straddles two words."""
    return 2 if address % 4 and first.size == 4 else 1


def _cycles(this: Opcode, before: Opcode, chip: Chip) -> int:
    name, registers = this.name, this.registers
    read = registers if _READS_ITS_FIRST.match(name) else registers[1:]
    needs_last_result = bool(before.registers) and before.registers[0] in read
    if name in _LOADS:
        # Loads overlap, unless one gives the address of the next.
        overlaps = before.name in _LOADS and not needs_last_result
        return _words(registers[0]) + (0 if overlaps else 1)
    if name in _STORES:
        # The write buffer hides the second cycle, unless the offset is a register.
        return 2 if len(registers) > 2 and before.name not in _LOADS else 1
    if _MULTIPLE.match(name):
        listed = _REGISTER.findall(this.operands.partition("{")[2])
        return 1 + sum(map(_words, listed))
    if name == "it":
        return 0 if before.size == 2 else 1  # It is fetched with a short instruction.
    if name == "vmov" and len(registers) > 2:
        return 2
    own = chip.cycles.get(name, 1)
    return own + 1 if needs_last_result and before.name in chip.late_results else own


def _words(register: str) -> int:
    return 2 if register.startswith("d") else 1
