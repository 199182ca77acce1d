"""What a .pte file holds, as frozen records."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from optrail._view import Block, View


class Value(NamedTuple):
    """One entry of a method's table of values."""

    #: The schema's name for it: ``Tensor``, ``Int``, ``IntList`` and so on.
    kind: str
    #: A list's length, or a tensor's number of dimensions.
    length: int = 0
    shape: tuple[int, ...] = ()
    dynamic: bool = False
    #: Where its data lies in the file; 0 if the file has none.
    data_index: int = 0
    #: Which planned arena holds it; 0 if none does.
    arena: int = 0
    #: Its data is in a separate .ptd file.
    external: bool = False
    #: The values that a list of tensors refers to.
    members: tuple[int, ...] = ()


class Instruction(NamedTuple):
    #: ``kernel``, ``delegate``, ``move``, ``jump`` or ``free``.
    kind: str
    #: The operator or backend that it calls.
    target: str = ""
    #: Indices into the table of values.
    arguments: tuple[int, ...] = ()


@dataclass(frozen=True)
class Method:
    """One entry point of a ``.pte``."""

    #: Usually ``forward``.
    name: str
    #: Its operator table, in file order.
    operators: tuple[str, ...]
    #: The size in bytes of each planned arena.
    arenas: tuple[int, ...]
    #: The backend of each delegate.
    delegates: tuple[str, ...]
    _values: tuple[Value, ...] = field(repr=False)
    _inputs: tuple[int, ...] = field(repr=False)
    _chains: tuple[tuple[Instruction, ...], ...] = field(repr=False)

    @property
    def _instructions(self) -> list[Instruction]:
        return [instruction for chain in self._chains for instruction in chain]

    @property
    def instruction_count(self) -> int:
        """The length of its instruction list."""
        return sum(map(len, self._chains))

    @property
    def value_count(self) -> int:
        """How many tensors, numbers and lists its instructions refer to."""
        return len(self._values)


@dataclass(frozen=True)
class Pte(View):
    """The contents of a ``.pte`` file. It displays as its operator table."""

    #: The file's size in bytes.
    size: int
    #: The bytes of it that are weights, initial state or delegate data.
    weight_bytes: int
    #: Its methods, in file order.
    methods: tuple[Method, ...]

    @property
    def operators(self) -> list[str]:
        """The operators of all methods, sorted."""
        return sorted({name for method in self.methods for name in method.operators})

    @property
    def counts(self) -> Counter[str]:
        """How many instructions call each operator."""
        return Counter(
            instruction.target
            for method in self.methods
            for instruction in method._instructions
            if instruction.kind == "kernel"
        )

    def _blocks(self) -> list[Block]:
        from optrail._render.program import operator_tables

        return operator_tables(self)
