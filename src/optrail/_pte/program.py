"""What a .pte file holds, as frozen records.

`Pte` and `Method` are public. What only the package reads is in `Pte.storage` and
`Method.body`, which the API page leaves out and which may change in any release.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from optrail._display.blocks import Block, View
from optrail._pte.listing import operator_tables

#: The schema's number for each element type, its name in torch, and its size.
DTYPES = {
    0: ("uint8", 1),
    1: ("int8", 1),
    2: ("int16", 2),
    3: ("int32", 4),
    4: ("int64", 8),
    5: ("float16", 2),
    6: ("float32", 4),
    7: ("float64", 8),
    8: ("complex32", 4),
    9: ("complex64", 8),
    10: ("complex128", 16),
    11: ("bool", 1),
    14: ("qint32", 4),
    15: ("bfloat16", 2),
    27: ("uint16", 2),
    28: ("uint32", 4),
    29: ("uint64", 8),
}
ITEM_SIZES = dict(DTYPES.values())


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
    #: A tensor's element type, by its name in torch.
    dtype: str = ""
    #: Where a planned tensor starts in its arena.
    offset: int = 0
    dim_order: tuple[int, ...] = ()
    #: A dynamic tensor that was given no upper bound.
    unbounded: bool = False
    #: A scalar's value, a list's items, or (from `load_pte`) a tensor's bytes.
    #: An ``IntList`` or a list of tensors holds value indices, with -1 for None.
    content: Any = None

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * ITEM_SIZES.get(self.dtype, 1)


class Instruction(NamedTuple):
    """One step of a method."""

    #: ``kernel``, ``delegate``, ``move``, ``jump`` or ``free``.
    kind: str
    #: The operator or backend that it calls.
    target: str = ""
    #: Indices into the table of values.
    arguments: tuple[int, ...] = ()
    #: Where a jump goes when its condition is false.
    destination: int = 0


@dataclass(frozen=True)
class MethodBody:
    """A method's values and instructions, as the file has them."""

    #: Every tensor, number and list. All else refers to them by their index here.
    values: tuple[Value, ...]
    #: The indices of the values that the method takes, and of those that it returns.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: Lists of instructions that run one after another. ExecuTorch writes one.
    chains: tuple[tuple[Instruction, ...], ...]

    @cached_property
    def instructions(self) -> list[Instruction]:
        """The instructions of all chains, in order."""
        return [instruction for chain in self.chains for instruction in chain]


@dataclass(frozen=True)
class Storage:
    """A file's bytes, and how it stores its weights."""

    #: The file itself, if it came from `load_pte`; otherwise empty.
    data: bytes = field(default=b"", repr=False, compare=False)
    #: Its weights are stored in the old way, which a runtime may be built to refuse.
    inline_constants: bool = False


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
    # Internal. A plain comment keeps a field off the API page.
    body: MethodBody = field(repr=False)

    @property
    def instruction_count(self) -> int:
        """The length of its instruction list."""
        return len(self.body.instructions)

    @property
    def value_count(self) -> int:
        """How many tensors, numbers and lists its instructions refer to."""
        return len(self.body.values)


@dataclass(frozen=True)
class Pte(View):
    """The contents of a ``.pte`` file. It displays as its operator table."""

    #: The file's size in bytes.
    size: int
    #: The bytes of it that are weights, initial state or delegate data.
    weight_bytes: int
    #: Its methods, in file order.
    methods: tuple[Method, ...]
    # Internal, as `Method.body` is.
    storage: Storage = field(default=Storage(), repr=False)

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
            for instruction in method.body.instructions
            if instruction.kind == "kernel"
        )

    def _blocks(self) -> list[Block]:
        return operator_tables(self)
