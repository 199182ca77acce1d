"""Makes one loop of a chain of elementwise operators, which then stores one result."""

from typing import Any

from optrail._compiler.ir.editing import Editor
from optrail._compiler.ir.formulas import Formula
from optrail._compiler.ir.lives import Life
from optrail._compiler.ir.nodes import Op
from optrail._compiler.ir.positions import Correspondence, covers_once, shared_count
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.literals import FLOAT
from optrail._compiler.operators.broadcast import MOST_OPERANDS, elementwise
from optrail._compiler.operators.slow_elements import can_be_priced

#: Each different chain is a kernel, which takes flash.
_MOST_FUNCTIONS = 8


def fuse_elementwise(program: Program) -> None:
    editor = Editor(program)
    for op in editor.ops:
        fused: Op | None = op
        while fused and _may_fuse(fused):
            fused = _with_an_operand_inlined(editor, fused)
    editor.finish()


def _may_fuse(op: Op) -> bool:
    if op.formula is None or any(part.on_integers for part in op.formula.parts()):
        return False
    return all(buffer.dtype in (FLOAT, "bool") for buffer in op.buffers)


def _with_an_operand_inlined(editor: Editor, op: Op) -> Op | None:
    """Replace the operator by one that computes an operand itself, and return that."""
    for view in op.reads:
        writers = editor.writers[view.buffer]
        if view.buffer.kind != "arena" or len(writers) != 1:
            continue
        (first,) = writers
        if not isinstance(first, Op) or not _may_fuse(first):
            continue
        during = Life(editor.time[first], editor.time[op])
        fused = _fused(first, op, view) if _may_wait(editor, first, op, view) else None
        if fused is None or any(_is_overwritten(fused, each) for each in fused.reads):
            continue
        # At `op` itself, the result can take the place of what `first` read.
        until_op = Life(during.first, during.last - 1)
        needed = {each.buffer: until_op for each in first.reads}
        if editor.arena.trade(view.buffer, needed):
            editor.remove(first, "fused into a later loop")
            editor.replace(op, [fused])
            return fused
    return None


def _may_wait(editor: Editor, first: Op, op: Op, view: Tensor) -> bool:
    """Whether ``first`` may be computed where ``op`` stands, and only once."""
    if set(editor.readers[view.buffer]) != {op} or not covers_once([view]):
        return False
    if any(each.buffer is view.buffer and each != view for each in op.reads):
        return False
    if editor.scope[first] != editor.scope[op] or not covers_once([first.result]):
        return False
    during = Life(editor.time[first], editor.time[op])
    return all(editor.writing(each, during) <= {op} for each in first.reads)


def _is_overwritten(op: Op, operand: Tensor) -> bool:
    """Whether the operator would write an element that it has yet to read."""
    return operand != op.result and shared_count(operand, op.result) > 0


def _fused(first: Op, second: Op, view: Tensor) -> Op | None:
    """``second``, with ``first`` in place of its operand ``view``."""
    assert first.formula and second.formula
    operands: list[Any] = []

    def place_of(operand: Any) -> int:
        if not isinstance(operand, Tensor) or operand not in operands:
            operands.append(operand)
            return len(operands) - 1
        return operands.index(operand)

    inner: list[Formula | int] = []
    for operand in first.operands:
        if isinstance(operand, Tensor):
            operand = Correspondence(first.result, operand).of(view)
            if operand is None:
                return None
        inner.append(place_of(operand))
    inlined = first.formula.substituted(inner)
    outer = [inlined if each == view else place_of(each) for each in second.operands]
    formula = second.formula.substituted(outer)
    is_small = len([*formula.parts()]) <= _MOST_FUNCTIONS
    if not is_small or len(operands) > MOST_OPERANDS or not can_be_priced(formula):
        return None
    return elementwise(second.location, formula, second.result, operands)
