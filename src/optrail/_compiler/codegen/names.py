"""C names for buffers: the model's own, where its layers are known."""

import os
import re
from collections.abc import Container, Mapping
from typing import NamedTuple

from optrail._compiler.ir.nodes import At, Program, walk
from optrail._compiler.ir.tensors import Buffer
from optrail._target.interface import Interface

_LETTERS = {"arena": "t", "weight": "w", "state": "state"}
_LONGEST = 48


class Layers(NamedTuple):
    """The user's names for the parts of the method, by their index."""

    instructions: Mapping[int, str] = {}
    values: Mapping[int, str] = {}


class Names:
    """``t7``, ``w7`` or ``state7`` holds value 7 of the .pte; ``t7_2`` is a helper."""

    def __init__(
        self,
        program: Program,
        interface: Interface,
        layers: Layers,
        kernels: Container[str],
    ) -> None:
        inputs = {port.index: port.name for port in interface.inputs}
        # A result is written after its helpers, and gets the plain name.
        results = [t.buffer for n in walk(program.run) for t in n.writes][::-1]
        self._names: dict[Buffer, str] = {}
        scales = {b.scales.buffer for b in program.buffers if b.scales}
        taken: set[str] = set()
        for buffer in dict.fromkeys([*results, *program.buffers]):
            place = program.in_output.get(buffer, buffer)
            if place.kind == "input":
                name = inputs[place.index]
            elif place.kind == "output":
                name = interface.outputs[place.index].name
            else:
                stem = _stem(buffer, layers.values.get(buffer.index, ""))
                stem = name = f"{stem}_scales" if buffer in scales else stem
                count = 1
                while name in taken or name in kernels:
                    name = f"{stem}_{(count := count + 1)}"
            self._names[buffer] = name
            taken.add(name)

    def __contains__(self, buffer: Buffer) -> bool:
        return buffer in self._names

    def __getitem__(self, buffer: Buffer) -> str:
        return self._names[buffer]

    def expression(self, argument: At | str) -> str:
        if isinstance(argument, str):
            return argument
        tensor = argument.tensor
        terms = [(tensor.offset, "")]
        terms += [(stride, counter.name) for counter, stride in tensor.moves]
        terms += [(s, variable(depth)) for depth, s in enumerate(argument.strides)]
        offset = "".join(_term(*term) for term in terms if term[0] and tensor.size)
        if argument.item:
            return f"{self[tensor.buffer]}[{offset.removeprefix(' + ').strip() or 0}]"
        return self[tensor.buffer] + offset


def variable(depth: int) -> str:
    return "ijkmn"[depth] if depth < 5 else f"i{depth}"


def _term(factor: int, variable: str) -> str:
    size = f"{abs(factor)} * {variable}" if variable else str(abs(factor))
    return (" - " if factor < 0 else " + ") + size.removeprefix("1 * ")


def _stem(buffer: Buffer, label: str) -> str:
    """Each form ends so that it can be no keyword, port or function of the header."""
    plain = f"{_LETTERS[buffer.kind]}{buffer.index}"
    if layer := re.search(r" of ([\w.]+) \(", label):
        return f"{_identifier(layer[1])}_{plain}"
    parts = label.split(" and ")
    if buffer.kind == "arena" or not all(re.fullmatch(r"[\w.]+", p) for p in parts):
        return plain
    # A constant may be made of several, such as the sum of two biases.
    name = _identifier(os.path.commonprefix(parts).rstrip("._") or parts[0])
    if buffer.kind == "state":
        return f"{name}_state"
    is_usual = re.search(r"(weight|bias)(_[ih][hr])?(_l\d+)?(_reverse)?$", name)
    return name if is_usual else f"{name}_data"


def _identifier(path: str) -> str:
    words = re.findall(r"[a-z0-9]+", path.lower())
    name = "_".join(word for word in words if word != "l0")[-_LONGEST:]
    return name if name[:1].isalpha() else f"layer{name}"
