"""Moves what follows a product into it: a batch norm, a bias, or a (leaky) ReLU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.editing import Editor
from optrail._compiler.ir.locations import Location
from optrail._compiler.ir.nodes import Note, Op
from optrail._compiler.ir.positions import covers_once, positions_of
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.ir.weighted import (
    WEIGHTED,
    by_output,
    change_product,
    fixed_bias,
    product_of,
    with_bias_shape,
)
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.broadcast import apply_to
from optrail._compiler.passes.copies import elide_copies


def fold_norms(program: Program) -> None:
    """Fold ``(y - mean) * scale + shift``, or ``y + shift``, into weights and bias."""
    for name in ("add", "normalize"):
        editor = Editor(program)
        for op in editor.ops:
            if op.name == name:
                _fold(editor, op, *_as_norm(op))
        if editor.finish():
            elide_copies(program)


def fuse_activations(program: Program) -> None:
    editor = Editor(program)
    for op in editor.ops:
        if op.name == "where":
            _recognise_leaky_relu(editor, op)
    editor.finish()
    editor = Editor(program)
    for op in editor.ops:
        if op.name not in ("relu", "leaky_relu"):
            continue
        y, *slope = op.operands
        if products := _products_before(editor, op, y):
            for product in products:
                product.options["slope"] = slope[0] if slope else 0
            _pass_on(editor, op, y, "done by the product before it")
    if editor.finish():
        elide_copies(program)


def _recognise_leaky_relu(editor: Editor, where: Op) -> None:
    """PReLU with one slope arrives as ``where(x > 0, x, slope * x)``."""
    mask, x, scaled = where.operands
    test, product = _only_for(editor, where, mask), _only_for(editor, where, scaled)
    if not test or not product or (test.name, product.name) != ("gt", "mul"):
        return
    slopes = [each for each in product.operands if not isinstance(each, Tensor)]
    # With a slope of 0, PReLU makes NaN of -inf, where ReLU makes 0.
    if test.operands != (x, 0) or x not in product.operands or not any(slopes):
        return
    during = editor.span([test, product, where], where)
    if during and not editor.writing(x, during) and x.dtype == FLOAT:
        builder = Builder.in_place_of(where, editor.program)
        apply_to(builder, "leaky_relu", where.result, x, float(slopes[0]))
        editor.replace(where, builder.block)
        editor.remove(test, "part of a PReLU")
        editor.remove(product, "part of a PReLU")


def _only_for(editor: Editor, reader: Op, view: object) -> Op | None:
    """The operator whose result is this very view, if nothing else reads that."""
    if not isinstance(view, Tensor) or editor.readers[view.buffer] != [reader]:
        return None
    writer = editor.definition(view.buffer)
    is_same = writer and writer.result.shape == view.shape and view.is_whole
    return writer if is_same else None


def _products_before(editor: Editor, op: Op, y: object) -> list[Op]:
    """The products that compute ``y`` for ``op`` alone, if nothing else writes it.

    A transposed convolution is several.
    """
    if not isinstance(y, Tensor) or y.buffer.kind != "arena":
        return []
    writers = editor.writers[y.buffer]
    products = [
        each for each in writers if isinstance(each, Op) and each.name in WEIGHTED
    ]
    if editor.readers[y.buffer] != [op] or products != writers:
        return []
    if any("slope" in each.options for each in products):
        return []
    return products if covers_once([each.result for each in products]) else []


def _pass_on(editor: Editor, op: Op, y: Tensor, why: str) -> None:
    """Replace the operator by a copy of ``y``, which `elide_copies` will remove."""
    builder = Builder(
        editor.program, [Note(op.location, why)], Location(layer=op.layer)
    )
    builder.copy(op.result, y)
    editor.replace(op, builder.block)


def _is_known(operand: object) -> bool:
    return operand.is_constant if isinstance(operand, Tensor) else True


def _as_norm(op: Op) -> tuple[Any, ...]:
    """The operator's input, mean, scale and shift."""
    if op.name == "normalize":
        return op.operands
    y, shift = sorted(op.operands, key=_is_known)
    return y, 0.0, 1.0, shift


def _fold(editor: Editor, op: Op, y: Tensor, *constants: Tensor | float) -> None:
    if not all(map(_is_known, constants)):
        return
    products, edits = _products_before(editor, op, y), {}
    for product in products:
        weights = product_of(product).weights
        if not weights.is_constant or editor.readers[weights.buffer] != [product]:
            return  # Other readers would need the weights as they are.
        if op.name == "add" and product_of(product).bias:
            return  # A second constant may be a large offset, which is best added last.
        if not (edit := _folding(editor.program, product, y, constants)):
            return
        edits[product] = edit
    for product, edit in edits.items():
        editor.change(product, edit)
    if products:
        _pass_on(editor, op, y, "folded into the weights before it")


def _folding(
    program: Program, op: Op, y: Tensor, constants: tuple[Tensor | float, ...]
) -> Callable[[], None] | None:
    """The change to a product, if each of its outputs has its own fixed constants."""
    parts = [fixed_bias(op), *(_for_each_output(op, y, each) for each in constants)]
    bias, mean, scale, shift = parts
    if bias is None or mean is None or scale is None or shift is None:
        return None
    product, builder = product_of(op), Builder.in_place_of(op, program)
    with np.errstate(all="ignore"):
        weights = (product.weights.numbers() * scale[:, None]).astype(FLOAT)
        bias = ((bias - mean) * scale + shift).astype(FLOAT)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None
    bias_symbol = product.bias.symbol if product.bias else None
    return partial(
        change_product,
        op,
        weights=builder.constant(weights, product.weights.symbol),
        bias=with_bias_shape(op, builder.constant(bias, bias_symbol)),
    )


def _for_each_output(op: Op, y: Tensor, constant: Tensor | float) -> np.ndarray | None:
    """A constant that goes with ``y``, as [groups, width]; None if it varies more."""
    in_buffer = np.full(y.buffer.size, np.nan)
    numbers = constant.numbers() if isinstance(constant, Tensor) else constant
    in_buffer[positions_of(y)] = numbers
    if not (in_buffer[positions_of(y)] == numbers).all():
        return None  # An element is read several times, with different constants.
    return by_output(op, in_buffer[positions_of(op.result)])
