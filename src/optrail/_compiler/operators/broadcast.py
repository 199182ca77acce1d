"""Applies a C function of single elements to whole tensors, with broadcasting."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from optrail._compiler.codegen import library
from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import Tensor, collapsed
from optrail._compiler.literals import FLOAT, TYPES, converted, literal
from optrail._compiler.operators.slow_elements import slow_elements

Operand = Tensor | float


class _Element(NamedTuple):
    """A C function of single elements."""

    #: Without its ending, such as ``add``.
    function: str
    on_integers: bool

    @property
    def c_name(self) -> str:
        # Logic is the same on both.
        if self.on_integers and not self.function.startswith("logical"):
            return f"{self.function}_of_int"
        return f"{self.function}_of"

    @property
    def scalar_type(self) -> str:
        return "int64" if self.on_integers else FLOAT


def is_float(operand: Operand) -> bool:
    if isinstance(operand, Tensor):
        return operand.dtype.startswith("float")
    return isinstance(operand, float)


def apply(
    builder: Builder,
    function: str,
    shape: Sequence[int],
    dtype: str,
    *operands: Operand,
) -> Tensor:
    """Apply the library's ``<function>_of``, or its ``_of_int`` twin, to each element.

    ``shape`` and ``dtype`` are the result's.
    """
    # A comparison, or a cast to an integer, computes in the type of its operands.
    if dtype == "bool" or function == "whole":
        on_integers = not any(map(is_float, operands))
    else:
        on_integers = dtype != FLOAT
    element = _Element(function, on_integers)
    if element.c_name not in library.definitions():
        raise UnsupportedCall("on integers" if on_integers else "on floats")
    y = builder.empty(shape, dtype)
    prepared = [_prepared(builder, operand, y) for operand in operands]
    return builder.op(function, partial(_select_loop, element), y, *prepared)


def cast(builder: Builder, x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.is_constant and (x.dtype == "float64" or x.size == 1):
        return builder.constant(converted(x.numbers(), dtype), x.symbol)
    if dtype == "bool":
        return apply(builder, "ne", x.shape, dtype, x, 0)
    function = "whole" if is_float(x) and dtype != FLOAT else "cast"
    return apply(builder, function, x.shape, dtype, x)


def _prepared(builder: Builder, operand: Operand, result: Tensor) -> Operand:
    """A single constant as a number, and any other tensor in the result's shape."""
    if not isinstance(operand, Tensor):
        return operand
    if operand.is_constant and operand.size == 1:
        return operand.numbers().item()
    return builder.dense(operand).expanded(result.shape)


def _select_loop(
    element: _Element, builder: Builder, result: Tensor, *operands: Operand
) -> None:
    """The kernel runs along the last axis, and loops take the others."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    shape, (result_strides, *operand_strides) = collapsed(
        result.shape, [tensor.strides for tensor in (result, *tensors)]
    )
    arguments: list[Argument] = []
    vector_types: list[str | None] = []  # None for a scalar.
    for operand in operands:
        if isinstance(operand, Tensor):
            strides = operand_strides.pop(0)
            # Along the last axis it either advances by one, or stands still.
            stands_still = bool(strides) and strides[-1] == 0
            arguments.append(Pointer(operand, strides[:-1], item=stands_still))
            vector_types.append(None if stands_still else operand.dtype)
        else:
            arguments.append(literal(operand, element.scalar_type))
            vector_types.append(None)
    kernel = _kernel_name(element, result.dtype, vector_types)
    text = _kernel_text(kernel, element, result.dtype, vector_types)
    builder.program.definitions[kernel] = text
    builder.call(
        kernel,
        Pointer(result, result_strides[:-1]),
        *arguments,
        shape[-1] if shape else 1,
        loops=shape[:-1],
        reusable=tensors,
        slow_inputs=slow_elements(element.function, result, tensors),
    )


def _kernel_name(element: _Element, dtype: str, vector_types: list[str | None]) -> str:
    """Such as ``op_mul_vs``, in which a vector is followed by a scalar."""
    name = "op_" + element.c_name.replace("_of", "")
    if None in vector_types:
        name += "_" + "".join("v" if each else "s" for each in vector_types)
    dtypes = [each for each in (*vector_types, dtype) if each]
    if set(dtypes) == {FLOAT}:
        return name
    if set(dtypes) == {dtype}:
        return f"{name}_{dtype}"
    return "_".join([name, *dtypes]).replace(FLOAT, "float")


def _kernel_text(
    name: str, element: _Element, dtype: str, vector_types: list[str | None]
) -> str:
    letters = "x" if len(vector_types) == 1 else "abcd"
    parameters, items = [], []
    for letter, vector_type in zip(letters, vector_types, strict=False):
        if vector_type:
            parameters.append(f"const {TYPES[vector_type]} *{letter}")
            items.append(f"{letter}[i]")
        else:
            parameters.append(f"{TYPES[element.scalar_type]} {letter}")
            items.append(letter)
    return (
        f"KERNEL void {name}({TYPES[dtype]} *y, {', '.join(parameters)}, int n) {{\n"
        f"    for (int i = 0; i < n; i++) y[i] = {element.c_name}({', '.join(items)});"
        "\n}"
    )
