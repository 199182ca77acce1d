"""Appends to a block of the IR, for the importer, the operators and the passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.locations import NOWHERE, Location
from optrail._compiler.ir.nodes import FunctionCall, Loop, Node, Op, Pointer
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.slow_inputs import SlowInputs, each_of
from optrail._compiler.ir.tensors import (
    Buffer,
    LoopCounter,
    Shape,
    Symbol,
    Tensor,
    TensorType,
    collapsed,
    in_best_order,
)
from optrail._compiler.literals import FLOAT, TYPES, literal, typed

#: What a kernel may be given. None is NULL, and a string is C.
Argument = Pointer | Tensor | LoopCounter | str | int | None
_NO_SYMBOL = Symbol(0, TensorType((), FLOAT))


@dataclass
class Builder:
    program: Program
    block: list[Node]
    #: What new nodes get as their location, and new buffers as their symbol.
    location: Location = NOWHERE
    symbol: Symbol = _NO_SYMBOL

    @staticmethod
    def in_place_of(op: Op, program: Program) -> "Builder":
        """A builder with an empty block, for nodes that do some of ``op``'s work."""
        return Builder(program, [], op.location, op.result.symbol)

    def empty(self, shape: Sequence[int], dtype: str = FLOAT) -> Tensor:
        """A new tensor in the arena."""
        require_supported(dtype)
        return Tensor.whole(Buffer("arena", dtype, prod(shape), self.symbol), shape)

    def constant(self, array: np.ndarray, symbol: Symbol | None = None) -> Tensor:
        """A tensor in flash. ``symbol`` is the weight that it was made from, if any."""
        dtype, symbol = str(array.dtype), symbol or self.symbol
        new = Buffer("weight", dtype, array.size, symbol, array.ravel())
        # An unrolled loop makes the same constant again and again.
        key = symbol, dtype, array.tobytes()
        return Tensor.whole(self.program.constants.setdefault(key, new), array.shape)

    def op(
        self,
        name: str,
        select_kernels: Callable[..., object],
        result: Tensor,
        *operands: Any,
    ) -> Tensor:
        """Add an operator that passes can see, and return its result."""
        return self.add(Op(self.location, name, (result,), operands, select_kernels))

    def add(self, op: Op) -> Tensor:
        for buffer in op.buffers:
            require_supported(buffer.dtype)
        if op.result.size:
            self.block.append(op)
        return op.result

    def define(self, name: str, text_for: Callable[[str], str]) -> str:
        """Add C that is written for this model, and return its name.

        That is ``name``, with a number after it if other C has the name already.
        """
        definitions, stem, count = self.program.definitions, name, 1
        while definitions.setdefault(name, text_for(name)) != text_for(name):
            count += 1
            name = f"{stem}_{count}"
        return name

    def call(
        self,
        kernel: str,
        result: Pointer | Tensor,
        *arguments: Argument,
        loops: Shape = (),
        reusable: Sequence[Tensor] = (),
        slow_inputs: SlowInputs = (),
    ) -> None:
        """Add ``kernel(result, ...)``, or ``result = kernel(...)`` for an item."""
        if isinstance(result, Tensor):
            result = Pointer(result)
        everything = result._replace(written=True), *arguments
        given = tuple(_argument(each, len(loops)) for each in everything)
        loops, given = _in_fewest_loops(loops, given)
        if result.tensor.size:
            self.block.append(
                FunctionCall(
                    self.location, kernel, given, loops, tuple(reusable), slow_inputs
                )
            )

    def check(self, kernel: str, *arguments: Argument, passing: int) -> None:
        """Make the run fail if the kernel returns true.

        A tensor that is filled with ``passing`` passes the check.
        """
        given = tuple(_argument(each, 0) for each in arguments)
        call = FunctionCall(self.location, kernel, given, slow_inputs=each_of(passing))
        self.block.append(call)

    @contextmanager
    def loop(self, name: str, trips: int) -> Iterator[LoopCounter | int]:
        """Repeat what is added meanwhile. A single trip needs no loop."""
        if trips == 1:
            yield 0
            return
        outer = self.block
        loop = Loop(Location(layer=self.location.layer), LoopCounter(name, trips))
        self.block = loop.body
        yield loop.counter
        self.block = outer
        outer.append(loop)

    def copy(self, target: Tensor, source: Tensor) -> Tensor:
        """Copy between any two views of one element type, with broadcasting."""
        if source.dtype != target.dtype:
            raise ValueError(f"{source.dtype} is copied to {target.dtype}")
        return self.op("copy", _select_copy, target, source.expanded(target.shape))

    def fill(self, target: Tensor, number: float) -> Tensor:
        return self.op("fill", _select_fill, target, number)

    def clone(self, source: Tensor) -> Tensor:
        return self.copy(self.empty(source.shape, source.dtype), source)

    def dense(self, view: Tensor) -> Tensor:
        """The view if its elements lie in order; else a copy, made now if it can be."""
        if view.is_dense:
            return view
        if view.is_constant and view.size <= view.buffer.size:
            return self.constant(view.numbers(), view.symbol)
        return self.clone(view)


