"""The statements of the IR. Kernel selection turns each `Op` into `FunctionCall`s."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from optrail._compiler.ir.formulas import Formula
from optrail._compiler.ir.locations import NOWHERE, Layer, Location
from optrail._compiler.ir.slow_inputs import SlowInputs
from optrail._compiler.ir.tensors import Buffer, LoopCounter, Shape, Tensor


@dataclass(eq=False)
class Node:
    location: Location

    @property
    def layer(self) -> Layer | None:
        return self.location.layer

    @property
    def reads(self) -> Sequence[Tensor]:
        return ()

    @property
    def writes(self) -> Sequence[Tensor]:
        return ()

    @property
    def buffers(self) -> list[Buffer]:
        return [tensor.buffer for tensor in (*self.reads, *self.writes)]

    def replace_tensors(self, new: Mapping[Tensor, Tensor]) -> None:
        """Use other views in place of some of its tensors."""


def _replaced(items: tuple[Any, ...], new: Mapping[Tensor, Tensor]) -> tuple[Any, ...]:
    def replaced(item: Any) -> Any:
        if isinstance(item, Pointer):
            return item._replace(tensor=replaced(item.tensor))
        return new.get(item, item) if isinstance(item, Tensor) else item

    return tuple(map(replaced, items))


@dataclass(eq=False)
class Op(Node):
    """An operator on whole tensors, such as ``matmul`` or ``sigmoid``."""

    name: str
    results: tuple[Tensor, ...]
    #: Tensors, numbers and other attributes.
    operands: tuple[Any, ...]
    #: Given a `Builder`, the results and the operands, it writes the kernel calls.
    select_kernels: Callable[..., object]
    #: What passes have decided. `select_kernels` gets these as keywords.
    options: dict[str, Any] = field(default_factory=dict)
    #: Only an elementwise operator has one.
    formula: Formula | None = None

    @property
    def result(self) -> Tensor:
        """The first result, which is the only one unless this is an LSTM's cell."""
        return self.results[0]

    @property
    def reads(self) -> Sequence[Tensor]:
        return [each for each in self.operands if isinstance(each, Tensor)]

    @property
    def writes(self) -> Sequence[Tensor]:
        return self.results

    def replace_tensors(self, new: Mapping[Tensor, Tensor]) -> None:
        self.results = _replaced(self.results, new)
        self.operands = _replaced(self.operands, new)


class Pointer(NamedTuple):
    """A kernel's argument that points at a tensor."""

    tensor: Tensor
    #: How far it moves in each of the call's own loops.
    strides: Shape = ()
    #: The argument is the element there, not its address.
    item: bool = False
    written: bool = False


@dataclass(eq=False)
class FunctionCall(Node):
    """A C function in a nest of loops. One that writes nothing is a check."""

    kernel: str
    #: A string is C. If the first is a written item, the kernel returns it.
    arguments: tuple[Pointer | str, ...]
    #: The trips of each loop, outermost first.
    loops: Shape = ()
    #: Arguments that the first result may overwrite, if nothing needs them afterwards.
    reusable: tuple[Tensor, ...] = ()
    #: Empty if the kernel takes the same time on any data.
    slow_inputs: SlowInputs = ()

    @property
    def pointers(self) -> list[Pointer]:
        return [each for each in self.arguments if isinstance(each, Pointer)]

    @property
    def reads(self) -> Sequence[Tensor]:
        return [each.tensor for each in self.pointers if not each.written]

    @property
    def writes(self) -> Sequence[Tensor]:
        return [each.tensor for each in self.pointers if each.written]

    @property
    def is_check(self) -> bool:
        return not self.writes

    def replace_tensors(self, new: Mapping[Tensor, Tensor]) -> None:
        self.arguments = _replaced(self.arguments, new)
        self.reusable = _replaced(self.reusable, new)


@dataclass(eq=False)
class Note(Node):
    """An instruction that needs no code: the reason, or the views that it gives."""

    text: str = ""
    views: tuple[Tensor, ...] = ()

    def replace_tensors(self, new: Mapping[Tensor, Tensor]) -> None:
        self.views = _replaced(self.views, new)


@dataclass(eq=False)
class RingSlot(Node):
    """Sets a counter to where a ring keeps one slot, counted from its oldest."""

    counter: LoopCounter
    #: The state that says where the oldest slot is.
    head: Tensor
    number: int

    @property
    def reads(self) -> Sequence[Tensor]:
        return [self.head]


@dataclass(eq=False)
class Loop(Node):
    counter: LoopCounter
    body: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Branch(Node):
    condition: Tensor
    #: Of the jump over ``otherwise``.
    else_location: Location
    body: list[Node] = field(default_factory=list)
    otherwise: list[Node] = field(default_factory=list)

    @property
    def reads(self) -> Sequence[Tensor]:
        return [self.condition]

    def replace_tensors(self, new: Mapping[Tensor, Tensor]) -> None:
        self.condition = new.get(self.condition, self.condition)


@dataclass(eq=False)
class Else(Node):
    """The start of a branch's second arm. Only `walk` makes one."""


@dataclass(eq=False)
class End(Node):
    """The end of a loop or a branch. Only `walk` makes one."""

    opening: Loop | Branch


def walk(block: Iterable[Node]) -> Iterator[Node]:
    """Every node, in the order of the text."""
    for node in block:
        yield node
        if isinstance(node, Loop):
            yield from walk(node.body)
            yield End(node.location, node)
        elif isinstance(node, Branch):
            yield from walk(node.body)
            yield Else(node.else_location)
            yield from walk(node.otherwise)
            yield End(NOWHERE, node)


def rewrite(block: list[Node], replacement: Callable[[Node], Iterable[Node]]) -> None:
    """Replace each node, at any depth, with any number of others."""
    for node in block:
        if isinstance(node, Loop | Branch):
            rewrite(node.body, replacement)
        if isinstance(node, Branch):
            rewrite(node.otherwise, replacement)
    block[:] = [new for node in block for new in replacement(node)]
