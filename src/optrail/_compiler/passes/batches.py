"""Undoes export's copying of one weight for each matrix of a batch."""

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Op, Program
from optrail._compiler.ir.tracing import Uses
from optrail._compiler.passes.dead_code import eliminate_dead_code


def merge_batches(program: Program) -> None:
    uses, builder = Uses(program), Builder(program, [])
    for node in uses.nodes:
        if not (isinstance(node, Op) and node.name == "matmul"):
            continue
        (y,), (x, w, bias) = node.results, node.operands
        copy = uses.definition(w.buffer)
        if bias or not (copy and copy.name == "copy" and w.is_whole):
            continue
        (source,) = copy.operands
        if source.is_constant and source.shape == w.shape and not source.strides[0]:
            y, x = (t.reshaped(1, t.shape[0] * t.shape[1], t.shape[2]) for t in (y, x))
            w = builder.dense(source[0]).reshaped(1, *w.shape[1:])
            node.results, node.operands = (y,), (x, w, None)
    eliminate_dead_code(program, "every matrix reads the one weight")
