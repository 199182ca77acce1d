"""Applies a C function of single elements to whole tensors, with broadcasting."""

from collections.abc import Sequence
from functools import partial

from optrail._compiler.codegen import library
from optrail._compiler.errors import UnsupportedCall
from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.formulas import Formula
from optrail._compiler.ir.locations import Location
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT, converted
from optrail._compiler.operators.loops import LETTERS, select_loop

Operand = Tensor | float
MOST_OPERANDS = len(LETTERS)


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
    y = builder.empty(shape, dtype)
    return apply_to(
        builder, function, y, *(_prepared(builder, each, y) for each in operands)
    )


def apply_to(builder: Builder, function: str, y: Tensor, *operands: Operand) -> Tensor:
    """The same into ``y``, for operands that are numbers or have its shape."""
    # A comparison, or a cast to an integer, computes in the type of its operands.
    if y.dtype == "bool" or function == "whole":
        on_integers = not any(map(is_float, operands))
    else:
        on_integers = y.dtype != FLOAT
    formula = Formula(function, on_integers, tuple(range(len(operands))))
    if formula.c_function not in library.definitions():
        raise UnsupportedCall("on integers" if on_integers else "on floats")
    return builder.add(elementwise(builder.location, formula, y, operands))


def elementwise(
    location: Location, formula: Formula, y: Tensor, operands: Sequence[Operand]
) -> Op:
    """The operator is named after its functions, as in ``mul+add``."""
    name = "+".join(part.function for part in formula.parts())
    select = partial(select_loop, formula)
    return Op(location, name, (y,), tuple(operands), select, formula=formula)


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
