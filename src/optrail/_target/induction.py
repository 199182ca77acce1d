"""How far a loop may be advanced without running it, from a few of its iterations.

A word of the core's state that changes by the same step in each iteration is an
induction variable. A comparison whose difference does so keeps its outcome until that
difference reaches zero, so the loop repeats itself until the first of them does.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from optrail._target.opcodes import Opcode

#: For each comparison in the code, its differences during one iteration.
Differences = dict[object, list[int]]
#: Left to run, since a register may be read a step after it was compared.
_MARGIN = 2


class RegisterComparison(NamedTuple):
    """``left - sign * right``, where ``right`` is a register or a number."""

    left: str
    right: str | int = 0
    sign: int = 1

    def difference(self, read_register: Callable[[str], int]) -> int:
        """Its value now, as a signed word."""
        right = read_register(self.right) if isinstance(self.right, str) else self.right
        word = read_register(self.left) - self.sign * right
        return (word + 2**31) % 2**32 - 2**31


def comparisons(block: list[Opcode]) -> Iterator[RegisterComparison]:
    """The block's comparisons whose operands can still be read when it has ended."""
    # With no cmp, a branch tests the flags that a step has set.
    tests_a_step = block[-1].name == "b" and all(each.name != "cmp" for each in block)
    for position, each in enumerate(block):
        registers = each.registers
        if each.name in ("cmp", "cmn") and each.operands.count(",") == 1:
            right = each.operands.partition(", ")[2]
            operand = int(right[1:], 0) if right.startswith("#") else right
            found = RegisterComparison(
                registers[0], operand, 1 if each.name == "cmp" else -1
            )
        elif each.name in ("cbz", "cbnz") or (tests_a_step and _is_step(each)):
            found = RegisterComparison(registers[0])
        else:
            continue
        if not any(_overwrites(later, found) for later in block[position + 1 :]):
            yield found


def _is_step(instruction: Opcode) -> bool:
    """Whether it adds to a register, or subtracts from one, in place."""
    registers = instruction.registers
    adds = instruction.name in ("add", "adds", "addw", "sub", "subs", "subw")
    return adds and (len(registers) == 1 or registers[0] == registers[1])


def _overwrites(instruction: Opcode, comparison: RegisterComparison) -> bool:
    if _is_step(instruction) or instruction.name.startswith(("st", "cm", "cb", "tst")):
        return False
    written = instruction.registers[: 2 if instruction.name == "ldrd" else 1]
    return comparison.left in written or comparison.right in written


def by_comparison(log: Iterable[tuple[object, int]]) -> Differences:
    differences = defaultdict(list)
    for comparison, difference in log:
        differences[comparison].append(difference)
    return differences


def _constant_steps(samples: np.ndarray) -> np.ndarray:
    """For each column of words, its step from row to row; 0 if that varies."""
    steps = np.diff(samples.astype(np.uint32), axis=0).view(np.int32)
    return np.where((steps == steps[0]).all(axis=0), steps[0], 0).astype(np.int64)


class Leap(NamedTuple):
    iterations: int
    #: The comparison that limits it, which of its runs, and what that will give next.
    comparison: object
    occurrence: int
    difference: int

    def landed(self, differences: Differences) -> bool:
        found = differences.get(self.comparison, [])
        return self.difference in found[self.occurrence : self.occurrence + 1]


def longest_leap(iterations: Sequence[Differences]) -> Leap | None:
    """The leap to just before the first comparison that will change its outcome."""
    leaps = []
    for comparison, last in iterations[-1].items():
        rows = [each.get(comparison, []) for each in iterations]
        if any(len(row) != len(last) for row in rows):
            continue  # Whether it runs depends on the data.
        for occurrence, step in enumerate(_constant_steps(np.array(rows)).tolist()):
            nears_zero = step != 0 and last[occurrence] * step <= 0
            if nears_zero:
                count = abs(last[occurrence]) // abs(step) - _MARGIN
                then = last[occurrence] + (count + 1) * step
                leaps.append(Leap(count, comparison, occurrence, then))
    leap = min(leaps, key=lambda leap: leap.iterations, default=None)
    return leap if leap and leap.iterations > 0 else None


def advanced(states: Sequence[np.ndarray], iterations: int) -> np.ndarray:
    """The words of the last state, that many iterations later."""
    last = states[-1]
    # The bits of a float sum may step evenly too. No address or count looks like one.
    exponents = (last >> 23 & 0xFF).astype(int) - 127
    is_float = abs(exponents) < 30
    steps = np.where(is_float, 0, _constant_steps(np.array(states)))
    return (last + iterations * steps).astype(np.uint32)
