"""Applies a C function of single elements to whole tensors, with broadcasting."""

from collections.abc import Sequence
from functools import partial

from optrail._compiler.codegen import library
from optrail._compiler.errors import Refusal
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor, collapsed
from optrail._compiler.literals import FLOAT, TYPES, converted, literal

Operand = Tensor | float


def is_float(operand: Operand) -> bool:
    if isinstance(operand, Tensor):
        return operand.dtype.startswith("float")
    return isinstance(operand, float)


def apply(
    p: Builder, function: str, shape: Sequence[int], dtype: str, *operands: Operand
) -> Tensor:
    """``function`` is ``<function>_of`` in the library, or its ``_of_int`` twin."""
    whole = dtype != FLOAT and not (
        (dtype == "bool" or function == "whole") and any(map(is_float, operands))
    )
    element = f"{function}_of_int" if whole else f"{function}_of"
    if function.startswith("logical"):
        element = f"{function}_of"
    if element not in library.definitions():
        raise Refusal("on integers" if whole else "on floats")
    y = p.empty(shape, dtype)
    select = partial(_elementwise, element, "int64" if whole else FLOAT)
    return p.op(function, select, y, *[_inlined(p, each, y) for each in operands])


def _elementwise(
    element: str, scalar: str, p: Builder, result: Tensor, *given: Operand
) -> None:
    tensors = [result, *(each for each in given if isinstance(each, Tensor))]
    loops, strides = collapsed(result.shape, [tensor.strides for tensor in tensors])
    out_strides = strides.pop(0)
    arguments: list[Argument] = []
    vectors: list[str | None] = []
    for each in given:
        if isinstance(each, Tensor):
            mine = strides.pop(0)
            # Along the innermost loop it either advances by one, or stands still.
            still = bool(mine) and mine[-1] == 0
            arguments.append(At(each, mine[:-1], item=still))
            vectors.append(None if still else each.dtype)
        else:
            arguments.append(literal(each, scalar))
            vectors.append(None)
    kernel = _kernel(p, element, result.dtype, vectors, scalar)
    y, count = At(result, out_strides[:-1]), loops[-1] if loops else 1
    p.call(kernel, y, *arguments, count, loops=loops[:-1], reusable=tensors[1:])


def _inlined(p: Builder, operand: Operand, result: Tensor) -> Operand:
    if not isinstance(operand, Tensor):
        return operand
    if operand.is_constant and operand.size == 1:
        return operand.numbers().item()
    return p.dense(operand).expanded(result.shape)


def _kernel(
    p: Builder, element: str, dtype: str, vectors: list[str | None], scalar: str
) -> str:
    """Writes the loop. In ``op_mul_vs``, a vector is followed by a scalar."""
    for each in vectors:
        if each and each not in TYPES:
            raise Refusal(f"on {each}")
    name = "op_" + element.replace("_of", "")
    if not all(vectors):
        name += "_" + "".join("v" if vector else "s" for vector in vectors)
    dtypes = [*filter(None, vectors), dtype]
    if set(dtypes) != {FLOAT}:
        dtypes = dtypes[:1] if len(set(dtypes)) == 1 else dtypes
        name += "".join(f"_{each}" for each in dtypes).replace(FLOAT, "float")
    pairs = list(zip("x" if len(vectors) == 1 else "abcd", vectors, strict=False))
    parameters = ", ".join(
        f"const {TYPES[v]} *{letter}" if v else f"{TYPES[scalar]} {letter}"
        for letter, v in pairs
    )
    items = ", ".join(f"{letter}[i]" if v else letter for letter, v in pairs)
    p.program.definitions[name] = (
        f"KERNEL void {name}({TYPES[dtype]} *y, {parameters}, int n) {{\n"
        f"    for (int i = 0; i < n; i++) y[i] = {element}({items});\n}}"
    )
    return name


def cast(p: Builder, x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.is_constant and (x.dtype == "float64" or x.size == 1):
        return p.constant(converted(x.numbers(), dtype), x.buffer.index)
    if dtype == "bool":
        return apply(p, "ne", x.shape, dtype, x, 0)
    function = "whole" if is_float(x) and dtype != FLOAT else "cast"
    return apply(p, function, x.shape, dtype, x)
