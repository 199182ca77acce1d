"""Replaces each operator with calls of the kernels that suit its tensors."""

from optrail._compiler.ir.builder import Builder
from optrail._compiler.ir.nodes import Node, Op, rewrite
from optrail._compiler.ir.program import Program


def select_kernels(program: Program) -> None:
    def calls_for(node: Node) -> list[Node]:
        if not isinstance(node, Op):
            return [node]
        builder = Builder.in_place_of(node, program)
        node.select_kernels(builder, *node.results, *node.operands, **node.options)
        rewrite(builder.block, calls_for)  # It may have used operators, such as a copy.
        return builder.block

    rewrite(program.run, calls_for)
    rewrite(program.reset, calls_for)
