"""The cycle rules: what a run of Thumb instructions costs on a Cortex-M4.

docs/measurements.md gives the sources of the rules, and what they were checked against.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from optrail._target.chip import Chip
from optrail._target.opcodes import Opcode

#: So many opcodes in a row that straddle words leave the core a fetch behind.
_STRADDLES_TO_STALL = 3
#: What loading the program counter costs more than loading another register.
_LOADED_JUMP = 2


def cycles(block: Sequence[Opcode], chip: Chip, before: Opcode | None) -> int:
    """From the first instruction to the last, if all its data is in one memory.

    ``before`` is the instruction that runs on into the block; None after a jump.
    """
    own = sum(_own_cycles(each, chip) for each in block)
    if before is None:
        entry = _refill_cycles(block[0])
    else:
        entry = _change_after(before, block[0], chip)
    changes = sum(_change_after(*pair, chip) for pair in pairwise(block))
    return own + entry + changes + _fetch_stalls(block) - len(list(overlaps(block)))


def overlaps(block: Sequence[Opcode]) -> Iterator[tuple[int, int]]:
    """The addresses of each load and of the load or store that shares a cycle with it.

    The cycle is saved only if both use the flash, or both the RAM.
    """
    for before, this in pairwise(block):
        if not (before.is_load and (this.is_load or this.is_store)):
            continue
        needs_loaded_value = before.result in this.address_registers
        needs_moved_base = before.moved_base in this.address_registers
        if not (needs_loaded_value or needs_moved_base or this.straddles_words):
            yield before.address, this.address


def _own_cycles(this: Opcode, chip: Chip) -> int:
    """What an instruction takes with no neighbours."""
    if this.is_load:
        jump = _LOADED_JUMP if this.result == "pc" else 0
        return 1 + _words(this.registers[0]) + jump
    if this.is_store:
        # The write buffer hides the second cycle, unless the offset is a register.
        return 2 if len(this.address_registers) > 1 else 1
    if this.is_multiple:
        return 1 + sum(map(_words, this.listed_registers))
    if this.name == "vmov" and len(this.registers) > 2:
        return 2
    return chip.cycles.get(this.name, 1)


def _change_after(before: Opcode, this: Opcode, chip: Chip) -> int:
    """The cycles that ``this`` waits for ``before``, or -1 if it hides behind it."""
    if this.name == "it" and before.size == 2:
        return -1  # The two are fetched together.
    if this.name == "nop" and before.is_load:
        return -1
    waits = (
        _waits_for_an_address(before, this)
        or _waits_for_a_store(before, this)
        or _waits_for_a_float(before, this, chip)
    )
    return 1 if waits else 0


def _waits_for_an_address(before: Opcode, this: Opcode) -> bool:
    """An address is needed a cycle earlier than arithmetic can hand it on."""
    return not before.uses_memory and before.result in this.address_registers


def _waits_for_a_store(before: Opcode, this: Opcode) -> bool:
    """A store's hidden cycle shows before a load, or a use of the base it moved."""
    if not before.is_store or len(before.address_registers) > 1:
        return False
    return this.reads_memory or before.moved_base in this.address_registers


def _waits_for_a_float(before: Opcode, this: Opcode, chip: Chip) -> bool:
    return before.name in chip.late_results and before.result in this.sources


def _refill_cycles(target: Opcode) -> int:
    """What a taken branch adds."""
    return 2 if target.straddles_words else 1


def _fetch_stalls(block: Sequence[Opcode]) -> int:
    runs = groupby(block, key=lambda each: each.straddles_words)
    lengths = [len(list(run)) for straddles, run in runs if straddles]
    return len([length for length in lengths if length >= _STRADDLES_TO_STALL])


def _words(register: str) -> int:
    return 2 if register.startswith("d") else 1
