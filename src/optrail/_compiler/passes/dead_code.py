"""Drops what no output needs, such as a pooling's indices."""

from optrail._compiler.ir.nodes import Node, Note, rewrite, walk
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer


def eliminate_dead_code(
    program: Program, why: str = "its result is never used"
) -> None:
    """An instruction that loses all its nodes keeps a note, which says ``why``."""
    live = live_nodes(list(walk(program.run)))
    still_shown = {node.location.instruction for node in live}

    def replacement(node: Node) -> list[Node]:
        instruction = node.location.instruction
        if node in live:
            return [node]
        if instruction is None or instruction in still_shown:
            return []
        still_shown.add(instruction)
        return [Note(node.location, why)]

    rewrite(program.run, replacement)


def live_nodes(nodes: list[Node]) -> set[Node]:
    """Those that an output, the state or a check depends on."""
    needed: set[Buffer] = set()
    live: set[Node] = set()

    def is_needed(buffer: Buffer) -> bool:
        return buffer.kind != "arena" or buffer in needed

    while True:  # A loop's last node may feed its first, so one sweep is not enough.
        count_before = len(live)
        for node in reversed(nodes):
            if not node.writes or any(is_needed(each.buffer) for each in node.writes):
                live.add(node)
                needed.update(tensor.buffer for tensor in node.reads)
        if len(live) == count_before:
            return live
