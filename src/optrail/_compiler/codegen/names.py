"""C names for buffers: the model's own, where its layers are known."""

import os
import re
from collections.abc import Container

from optrail._compiler.ir.nodes import Pointer, walk
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer
from optrail._compiler.literals import typed

_LETTERS = {"arena": "t", "weight": "w", "state": "state"}
_LONGEST = 48
#: How PyTorch's own layers end the names of their parameters.
_USUAL_ENDING = re.compile(r"(weight|bias)(_[ih][hr])?(_l\d+)?(_reverse)?$")


class Names:
    """``t7``, ``w7`` or ``state7`` holds symbol 7, and ``t7_2`` helps to compute it."""

    def __init__(self, program: Program, kernels: Container[str]) -> None:
        in_output = program.plan.in_output if program.plan else {}
        buffers = program.buffers
        scales = {buffer.scales.buffer for buffer in buffers if buffer.scales}
        written = [each.buffer for node in walk(program.run) for each in node.writes]
        self._names: dict[Buffer, str] = {}
        taken: set[str] = set()
        # A result is written after its helpers, and should get the plain name.
        for buffer in dict.fromkeys([*reversed(written), *buffers]):
            place = in_output.get(buffer, buffer)
            if place.kind in ("input", "output"):
                name = place.symbol.name
            else:
                stem = f"{_stem(buffer)}_scales" if buffer in scales else _stem(buffer)
                name, count = stem, 1
                while name in taken or name in kernels:
                    count += 1
                    name = f"{stem}_{count}"
            self._names[buffer] = name
            taken.add(name)

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._names

    def __getitem__(self, buffer: Buffer) -> str:
        return self._names[buffer]

    def expression(self, argument: Pointer | str) -> str:
        """A kernel's argument in C, such as ``t7 + 16 * step``."""
        if isinstance(argument, str):
            return argument
        name, offset = self[argument.tensor.buffer], _offset(argument)
        if argument.item:
            return f"{name}[{offset.removeprefix(' + ').strip() or 0}]"
        return name + offset


def arena_name(dtype: str) -> str:
    return typed("arena", dtype)


def loop_variable(depth: int) -> str:
    """The variable of one of a call's own loops."""
    return "ijkmn"[depth] if depth < 5 else f"i{depth}"


def _offset(pointer: Pointer) -> str:
    """What follows the array's name, such as `` + 3 - 2 * i``."""
    tensor = pointer.tensor
    if not tensor.size:
        return ""
    terms = [(tensor.offset, "")]
    terms += [(stride, counter.name) for counter, stride in tensor.moves]
    terms += [(stride, loop_variable(n)) for n, stride in enumerate(pointer.strides)]
    return "".join(_term(factor, variable) for factor, variable in terms if factor)


def _term(factor: int, variable: str) -> str:
    sign, size = "-" if factor < 0 else "+", abs(factor)
    if not variable:
        return f" {sign} {size}"
    return f" {sign} {variable}" if size == 1 else f" {sign} {size} * {variable}"


def _stem(buffer: Buffer) -> str:
    """Each form ends so that it can be no keyword, port or function of the header."""
    symbol = buffer.symbol
    short = f"{_LETTERS[buffer.kind]}{symbol.number}"
    # A constant may be made of several, such as the sum of two biases.
    parts = symbol.name.split(" and ")
    is_named = all(re.fullmatch(r"[\w.]+", part) for part in parts)
    if buffer.kind == "arena" or not is_named:
        path = symbol.layer.path if symbol.layer else ""
        return f"{_identifier(path)}_{short}" if path else short
    name = _identifier(os.path.commonprefix(parts).rstrip("._") or parts[0])
    if buffer.kind == "state":
        return f"{name}_state"
    return name if _USUAL_ENDING.search(name) else f"{name}_data"


def _identifier(path: str) -> str:
    """``encoder_lstm_weight_hh`` for ``encoder.lstm.weight_hh_l0``."""
    words = re.findall(r"[a-z0-9]+", path.lower())
    name = "_".join(word for word in words if word != "l0")[-_LONGEST:]
    return name if name[:1].isalpha() else f"layer{name}"
