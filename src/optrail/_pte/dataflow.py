"""What each instruction reads and writes, and the state that follows from that."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from optrail._pte.program import Instruction, Method

COPY, COPY_INDEX = "aten::copy_", "executorch_prim::et_copy_index.tensor"
VIEW = "executorch_prim::et_view.default"
_READ_MATRICES = {"aten::addmm", "aten::mm", "aten::permute_copy", "aten::linear"}


class Access(NamedTuple):
    """Indices into the table of values."""

    #: The operator's arguments, without those that only take its results.
    given: list[int]
    #: Of those, the ones whose contents it uses. A list stands for its tensors too.
    reads: list[int]
    writes: list[int]
    #: Whether it writes into its first argument.
    in_place: bool = False


@dataclass(frozen=True)
class State:
    """A mutable buffer. Its views have the same arena and offset."""

    index: int
    #: Counted from 1, as in `Value.arena`.
    arena: int
    offset: int
    #: Its first value, or None if the file stores none: then it starts as zeros.
    initial: memoryview | None


def access(call: Instruction, method: Method) -> Access:
    values, given = method._values, list(call.arguments)
    in_place = call.target == COPY_INDEX or call.target.partition(".")[0].endswith("_")

    def tensors(index: int) -> list[int]:
        is_list = values[index].kind == "TensorList"
        return list(values[index].members) if is_list else [index]

    if call.kind in ("jump", "free") or not given:
        writes = []
    elif call.kind == "delegate":  # Its arguments do not say which are its outputs.
        writes = given
    elif in_place:
        writes, given = given[:1], given if call.target == COPY_INDEX else given[:-1]
    else:
        # The out arguments come last, and then again as what the kernel returns.
        writes = tensors(given.pop())
        left = set(writes)
        while len(given) > 1 and left and set(tensors(given[-1])) <= left:
            left -= set(tensors(given.pop()))
    used = given[call.target in (COPY, COPY_INDEX) :]
    reads = [each for index in used for each in (index, *values[index].members)]
    return Access(given, reads, writes, in_place)


def state_of(method: Method) -> tuple[State, ...]:
    """A file does not mark its state: it is what is read before it is written."""
    values, calls = method._values, method._instructions

    def places(indices: Iterable[int]) -> dict[tuple[int, int], int]:
        planned = (i for i in indices if values[i].arena and values[i].nbytes)
        return {(values[i].arena, values[i].offset): i for i in planned}

    found = places(i for i, value in enumerate(values) if value.data_index)
    written = set(places(method._inputs))
    copied_to = places(i for c in calls if c.target == COPY for i in c.arguments[:1])
    for call in calls:
        _, reads, writes, _ = access(call, method)
        for place, index in places(reads).items():
            if place not in written and (call.kind != "delegate" or place in copied_to):
                found.setdefault(place, index)
        written.update(places(writes))
    return tuple(State(i, *at, values[i].content) for at, i in sorted(found.items()))


def unrolled_steps(method: Method) -> int:
    """A file has no layers, but every unrolled step reads the same weight matrix."""
    values = method._values
    reads = Counter(
        (call.target, values[index].data_index)
        for call in method._instructions
        if call.target.partition(".")[0] in _READ_MATRICES
        for index in set(call.arguments)
        if values[index].length == 2 and values[index].data_index
    )
    return max(reads.values(), default=0)