def source_of(copy: Op) -> Tensor:
    """What an operator that `Builder.copy` made reads."""
    (source,) = copy.operands
    return source


def require_supported(dtype: str) -> None:
    if dtype not in TYPES:
        raise UnsupportedCall(f"on {dtype}")


def _select_copy(builder: Builder, target: Tensor, source: Tensor) -> None:
    """The kernel runs along one axis, and loops take the others."""
    target, source = in_best_order([target, source], _cycles_to_copy)
    shape = target.shape
    y, y_step = Pointer(target, target.strides[:-1]), target.strides[-1]
    x, x_step = Pointer(source, source.strides[:-1]), source.strides[-1]
    arguments: tuple[Argument, ...]
    if (y_step, x_step) == (1, 1):
        kernel, arguments = "op_copy", (x,)
    elif (y_step, x_step) == (1, 0):
        kernel, arguments = "op_fill", (x._replace(item=True),)
    else:
        kernel, arguments = "op_copy_strided", (y_step, x, x_step)
    kernel = typed(kernel, target.dtype)
    builder.call(kernel, y, *arguments, shape[-1], loops=shape[:-1])


def _cycles_to_copy(steps: Shape) -> float:
    """Roughly, for one element."""
    return 4 if steps in ((1, 1), (1, 0)) else 8


def _select_fill(builder: Builder, y: Tensor, number: float) -> None:
    builder.call(typed("op_fill", y.dtype), y, literal(number, y.dtype), y.size)


def _argument(argument: Argument, loop_count: int) -> Pointer | str:
    """An argument as a `FunctionCall` holds it."""
    if isinstance(argument, Tensor):
        argument = Pointer(argument)
    match argument:
        case Pointer():
            require_supported(argument.tensor.dtype)
            return argument._replace(strides=argument.strides or (0,) * loop_count)
        case LoopCounter():
            return argument.name
        case None:
            return "NULL"
        case bool():
            return literal(argument, "bool")
        case int() | str():
            return str(argument)
    raise TypeError(f"a {type(argument).__name__} stands for a whole number")


def _in_fewest_loops(
    loops: Shape, arguments: tuple[Pointer | str, ...]
) -> tuple[Shape, tuple[Pointer | str, ...]]:
    """Merge neighbouring loops through which every pointer moves evenly."""
    pointers = [each for each in arguments if isinstance(each, Pointer)]
    loops, strides = collapsed(loops, [pointer.strides for pointer in pointers])
    new_strides = iter(strides)
    return loops, tuple(
        each._replace(strides=next(new_strides)) if isinstance(each, Pointer) else each
        for each in arguments
    )
