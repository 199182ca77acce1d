"""The instructions, cycles and flash reads of the path that a call takes.

Every block is counted until a fixed amount of emulation is spent. From then on a long
loop is advanced to near its end, and each iteration left out costs what the costliest
one so far did. So counting takes about as long for any window and any layer.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from optrail._base.quantities import ceiling
from optrail._target import induction, pricing
from optrail._target.chip import CORTEX_M4
from optrail._target.core import Core, Fault
from optrail._target.timing import Cost

#: Blocks and flash reads that are counted one by one before any loop is advanced.
EXACT_EVENTS = 200_000
#: How long a loop runs before it is watched, in cycles; then for how many iterations.
_LONG_LOOP, _WATCHED = 10_000, 3
#: A loop whose costliest iteration is this far above its mean would be overpriced, so
#: it is run for that many times more events.
_UNEVEN, _PATIENCE = 1.05, 5


class _Block(NamedTuple):
    address: int
    end: int
    function: str
    instructions: int
    cycles: int
    refill: int
    calls: bool
    has_if_then: bool
    #: The branch targets in it. The emulator's blocks run on through them.
    labels: list[int]
    comparisons: list[induction.Comparison]


class _Sample(NamedTuple):
    """The start of an iteration that is watched."""

    block: int
    state: np.ndarray
    profile: Counter[str]
    log: list[tuple[object, int]]


@dataclass
class _Loop:
    #: The totals when it first came round, and when it last did.
    first: Cost
    last: Cost
    watch_after: int
    iterations: int = 0
    most_instructions: int = 0
    most_cycles: int = 0
    samples: list[_Sample] = field(default_factory=list)
    leap: induction.Leap | None = None


@dataclass
class _Frame:
    #: The labels on the way from the function's entry. One that recurs heads a loop.
    path: dict[int, _Loop | None] = field(default_factory=dict)
    watched: dict[int, _Loop] = field(default_factory=dict)


class _Cache(OrderedDict[int, None]):
    def __init__(self, lines: int) -> None:
        self._lines = lines

    def misses(self, start: int, end: int) -> int:
        count, size = 0, CORTEX_M4.flash_line_bytes
        for line in range(start // size, ceiling(end, size)):
            if line in self:
                self.move_to_end(line)
                continue
            count += 1
            self[line] = None
            if len(self) > self._lines:
                self.popitem(last=False)
        return count


class CycleCounter:
    """Past ``exact_events``, the model's outputs and state mean nothing."""

    def __init__(self, core: Core, exact_events: float) -> None:
        self._core, self._disassembler = core, pricing.Disassembler()
        self._blocks: dict[tuple[int, int], _Block] = {}
        self._labels = set[int]()
        for start, size in core.image.functions.values():
            code = core.read(start, size)
            self._labels.update(self._disassembler.branch_targets(code, start))
        self.events, self._exact_events = 0, exact_events

    def count(self, call: Callable[[], object]) -> tuple[Cost, Counter[str]]:
        """A call's cost from cold caches, and the cycles of each C function."""
        self._instructions = self._cycles = self._misses = self._leaps_in_doubt = 0
        self._profile = Counter[str]()
        self._code = _Cache(CORTEX_M4.cached_code_lines)
        self._data = _Cache(CORTEX_M4.cached_data_lines)
        #: By return address, since the C library may leave two frames at once.
        self._frames = {0: _Frame()}
        self._frame = self._frames[0]
        self._previous = _Block(0, 0, "", 0, 0, 0, False, False, [], [])
        with self._core.watched(self._enter, self._read_flash):
            call()
        if self._leaps_in_doubt:
            raise Fault("a loop ended early")
        return self._totals(), self._profile

    def _totals(self) -> Cost:
        return Cost(self._instructions, self._cycles, self._misses)

    def _read_flash(self, _: Any, __: int, address: int, size: int, *___: Any) -> None:
        self.events += 1
        self._misses += self._data.misses(address, address + size)
        if self._previous.has_if_then:
            self._core.clear_if_then()

    def _enter(self, _: Any, address: int, size: int, __: Any) -> None:
        self.events += 1
        block = self._blocks.get((address, size)) or self._decode(address, size)
        previous, frame = self._previous, self._frame
        if frame.watched:
            self._log(previous, frame)
        jumped = address != previous.end
        if jumped and previous.calls:
            self._frame = frame = self._frames[previous.end] = _Frame()
        elif address in self._frames:
            while self._frames.popitem()[0] != address:
                pass
            self._frame = frame = next(reversed(self._frames.values()))
        for label in block.labels:
            if label in frame.path:
                self._come_round(frame, label, address)
            else:
                frame.path[label] = None
        cycles = block.cycles + jumped * block.refill
        self._instructions += block.instructions
        self._cycles += cycles
        self._profile[block.function] += cycles
        if block is not previous:
            self._misses += self._code.misses(address, block.end)
        self._previous = block

    def _decode(self, address: int, size: int) -> _Block:
        code = self._disassembler.instructions(self._core.read(address, size))
        self._blocks[address, size] = block = _Block(
            address,
            address + size,
            self._core.function_at(address),
            len(code),
            pricing.cycles(code),
            pricing.refill_cycles(address, code[0]),
            code[-1].name in ("bl", "blx"),
            any(each.name == "it" for each in code),
            sorted(self._labels.intersection(range(address, address + size, 2))),
            list(induction.comparisons(code)),
        )
        return block

    def _log(self, block: _Block, frame: _Frame) -> None:
        read = self._core.register
        for number, (left, right, sign) in enumerate(block.comparisons):
            operand = read(right) if isinstance(right, str) else right
            word = read(left) - sign * operand
            entry = (block.address, number), (word + 2**31) % 2**32 - 2**31
            for loop in frame.watched.values():
                loop.samples[-1].log.append(entry)

    def _come_round(self, frame: _Frame, label: int, block: int) -> None:
        while (inner := next(reversed(frame.path))) != label:
            del frame.path[inner]
            frame.watched.pop(inner, None)
        now, loop = self._totals(), frame.path[label]
        if loop is None:
            frame.path[label] = _Loop(now, now, now.cycles + _LONG_LOOP)
            return
        instructions = now.instructions - loop.last.instructions
        loop.most_instructions = max(loop.most_instructions, instructions)
        loop.most_cycles = max(loop.most_cycles, now.cycles - loop.last.cycles)
        loop.iterations += 1
        if self.events > self._exact_events and now.cycles > loop.watch_after:
            self._watch(loop, block)
            frame.watched.pop(label, None)
            frame.watched |= {label: loop} if loop.samples else {}
            now = self._totals()
        loop.last = now

    def _watch(self, loop: _Loop, block: int) -> None:
        """Sample some iterations, leap, and see one more to check the landing."""
        if loop.leap:
            if not loop.leap.landed(induction.by_comparison(loop.samples[-1].log)):
                raise Fault("a loop did not advance")
            self._leaps_in_doubt -= 1
            loop.leap = None
        else:
            loop.samples.append(_Sample(block, self._core.state, +self._profile, []))
            if len(loop.samples) <= _WATCHED or self._leap(loop):
                return
        loop.samples, loop.watch_after = [], self._cycles + _LONG_LOOP

    def _leap(self, loop: _Loop) -> bool:
        blocks, states, profiles, logs = zip(*loop.samples, strict=True)
        before, after = np.diff(np.diff([each.total() for each in profiles]))
        # An inner loop that lengthens, as over a triangle, has no costliest yet.
        if len(set(blocks)) > 1 or before == after > 0:
            return False
        mean = (self._cycles - loop.first.cycles) / loop.iterations
        is_uneven = loop.most_cycles > _UNEVEN * mean
        if is_uneven and self.events < _PATIENCE * self._exact_events:
            return False
        loop.leap = induction.longest_leap([*map(induction.by_comparison, logs[:-1])])
        if loop.leap is None:
            return False
        count = loop.leap.iterations
        self._core.state = induction.advanced(states, count)
        shares = profiles[-1] - profiles[0]
        for function, share in shares.items():
            cycles = ceiling(count * loop.most_cycles * share, shares.total())
            self._profile[function] += cycles
            self._cycles += cycles
        self._instructions += count * loop.most_instructions
        # A line serves several iterations, so here the mean is the true figure.
        misses = self._misses - loop.first.flash_misses
        self._misses += ceiling(count * misses, loop.iterations)
        loop.iterations += count
        self._leaps_in_doubt += 1
        return True
