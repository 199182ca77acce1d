"""Thumb instructions, with the registers that each one reads and writes."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_LOADS = {"ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr"}
_STORES = {"str", "strb", "strh"}
_MULTIPLE = re.compile(r"v?(ldm|stm|push|pop)")
_ON_THE_STACK = re.compile(r"v?(push|pop)")
_READS_MEMORY = re.compile(r"v?(ld|pop)")
_WRITES_MEMORY = re.compile(r"v?(st|push)")
_ONLY_TESTS = re.compile(r"v?cmp|cmn|tst|teq|cbn?z|bx")
_ACCUMULATES = re.compile(r"vn?ml[as]|vfn?m[as]")
_REGISTER = re.compile(r"\b(?:[rsd]\d+|sb|sl|fp|ip|sp|lr|pc)\b")
_BRANCH = re.compile(r"(b(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(\.w)?|cbn?z)")


class Opcode(NamedTuple):
    address: int
    size: int
    #: Without its condition or its width.
    name: str
    operands: str

    @property
    def straddles_words(self) -> bool:
        """The core fetches code by the word, so it needs two fetches for this."""
        return self.size == 4 and self.address % 4 != 0

    @property
    def is_load(self) -> bool:
        """Whether it loads one register."""
        return self.name in _LOADS

    @property
    def is_store(self) -> bool:
        """Whether it stores one of the core's own registers."""
        return self.name in _STORES

    @property
    def is_multiple(self) -> bool:
        """Whether it loads or stores a list of registers."""
        return bool(_MULTIPLE.match(self.name))

    @property
    def reads_memory(self) -> bool:
        return bool(_READS_MEMORY.match(self.name))

    @property
    def uses_memory(self) -> bool:
        return self.reads_memory or bool(_WRITES_MEMORY.match(self.name))

    @property
    def registers(self) -> list[str]:
        return _REGISTER.findall(self.operands)

    @property
    def listed_registers(self) -> list[str]:
        return _REGISTER.findall(self.operands.partition("{")[2])

    @property
    def result(self) -> str | None:
        """The register that gets its value, unless there is none or a list of them."""
        has_none = _ONLY_TESTS.match(self.name) or _WRITES_MEMORY.match(self.name)
        if has_none or self.is_multiple or not self.registers:
            return None
        return self.registers[0]

    @property
    def sources(self) -> list[str]:
        """The registers that a float instruction needs in its first cycle."""
        if self.is_multiple:
            return []
        if self.result is None or _ACCUMULATES.match(self.name):
            return self.registers
        return self.registers[1:]

    @property
    def address_registers(self) -> list[str]:
        """The base and any offset of a load or a store."""
        if _ON_THE_STACK.match(self.name):
            return ["sp"]
        if self.is_multiple:
            return self.registers[:1]
        if self.uses_memory:
            return _REGISTER.findall(self.operands.partition("[")[2])
        return []

    @property
    def moved_base(self) -> str | None:
        """The base that it steps, as in ``[r1], #4`` and ``[r1, #4]!``."""
        steps = "]," in self.operands or "]!" in self.operands
        return self.address_registers[0] if steps and self.uses_memory else None


class Disassembler:
    def __init__(self) -> None:
        import capstone

        mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS
        self._capstone: Any = capstone.Cs(capstone.CS_ARCH_ARM, mode)
        self._capstone.skipdata = True  # Constants lie among the code.

    def instructions(self, code: bytes, address: int) -> list[Opcode]:
        return [
            Opcode(each.address, each.size, _name_of(each), each.op_str)
            for each in self._capstone.disasm(code, address)
        ]

    def branch_targets(self, code: bytes, address: int) -> Iterator[int]:
        for _, _, mnemonic, operands in self._capstone.disasm_lite(code, address):
            if _BRANCH.fullmatch(mnemonic):
                yield int(operands.rpartition("#")[2], 0)


def _name_of(instruction: Any) -> str:
    """Capstone may name a NOP after its family, the hints."""
    return "nop" if instruction.mnemonic.startswith("nop") else instruction.insn_name()
