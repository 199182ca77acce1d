"""A method's loops and branches, decoded from its jumps."""

from collections.abc import Sequence
from typing import NamedTuple

from optrail._pte.program import Method

SIZE = "aten::sym_size.int"
#: What ExecuTorch emits after the body of a `scan` or `map`, around the jump back.
LATCH = (
    "executorch_prim::add.Scalar",
    "executorch_prim::eq.Scalar",
    "",
    "executorch_prim::sub.Scalar",
)


class Loop(NamedTuple):
    """A `scan` or a `map`. Its body is the instructions from start up to latch."""

    #: The instruction that measures the window, before the carries are set.
    setup: int
    start: int
    latch: int
    #: The value that counts its iterations.
    counter: int
    trips: int

    @property
    def end(self) -> int:
        return self.latch + len(LATCH)


class Branch(NamedTuple):
    """A `cond`: a jump over one arm, which ends in a jump over the other."""

    start: int
    otherwise: int
    end: int


def regions(method: Method) -> dict[int, Loop | Branch]:
    """By first instruction."""
    found = (
        (_branch if jump.destination > index else _loop)(method, index)
        for index, jump in enumerate(method._instructions)
        if jump.kind == "jump"
    )
    return {region.start: region for region in found if region}


def _loop(method: Method, jump: int) -> Loop | None:
    calls, values = method._instructions, method._values
    latch, start = calls[jump - 2 : jump + 2], calls[jump].destination
    if tuple(call.target for call in latch) != LATCH or not 0 <= start <= jump - 2:
        return None
    match [call.arguments for call in latch]:
        case [(counter, one, a), (b, count, done), (tested,), (c, taken, d)] if (
            {a, b, c, d} == {counter}
            and (done, count) == (tested, taken)
            and (values[counter].content, values[one].content) == (0, 1)
        ):
            for setup in reversed(range(start)):
                _, target, arguments, _ = calls[setup]
                if target == SIZE and arguments[2:] == (count,):
                    window, axis, _ = (values[i] for i in arguments)
                    if axis.content in range(window.length):
                        trips = window.shape[axis.content]
                        return Loop(setup, start, jump - 2, counter, trips)
    return None


def _branch(method: Method, jump: int) -> Branch | None:
    calls, otherwise = method._instructions, method._instructions[jump].destination
    if not jump + 1 < otherwise <= len(calls):
        return None
    skip = calls[otherwise - 1]
    always = skip.kind == "jump" and method._values[skip.arguments[0]].content is False
    if always and otherwise <= skip.destination <= len(calls):
        return Branch(jump, otherwise, skip.destination)
    return None


def has_unknown_loop(method: Method) -> bool:
    """Whether it jumps back in a way that does not say how often."""
    return any(
        jump.kind == "jump" and jump.destination <= index and not _loop(method, index)
        for index, jump in enumerate(method._instructions)
    )


def executions(method: Method, costs: Sequence[float]) -> list[int]:
    """How often each instruction runs, if every `cond` takes its costlier arm."""
    counts = [1] * len(costs)
    for region in sorted(regions(method).values(), key=lambda r: r.end - r.start):
        if isinstance(region, Loop):
            inside, factor = range(region.start, region.end - 1), region.trips
        else:
            start, otherwise, end = region
            arms = range(start + 1, otherwise), range(otherwise, end)
            inside = min(arms, key=lambda arm: sum(counts[i] * costs[i] for i in arm))
            factor = 0
        for index in inside:
            counts[index] *= factor
    return counts
