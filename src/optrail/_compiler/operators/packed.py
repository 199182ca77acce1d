"""The calls that multiply one vector by weights which a pass has packed."""

from collections.abc import Sequence

from optrail._base.quantities import ceiling
from optrail._compiler import layouts
from optrail._compiler.ir.builder import Argument, Builder
from optrail._compiler.ir.nodes import Pointer
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.layouts import Section


def multiply(
    builder: Builder,
    y: Tensor,
    inputs: Sequence[Tensor],
    w: Tensor,
    bias: Tensor | None,
    sections: Sequence[Section] = (),
    gains: Tensor | None = None,
) -> None:
    """``y = bias + [x; h] w``, for one or two ``inputs``. Every tensor has one axis.

    Only integer weights have ``gains``: the part of their scales that goes with ``w``.
    """
    depth = sum(x.size for x in inputs)
    sections = sections or [Section(range(depth), range(y.size))]
    if gains:
        _multiply_integers(builder, y, inputs, w, bias, sections, gains)
    else:
        _multiply_floats(builder, y, inputs, w, bias, sections)


def _multiply_floats(
    builder: Builder,
    y: Tensor,
    inputs: Sequence[Tensor],
    w: Tensor,
    bias: Tensor | None,
    sections: Sequence[Section],
) -> None:
    for run, block in layouts.float_runs(sections):
        result = _part(y, run.outputs)
        start = _part(bias, run.outputs) if bias else None
        blocks, vectors = len(run.outputs) // block, _vectors(inputs, run.inputs)
        builder.call(f"op_product{block}", result, start, w, blocks, *vectors)
        w = w.sliced(0, len(run.inputs) * len(run.outputs), None)


def _multiply_integers(
    builder: Builder,
    y: Tensor,
    inputs: Sequence[Tensor],
    w: Tensor,
    bias: Tensor | None,
    sections: Sequence[Section],
    gains: Tensor,
) -> None:
    """Round the inputs to int16, two to a word of the arena, and then multiply."""
    weights, depth = w.buffer.packed, sum(x.size for x in inputs)
    step_inputs = layouts.STEP_INPUTS[weights]
    step_words = step_inputs // 2
    words = ceiling(depth, step_inputs) * step_words
    rounded = builder.empty([words + 1])
    unit = rounded.sliced(0, words, None)  # The last word is the vector's scale.
    builder.call(
        "op_quantize",
        rounded,
        Pointer(unit, written=True),
        gains,
        *_vectors(inputs, range(depth)),
        reusable=inputs[:1],
    )
    adds_to_itself = bias is not None and bias.buffer is y.buffer
    sums = builder.empty(y.shape) if adds_to_itself else y
    for section in sections:
        steps, result = section.steps(weights), _part(sums, section.outputs)
        levels = rounded.sliced(0, steps.start * step_words, None)
        sizes = len(steps), len(section.outputs)
        builder.call(f"op_product_{weights}", result, w, levels, *sizes, unit)
        w = w.sliced(0, section.words(weights), None)
    if bias:
        builder.call("op_add_bias", y, sums, bias, y.size)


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
    if len(arguments) == 2:
        arguments += None, 0
    return arguments
