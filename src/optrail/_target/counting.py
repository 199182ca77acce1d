"""The instructions, cycles and flash reads of the path that a call takes.

Every block is counted until a fixed amount of emulation is spent. From then on a long
loop is advanced to near its end, and each iteration left out costs what the costliest
one so far did. So counting takes about as long for any window and any layer.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from optrail._base.quantities import ceiling
from optrail._target import induction, pricing
from optrail._target.core import Core, Fault
from optrail._target.costs import Cost, Place, Profile
from optrail._target.flash import FlashCache, LookupTable
from optrail._target.opcodes import Disassembler, Opcode

#: Blocks and flash reads that are counted one by one before any loop is advanced.
EXACT_EVENTS = 200_000
#: How many cycles a loop runs before it is watched.
_LONG_LOOP = 10_000
#: How many of its iterations are then watched.
_WATCHED = 3
#: A loop whose costliest iteration is this far above its mean would be overpriced.
_UNEVEN = 1.05
#: Such a loop is run for this many times the events before it is advanced.
_PATIENCE = 5
#: Is told the line of each call that the run function is about to make, and returns
#: whether to make it.
Interceptor = Callable[[int], bool]


class _Block(NamedTuple):
    """Instructions that the emulator runs in one go."""

    address: int
    end: int
    function: str = ""
    #: In the run function, the source line of the last instruction; elsewhere None.
    line: int | None = None
    instructions: int = 0
    #: With the refill, if it was jumped to.
    cycles: int = 0
    last: Opcode | None = None
    #: As `pricing.overlaps` gives them.
    overlaps: tuple[tuple[int, int], ...] = ()
    ends_in_call: bool = False
    has_if_then: bool = False
    #: The branch targets in it. The emulator's blocks run on through them.
    labels: tuple[int, ...] = ()
    comparisons: tuple[induction.RegisterComparison, ...] = ()


@dataclass(slots=True)
class _Tally:
    instructions: int = 0
    cycles: int = 0
    narrow_misses: int = 0
    wide_misses: int = 0

    @property
    def cost(self) -> Cost:
        return Cost(
            self.instructions, self.cycles, self.narrow_misses, self.wide_misses
        )


class _Iteration(NamedTuple):
    """The start of an iteration that is watched."""

    block: int
    state: np.ndarray
    cycles: int
    profile: Profile
    #: Each comparison that the iteration makes, with its difference.
    log: list[tuple[object, int]]


@dataclass
class _RunningLoop:
    #: The totals when it first came round, and when it last did.
    first: Cost
    last: Cost
    #: The total of cycles from which it is watched.
    watch_after: int
    iterations: int = 0
    most_instructions: int = 0
    most_cycles: int = 0
    watched: list[_Iteration] = field(default_factory=list)
    #: A leap whose landing has yet to be checked.
    leap: induction.Leap | None = None


@dataclass
class _Frame:
    """One call of a function."""

    #: The labels on the way from the function's entry. One that recurs heads a loop.
    path: dict[int, _RunningLoop | None] = field(default_factory=dict)
    watched: dict[int, _RunningLoop] = field(default_factory=dict)


class CycleCounter:
    """Past ``exact_events``, the model's outputs and state mean nothing.

    ``lookup_tables`` has the bytes of an entry, by the name of each table in flash
    whose entries the data chooses.
    """

    def __init__(
        self,
        core: Core,
        exact_events: float,
        lookup_tables: Mapping[str, int] | None = None,
    ) -> None:
        self._core, self._disassembler = core, Disassembler()
        self._blocks: dict[tuple[int, int, bool], _Block] = {}
        self._labels = set[int]()
        for start, size in core.image.functions.values():
            code = core.read(start, size)
            self._labels.update(self._disassembler.branch_targets(code, start))
        self._tables = [
            LookupTable(table.address, table.end, entry_bytes)
            for name, entry_bytes in (lookup_tables or {}).items()
            if (table := core.image.variables.get(name))
        ]
        self.events, self.exact_events = 0, exact_events

    def count(
        self, call: Callable[[], object], interceptor: Interceptor | None = None
    ) -> Profile:
        """What a call takes, from cold caches."""
        chip = self._core.image.chip
        self._interceptor, self._skips_next = interceptor, False
        self._total, self._line, self._unchecked_leaps = _Tally(), 0, 0
        self._tallies: dict[tuple[int, str], _Tally] = defaultdict(_Tally)
        narrow, wide = chip.narrow_flash, chip.wide_flash
        self._narrow_code = FlashCache(narrow, narrow.cached_code_lines)
        self._narrow_data = FlashCache(narrow, narrow.cached_data_lines, self._tables)
        self._wide_code = FlashCache(wide, wide.cached_code_lines)
        self._wide_data = FlashCache(wide, wide.cached_data_lines, self._tables)
        #: The addresses of the running block's instructions that have read the flash.
        self._flash_loads = set[int]()
        #: By return address, since the C library may leave two frames at once.
        self._frames = {0: _Frame()}
        self._frame = self._frames[0]
        self._previous = _Block(0, 0)
        with self._core.watched(self._enter, self._read_flash):
            call()
        self._charge_lost_overlaps()
        if self._unchecked_leaps:
            raise Fault("a loop ended early")
        return self._profile()

    def _profile(self) -> Profile:
        return {Place(*place): tally.cost for place, tally in self._tallies.items()}

    def _read_flash(self, _: Any, __: int, address: int, size: int, *___: Any) -> None:
        self.events += 1
        block, end = self._previous, address + size
        narrow = self._narrow_data.misses(address, end)
        wide = self._wide_data.misses(address, end)
        if narrow or wide:
            self._add(self._line, block.function, 0, 0, narrow, wide)
        if block.overlaps:
            self._flash_loads.add(self._core.register("pc"))
        if block.has_if_then:
            self._core.clear_if_then()

    def _charge_lost_overlaps(self) -> None:
        """The block that has ended was priced as if it used only one memory."""
        block, in_flash = self._previous, self._flash_loads
        lost = 0
        for first, second in block.overlaps:
            if (first in in_flash) != (second in in_flash):
                lost += 1
        if lost:
            self._add(self._line, block.function, 0, lost, 0, 0)
        in_flash.clear()

    def _add(
        self,
        line: int,
        function: str,
        instructions: int,
        cycles: int,
        narrow_misses: int,
        wide_misses: int,
    ) -> None:
        for tally in (self._total, self._tallies[line, function]):
            tally.instructions += instructions
            tally.cycles += cycles
            tally.narrow_misses += narrow_misses
            tally.wide_misses += wide_misses

    def _enter(self, _: Any, address: int, size: int, __: Any) -> None:
        self.events += 1
        if self._flash_loads:
            self._charge_lost_overlaps()
        if self._skips_next:
            # What follows is still priced as the target of a jump.
            self._skips_next, self._previous = False, _Block(0, 0)
            self._core.return_at_once()
            return
        previous = self._previous
        was_jumped_to = address != previous.end
        key = address, size, was_jumped_to
        block = self._blocks.get(key) or self._decode(*key)
        if self._frame.watched:
            self._log_comparisons(previous)
        if was_jumped_to and previous.ends_in_call:
            self._frame = self._frames[previous.end] = _Frame()
        elif address in self._frames:
            self._return_to(address)
        for label in block.labels:
            if label in self._frame.path:
                self._come_round(label, address)
            else:
                self._frame.path[label] = None
        if block.line is not None:
            self._line = block.line
            if block.ends_in_call and self._interceptor:
                self._skips_next = not self._interceptor(block.line)
        narrow = wide = 0
        if block is not previous:
            narrow = self._narrow_code.misses(address, block.end)
            wide = self._wide_code.misses(address, block.end)
        self._add(
            self._line, block.function, block.instructions, block.cycles, narrow, wide
        )
        self._previous = block

    def _return_to(self, address: int) -> None:
        while address in self._frames:
            self._frames.popitem()
        self._frame = next(reversed(self._frames.values()))

    def _decode(self, address: int, size: int, was_jumped_to: bool) -> _Block:
        image, end = self._core.image, address + size
        code = self._disassembler.instructions(self._core.read(address, size), address)
        before = None if was_jumped_to else self._previous.last
        self._blocks[address, size, was_jumped_to] = block = _Block(
            address=address,
            end=end,
            function=image.function_at(address),
            line=image.run_lines.get(end - code[-1].size),
            instructions=len(code),
            cycles=pricing.cycles(code, image.chip, before),
            last=code[-1],
            overlaps=tuple(pricing.overlaps(code)),
            ends_in_call=code[-1].name in ("bl", "blx"),
            has_if_then=any(each.name == "it" for each in code),
            labels=tuple(sorted(self._labels.intersection(range(address, end, 2)))),
            comparisons=tuple(induction.comparisons(code)),
        )
        return block

    def _log_comparisons(self, block: _Block) -> None:
        for number, comparison in enumerate(block.comparisons):
            entry = (block.address, number), comparison.difference(self._core.register)
            for loop in self._frame.watched.values():
                loop.watched[-1].log.append(entry)

    def _come_round(self, label: int, block: int) -> None:
        """An iteration of the loop that starts at ``label`` has ended."""
        frame = self._frame
        while (inner := next(reversed(frame.path))) != label:
            del frame.path[inner]
            frame.watched.pop(inner, None)
        now, loop = self._total.cost, frame.path[label]
        if loop is None:
            frame.path[label] = _RunningLoop(now, now, now.cycles + _LONG_LOOP)
            return
        instructions = now.instructions - loop.last.instructions
        loop.most_instructions = max(loop.most_instructions, instructions)
        loop.most_cycles = max(loop.most_cycles, now.cycles - loop.last.cycles)
        loop.iterations += 1
        if self.events > self.exact_events and now.cycles > loop.watch_after:
            self._watch(loop, block)
            frame.watched.pop(label, None)
            if loop.watched:
                frame.watched[label] = loop
            now = self._total.cost
        loop.last = now

    def _watch(self, loop: _RunningLoop, block: int) -> None:
        """Sample some iterations, leap, and see one more to check the landing."""
        if loop.leap:
            if not loop.leap.landed(induction.by_comparison(loop.watched[-1].log)):
                raise Fault("a loop did not advance")
            self._unchecked_leaps -= 1
            loop.leap = None
        else:
            state, cycles = self._core.state, self._total.cycles
            loop.watched.append(_Iteration(block, state, cycles, self._profile(), []))
            if len(loop.watched) <= _WATCHED:
                return
            loop.leap = self._safe_leap(loop)
            if loop.leap:
                self._skip_iterations(loop, loop.leap.iterations)
                self._unchecked_leaps += 1
                return
        loop.watched, loop.watch_after = [], self._total.cycles + _LONG_LOOP

    def _safe_leap(self, loop: _RunningLoop) -> induction.Leap | None:
        """The longest leap, if the loop's costliest iteration has been seen."""
        first, second, third = np.diff([each.cycles for each in loop.watched])
        # An inner loop that lengthens, as over a triangle, has no costliest yet.
        is_lengthening = third - second == second - first > 0
        if is_lengthening or len({each.block for each in loop.watched}) > 1:
            return None
        mean = (self._total.cycles - loop.first.cycles) / loop.iterations
        is_uneven = loop.most_cycles > _UNEVEN * mean
        if is_uneven and self.events < _PATIENCE * self.exact_events:
            return None
        logs = [induction.by_comparison(each.log) for each in loop.watched[:-1]]
        return induction.longest_leap(logs)

    def _skip_iterations(self, loop: _RunningLoop, count: int) -> None:
        states = [each.state for each in loop.watched]
        self._core.state = induction.advanced(states, count)
        # A line serves several iterations, so for misses the mean is the true figure.
        narrow_so_far = self._total.narrow_misses - loop.first.narrow_misses
        wide_so_far = self._total.wide_misses - loop.first.wide_misses
        skipped = Cost(
            count * loop.most_instructions,
            count * loop.most_cycles,
            ceiling(count * narrow_so_far, loop.iterations),
            ceiling(count * wide_so_far, loop.iterations),
        )
        before, after = loop.watched[0].profile, loop.watched[-1].profile
        for place, share in _shared_out(skipped, before, after).items():
            self._add(*place, *share)
        loop.iterations += count


def _shared_out(cost: Cost, before: Profile, after: Profile) -> Profile:
    """Divide a cost among the places as they grew from ``before`` to ``after``."""
    growth = {
        place: np.subtract(now, before.get(place, Cost(0, 0))).tolist()
        for place, now in after.items()
        if now != before.get(place)
    }
    instructions, cycles, narrow, wide = zip(*growth.values(), strict=True)
    shares = zip(
        _in_proportion(cost.instructions, instructions),
        _in_proportion(cost.cycles, cycles),
        _in_proportion(cost.narrow_misses, narrow if any(narrow) else cycles),
        _in_proportion(cost.wide_misses, wide if any(wide) else cycles),
        strict=True,
    )
    return {place: Cost(*share) for place, share in zip(growth, shares, strict=True)}


def _in_proportion(amount: int, weights: tuple[int, ...]) -> list[int]:
    """Whole numbers that add up to ``amount``."""
    whole = sum(weights)
    ends = [amount * so_far // whole for so_far in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(ends)]
