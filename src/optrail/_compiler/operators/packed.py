"""The calls that multiply one vector by weights which a pass has packed."""

from collections.abc import Sequence

from optrail._base.quantities import ceiling
from optrail._compiler import layouts
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import At
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.layouts import Section
from optrail._compiler.literals import FLOAT


def multiply(
    p: Builder,
    y: Tensor,
    inputs: Sequence[Tensor],
    w: Tensor,
    bias: Tensor | None,
    sections: Sequence[Section] = (),
    gains: Tensor | None = None,
) -> None:
    """``y = bias + [x; h] w``, for one or two ``inputs``. Every tensor has one axis.

    ``gains`` is the part of an integer weight's scales that goes with ``w``.
    """
    depth = sum(x.size for x in inputs)
    sections = sections or [Section(range(depth), range(y.size))]
    if w.buffer.packed == FLOAT:
        for (used, outputs), block in layouts.float_runs(sections):
            start, blocks = bias and _part(bias, outputs), len(outputs) // block
            vectors = _vectors(inputs, used)
            p.call(f"op_product{block}", _part(y, outputs), start, w, blocks, *vectors)
            w = w.sliced(0, len(used) * len(outputs), None)
        return
    assert gains
    weights, size = w.buffer.packed, layouts.STEP_INPUTS[w.buffer.packed]
    words = ceiling(depth, size) * size // 2
    rounded = p.empty([words + 1])
    unit = rounded.sliced(0, words, None)
    arguments = At(unit, written=True), gains, *_vectors(inputs, range(depth))
    p.call("op_quantize", rounded, *arguments, reusable=inputs[:1])
    sums = p.empty(y.shape) if bias and bias.buffer is y.buffer else y
    for section in sections:
        steps = section.steps(weights)
        sizes, result = (len(steps), len(section.outputs)), _part(sums, section.outputs)
        q = rounded.sliced(0, steps.start * size // 2, None)
        p.call(f"op_product_{weights}", result, w, q, *sizes, unit)
        w = w.sliced(0, section.words(weights), None)
    if bias:
        p.call("op_add_bias", y, sums, bias, y.size)


def _part(vector: Tensor, wanted: range) -> Tensor:
    return vector.sliced(0, wanted.start, wanted.stop)


def _vectors(inputs: Sequence[Tensor], used: range) -> list[Argument]:
    """The address and length of two vectors: those of ``inputs`` that are ``used``."""
    arguments: list[Argument] = []
    first = 0
    for vector in inputs:
        if first in used:
            arguments += vector, vector.size
        first += vector.size
    return [*arguments, None, 0][:4]
