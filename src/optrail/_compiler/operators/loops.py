"""Writes the kernel that applies a formula to each element, and the loops around it."""

from collections.abc import Sequence
from functools import partial

from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.formulas import Formula
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.positions import have_same_strides
from optrail._compiler.ir.tensors import Tensor, in_best_order
from optrail._compiler.literals import FLOAT, TYPES, literal
from optrail._compiler.operators.slow_elements import slow_elements

#: What a kernel calls its operands, if it has several.
LETTERS = "abcdefgh"
#: The element type of each operand that is a vector, and None for each scalar.
_VectorTypes = Sequence[str | None]


def select_loop(
    formula: Formula, builder: Builder, result: Tensor, *operands: Tensor | float
) -> None:
    """The kernel runs along one axis, and loops take the others."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    y, *ordered = in_best_order([result, *tensors], _cycles_for_an_element)
    is_strided = y.strides[-1] != 1 or any(t.strides[-1] not in (0, 1) for t in ordered)

    def vector(tensor: Tensor) -> list[Argument]:
        pointer = Pointer(tensor, tensor.strides[:-1])
        return [pointer, tensor.strides[-1]] if is_strided else [pointer]

    arguments: list[Argument] = []
    vector_types: list[str | None] = []
    views = iter(ordered)
    for operand in operands:
        if not isinstance(operand, Tensor):
            arguments.append(literal(operand, formula.scalar_type))
            vector_types.append(None)
        elif (view := next(views)).strides[-1] == 0:
            arguments.append(Pointer(view, view.strides[:-1], item=True))
            vector_types.append(None)
        else:
            arguments += vector(view)
            vector_types.append(view.dtype)
    kind = formula, result.dtype, vector_types, is_strided
    kernel = builder.define(_kernel_name(*kind), partial(_kernel_text, *kind))
    builder.call(
        kernel,
        Pointer(y, y.strides[:-1]),
        *vector(y)[1:],
        *arguments,
        y.shape[-1],
        loops=y.shape[:-1],
        reusable=[view for view in ordered if have_same_strides(view, y)],
        slow_inputs=slow_elements(formula, result, tensors),
    )


def _cycles_for_an_element(steps: Sequence[int]) -> float:
    """Roughly. A scalar is not loaded again, and a stride takes an addition."""
    moving = [step for step in steps if step]
    return len(moving) * (2 if set(moving) == {1} else 3)


def _kernel_name(
    formula: Formula, dtype: str, vector_types: _VectorTypes, is_strided: bool
) -> str:
    """Such as ``op_mul_vs``, in which a vector is followed by a scalar."""
    functions = (part.c_function.replace("_of", "") for part in formula.parts())
    words = ["op", *functions]
    if None in vector_types:
        words.append("".join("v" if each else "s" for each in vector_types))
    dtypes = [each for each in (*vector_types, dtype) if each]
    if len(set(dtypes)) > 1:
        words += [each.replace(FLOAT, "float") for each in dtypes]
    elif dtype != FLOAT:
        words.append(dtype)
    if is_strided:
        words.append("strided")
    return "_".join(words)


def _kernel_text(
    formula: Formula,
    dtype: str,
    vector_types: _VectorTypes,
    is_strided: bool,
    name: str,
) -> str:
    parameters: list[str] = []

    def element_of(letter: str, c_type: str) -> str:
        parameters.append(f"{c_type} *{letter}")
        if not is_strided:
            return f"{letter}[i]"
        parameters.append(f"int {letter}_step")
        return f"{letter}[i * {letter}_step]"

    result, items = element_of("y", TYPES[dtype]), []
    letters = "x" if len(vector_types) == 1 else LETTERS
    for letter, vector_type in zip(letters, vector_types, strict=False):
        if vector_type:
            items.append(element_of(letter, f"const {TYPES[vector_type]}"))
        else:
            parameters.append(f"{TYPES[formula.scalar_type]} {letter}")
            items.append(letter)
    return (
        f"KERNEL void {name}({', '.join(parameters)}, int n) {{\n"
        f"    for (int i = 0; i < n; i++) {result} = {formula.in_c(items)};\n}}"
    )
