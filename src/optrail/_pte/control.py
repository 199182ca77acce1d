"""A method's loops and branches, decoded from its jumps."""

from collections.abc import Sequence
from typing import NamedTuple

from optrail._pte.program import Instruction, Method

SIZE = "aten::sym_size.int"
#: What ExecuTorch emits after the body of a `scan` or `map`: add one to the counter,
#: compare it with the length, jump back (which has no target), and zero the counter.
LATCH = (
    "executorch_prim::add.Scalar",
    "executorch_prim::eq.Scalar",
    "",
    "executorch_prim::sub.Scalar",
)
_JUMP_IN_LATCH = LATCH.index("")


class LoopRegion(NamedTuple):
    """A `scan` or a `map`. Its body is the instructions from start up to latch."""

    #: The instruction that reads the sequence's length, before the carries are set.
    setup: int
    start: int
    latch: int
    #: The value that counts its iterations.
    counter: int
    trips: int

    @property
    def end(self) -> int:
        return self.latch + len(LATCH)


class BranchRegion(NamedTuple):
    """A `cond`: a jump over one arm, which ends in a jump over the other."""

    start: int
    otherwise: int
    end: int


def regions(method: Method) -> dict[int, LoopRegion | BranchRegion]:
    """The method's loops and branches, by the index of their first instruction."""
    found: dict[int, LoopRegion | BranchRegion] = {}
    for index, jump in _jumps(method):
        region: LoopRegion | BranchRegion | None
        if jump.destination > index:
            region = _branch_at(method, index)
        else:
            region = _loop_at(method, index)
        if region:
            found[region.start] = region
    return found


def _jumps(method: Method) -> list[tuple[int, Instruction]]:
    return [
        (index, instruction)
        for index, instruction in enumerate(method.body.instructions)
        if instruction.kind == "jump"
    ]


def _loop_at(method: Method, jump: int) -> LoopRegion | None:
    """The loop that the backward jump at this index closes; None if it is no scan."""
    instructions, values = method.body.instructions, method.body.values
    start, latch = instructions[jump].destination, jump - _JUMP_IN_LATCH
    if not 0 <= start <= latch:
        return None
    counting = _counter_and_length(method, instructions[latch : latch + len(LATCH)])
    if counting is None:
        return None
    counter, length = counting
    for setup in reversed(range(start)):
        call = instructions[setup]
        results = call.arguments[2:]
        if call.target == SIZE and results == (length,):
            sequence, axis, _ = (values[index] for index in call.arguments)
            if axis.content in range(sequence.length):
                trips = sequence.shape[axis.content]
                return LoopRegion(setup, start, latch, counter, trips)
    return None


def _counter_and_length(
    method: Method, latch: list[Instruction]
) -> tuple[int, int] | None:
    """The indices of the two values that a latch compares; None if it is no latch."""
    if tuple(call.target for call in latch) != LATCH:
        return None
    add, compare, jump, reset = (call.arguments for call in latch)
    if len(add) != 3 or len(compare) != 3:
        return None
    counter, step, _ = add
    _, length, is_done = compare
    is_wired_as_emitted = (
        add == (counter, step, counter)
        and compare == (counter, length, is_done)
        and jump == (is_done,)
        and reset == (counter, length, counter)
    )
    values = method.body.values
    counts_up_from_zero = values[counter].content == 0 and values[step].content == 1
    return (counter, length) if is_wired_as_emitted and counts_up_from_zero else None


def _branch_at(method: Method, jump: int) -> BranchRegion | None:
    """The `cond` that the forward jump at this index opens; None if it opens none."""
    instructions = method.body.instructions
    otherwise = instructions[jump].destination
    if not jump + 1 < otherwise <= len(instructions):
        return None
    last_of_first_arm = instructions[otherwise - 1]
    if last_of_first_arm.kind != "jump":
        return None
    (condition,) = last_of_first_arm.arguments
    always_jumps = method.body.values[condition].content is False
    end = last_of_first_arm.destination
    if always_jumps and otherwise <= end <= len(instructions):
        return BranchRegion(jump, otherwise, end)
    return None


def has_unknown_loop(method: Method) -> bool:
    """Whether the method jumps back in a way that does not say how often."""
    return any(
        jump.destination <= index and _loop_at(method, index) is None
        for index, jump in _jumps(method)
    )


def executions(method: Method, costs: Sequence[float]) -> list[int]:
    """How often each instruction runs, if every `cond` takes its costlier arm."""
    counts = [1] * len(costs)

    def cost_of(arm: range) -> float:
        return sum(counts[index] * costs[index] for index in arm)

    innermost_first = sorted(
        regions(method).values(), key=lambda region: region.end - region.start
    )
    for region in innermost_first:
        if isinstance(region, LoopRegion):
            # The last instruction zeroes the counter, once.
            for index in range(region.start, region.end - 1):
                counts[index] *= region.trips
        else:
            first_arm = range(region.start + 1, region.otherwise)
            second_arm = range(region.otherwise, region.end)
            for index in min(first_arm, second_arm, key=cost_of):
                counts[index] = 0
    return counts
