"""Appends to a block of the IR, for the importer, the operators and the passes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from optrail._compiler.errors import Refusal
from optrail._compiler.ir.nodes import At, Call, Loop, Node, Op, Program
from optrail._compiler.ir.tensors import Buffer, Counter, Shape, Tensor, collapsed
from optrail._compiler.literals import FLOAT, TYPES, literal, typed

#: None is NULL, and a string is C.
Argument = At | Tensor | Counter | str | int | None


@dataclass
class Builder:
    program: Program
    block: list[Node]
    #: The instruction and the value of the .pte that new nodes and buffers are for.
    instruction: int = -1
    value: int = 0

    def empty(self, shape: Sequence[int], dtype: str = FLOAT) -> Tensor:
        buffer = Buffer("arena", _supported(dtype), prod(shape), self.value)
        return Tensor.whole(buffer, shape)

    def constant(self, array: np.ndarray, index: int | None = None) -> Tensor:
        """What an unrolled loop makes of one value again and again is stored once."""
        dtype, index = str(array.dtype), self.value if index is None else index
        buffer = Buffer("weight", dtype, array.size, index, array.ravel())
        key = index, dtype, array.tobytes()
        return Tensor.whole(self.program.constants.setdefault(key, buffer), array.shape)

    def op(
        self, name: str, select: Callable[..., object], y: Tensor, *operands: Any
    ) -> Tensor:
        node = Op(self.instruction, name, (y,), operands, select)
        for buffer in node.buffers:
            _supported(buffer.dtype)
        if y.size:
            self.block.append(node)
        return y

    def call(
        self,
        kernel: str,
        result: At | Tensor,
        *arguments: Argument,
        loops: Shape = (),
        reusable: Sequence[Tensor] = (),
    ) -> None:
        """``kernel(result, ...)``, or ``result = kernel(...)`` if it is an item."""
        result = result if isinstance(result, At) else At(result)
        result, still = result._replace(written=True), (0,) * len(loops)
        given = [_argument(each, len(loops)) for each in (result, *arguments)]
        loops, strides = collapsed(loops, [getattr(a, "strides", still) for a in given])
        moving = tuple(
            each._replace(strides=new) if isinstance(each, At) else each
            for each, new in zip(given, strides, strict=True)
        )
        if result.tensor.size:
            node = Call(self.instruction, kernel, moving, loops, tuple(reusable))
            self.block.append(node)

    @contextmanager
    def loop(self, name: str, trips: int) -> Iterator[Counter | int]:
        """Repeats what is added meanwhile. A single trip needs no loop."""
        if trips == 1:
            yield 0
            return
        outer, loop = self.block, Loop(-1, Counter(name, trips))
        self.block = loop.body
        yield loop.counter
        self.block = outer
        outer.append(loop)

    def check(self, kernel: str, *arguments: Argument) -> None:
        """The run fails if the kernel returns true."""
        given = tuple(_argument(each, 0) for each in arguments)
        self.block.append(Call(self.instruction, kernel, given))

    def copy(self, target: Tensor, source: Tensor) -> Tensor:
        """Between any two views of one element type, with broadcasting."""
        if source.dtype != target.dtype:
            raise ValueError(f"{source.dtype} is copied to {target.dtype}")
        return self.op("copy", _copy, target, source.expanded(target.shape))

    def fill(self, target: Tensor, number: float) -> Tensor:
        return self.op("fill", _fill, target, number)

    def clone(self, source: Tensor) -> Tensor:
        return self.copy(self.empty(source.shape, source.dtype), source)

    def dense(self, view: Tensor) -> Tensor:
        """The view if its elements lie in order; else a copy, made now if it can be."""
        if view.is_dense:
            return view
        if view.is_constant and view.size <= view.buffer.size:
            return self.constant(view.numbers(), view.buffer.index)
        return self.clone(view)


def _copy(p: Builder, target: Tensor, source: Tensor) -> None:
    shape, (to, of) = collapsed(target.shape, [target.strides, source.strides])
    count, y_step, x_step = (shape[-1], to[-1], of[-1]) if shape else (1, 1, 1)
    y, x = At(target, to[:-1]), At(source, of[:-1])
    arguments: tuple[Argument, ...]
    if (y_step, x_step) == (1, 1):
        kernel, arguments = "op_copy", (x,)
    elif (y_step, x_step) == (1, 0):
        kernel, arguments = "op_fill", (x._replace(item=True),)
    else:
        kernel, arguments = "op_copy_strided", (y_step, x, x_step)
    p.call(typed(kernel, target.dtype), y, *arguments, count, loops=shape[:-1])


def _fill(p: Builder, y: Tensor, number: float) -> None:
    p.call(typed("op_fill", y.dtype), y, literal(number, y.dtype), y.size)


def _supported(dtype: str) -> str:
    if dtype not in TYPES:
        raise Refusal(f"on {dtype}")
    return dtype


def _argument(argument: Argument, depth: int) -> At | str:
    if isinstance(argument, Tensor):
        argument = At(argument)
    if isinstance(argument, At):
        _supported(argument.tensor.dtype)
        return argument._replace(strides=argument.strides or (0,) * depth)
    if isinstance(argument, Counter):
        return argument.name
    if isinstance(argument, bool):
        return literal(argument, "bool")
    if not isinstance(argument, int | str | None):
        raise TypeError(f"a {type(argument).__name__} stands for a whole number")
    return "NULL" if argument is None else str(argument)
