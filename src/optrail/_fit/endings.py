"""Which outputs are known to be classes, from the operator that a program ends in."""

import enum

from optrail._base import opnames
from optrail._pte.dataflow import access
from optrail._pte.program import Method
from optrail._target.interface import Interface, Port


class Ending(enum.Enum):
    #: Probabilities that add up to 1, or their logarithms.
    SOFTMAX = enum.auto()
    #: A probability in each value.
    SIGMOID = enum.auto()
    #: A class in each value: an arg-max, or a yes or no.
    CHOICE = enum.auto()
    OTHER = enum.auto()


_OF_FLOATS = {
    "_softmax": Ending.SOFTMAX,
    "_log_softmax": Ending.SOFTMAX,
    "sigmoid": Ending.SIGMOID,
}
_ARG_MAX = ("argmax", "argmin", "max", "min", "topk")
#: These only move or convert values, so the ending is what comes before them.
_MOVES = {
    *("view_copy", "et_view", "alias_copy", "squeeze_copy", "unsqueeze_copy"),
    *("permute_copy", "transpose_copy", "select_copy", "slice_copy", "cat", "stack"),
    *("clone", "copy", "copy_", "et_copy_index"),
    *("_to_copy", "_to_dim_order_copy", "_clone_dim_order"),
}


def endings_of(interface: Interface) -> tuple[Ending, ...]:
    """One for each output."""
    return tuple(_ending(interface.method, port) for port in interface.outputs)


def _ending(method: Method, port: Port) -> Ending:
    if port.dtype == "bool":
        return Ending.CHOICE
    endings = set()
    for operator, dtype in _sources(method, port.index):
        if operator in _ARG_MAX and dtype == "int64":
            endings.add(Ending.CHOICE)
        else:
            endings.add(_OF_FLOATS.get(operator, Ending.OTHER))
    return endings.pop() if len(endings) == 1 else Ending.OTHER


def _sources(method: Method, index: int) -> set[tuple[str, str]]:
    """Each operator that computes some of a tensor's values, with their dtype."""
    values = method.body.values

    def place(index: int) -> tuple[int, int]:
        """A view has no instruction: it only shares the memory of its source."""
        value = values[index]
        return (value.arena, value.offset) if value.arena else (0, index)

    wanted, found = {place(index)}, set()
    for instruction in reversed(method.body.instructions):
        _, reads, writes, _ = access(instruction, method)
        if not (written := [i for i in writes if place(i) in wanted]):
            continue
        wanted -= set(map(place, written))
        operator = opnames.base(instruction.target).rpartition("::")[2]
        if operator in _MOVES or instruction.kind == "move":
            wanted |= {place(i) for i in reads if values[i].kind == "Tensor"}
        else:
            found |= {(operator, values[i].dtype) for i in written}
    if wanted:  # Some values come straight from an input, a weight or the state.
        found.add(("", ""))
    return found
