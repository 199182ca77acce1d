"""What each instruction reads and writes, and the state that follows from that."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from optrail._base import opnames
from optrail._pte.program import Instruction, Method, Value

COPY, COPY_INDEX = "aten::copy_", "executorch_prim::et_copy_index.tensor"
VIEW = "executorch_prim::et_view.default"
_MATRIX_READERS = {"aten::addmm", "aten::mm", "aten::permute_copy", "aten::linear"}


class Access(NamedTuple):
    """What one instruction reads and writes, as indices into the table of values."""

    #: The operator's arguments, without those that only take its results.
    given: list[int]
    #: Of those, the ones whose contents it uses. A list stands for its tensors too.
    reads: list[int]
    writes: list[int]
    #: Whether it writes into its first argument.
    in_place: bool = False


@dataclass(frozen=True)
class StateBuffer:
    """A mutable buffer. Its views have the same arena and offset."""

    index: int
    #: Counted from 1, as in `Value.arena`.
    arena: int
    offset: int
    #: Its first value, or None if the file stores none: then it starts as zeros.
    initial: memoryview | None


def access(call: Instruction, method: Method) -> Access:
    """Sort an instruction's arguments into those that it reads and that it writes."""
    values, given = method.body.values, list(call.arguments)
    in_place = call.target == COPY_INDEX or opnames.base(call.target).endswith("_")
    if call.kind in ("jump", "free") or not given:
        writes = []
    elif call.kind == "delegate":  # Its arguments do not say which are its outputs.
        writes = given
    elif in_place:
        writes = given[:1]
        if call.target != COPY_INDEX:
            given.pop()  # The last argument repeats what the kernel returns.
    else:
        given, writes = _split_off_outputs(given, values)
    # A copy overwrites its first argument without looking at it.
    used = given[1:] if call.target in (COPY, COPY_INDEX) else given
    reads: list[int] = []
    for index in used:
        reads += [index, *values[index].members]
    return Access(given, reads, writes, in_place)


def _split_off_outputs(
    arguments: list[int], values: Sequence[Value]
) -> tuple[list[int], list[int]]:
    """An out variant's input arguments, and the tensors that it writes.

    Its out arguments come last, and then again as what the kernel returns.
    """

    def tensors_of(index: int) -> list[int]:
        is_list = values[index].kind == "TensorList"
        return list(values[index].members) if is_list else [index]

    *inputs, returned = arguments
    outputs = tensors_of(returned)
    unmatched = set(outputs)
    while len(inputs) > 1 and unmatched:
        last = set(tensors_of(inputs[-1]))
        if not last <= unmatched:
            break
        unmatched -= last
        inputs.pop()
    return inputs, outputs


def state_of(method: Method) -> tuple[StateBuffer, ...]:
    """The buffers that a method keeps from one call to the next.

    A file does not mark them. They are the planned tensors that have a first value
    in the file, or that are read before they are written.
    """
    values, calls = method.body.values, method.body.instructions

    def by_place(indices: Iterable[int]) -> dict[tuple[int, int], int]:
        """The planned tensors among these, by their arena and offset."""
        return {
            (values[index].arena, values[index].offset): index
            for index in indices
            if values[index].arena and values[index].nbytes
        }

    copies = [call for call in calls if call.target == COPY and call.arguments]
    copied_to = by_place(copy.arguments[0] for copy in copies)
    found = by_place(index for index, value in enumerate(values) if value.data_index)
    written = set(by_place(method.body.inputs))
    for call in calls:
        uses = access(call, method)
        for place, index in by_place(uses.reads).items():
            # A delegate seems to read its outputs too, but only state is copied to.
            may_be_an_output = call.kind == "delegate" and place not in copied_to
            if place not in written and not may_be_an_output:
                found.setdefault(place, index)
        written.update(by_place(uses.writes))
    return tuple(
        StateBuffer(index, arena, offset, initial=values[index].content)
        for (arena, offset), index in sorted(found.items())
    )


def unrolled_steps(method: Method) -> int:
    """Estimate how many time steps were unrolled into a method.

    A file has no layers, but every step reads the same weight matrix. So this is the
    most times that one operator reads one matrix.
    """
    reads: Counter[tuple[str, int]] = Counter()
    for call in method.body.instructions:
        if opnames.base(call.target) in _MATRIX_READERS:
            for index in set(call.arguments):
                value = method.body.values[index]
                if value.length == 2 and value.data_index:
                    reads[call.target, value.data_index] += 1
    return max(reads.values(), default=0)
