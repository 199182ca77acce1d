"""What must hold after every pass. A view checks its own bounds when it is made."""

from collections.abc import Container, Iterator

from optrail._compiler.ir.nodes import Call, End, Loop, Node, Op, Program, walk
from optrail._compiler.ir.tensors import Buffer, Counter


def verify(program: Program, kernels: Container[str]) -> None:
    written: set[Buffer] = set()
    counters: list[Counter] = []
    for node in walk([*program.run, *program.reset]):
        if isinstance(node, Loop):
            counters.append(node.counter)
        elif isinstance(node, End) and isinstance(node.opening, Loop):
            counters.pop()
        elif isinstance(node, Call) and node.kernel not in kernels:
            raise ValueError(f"there is no kernel {node.kernel}")
        for fault in _faults(node, program, written, counters):
            raise ValueError(f"instruction {node.instruction} {fault}")
        written.update(tensor.buffer for tensor in node.writes)


def _faults(
    node: Node, program: Program, written: set[Buffer], counters: list[Counter]
) -> Iterator[str]:
    computed = (t.buffer for t in node.reads if t.size and t.buffer.kind == "arena")
    if not written.issuperset(computed):
        yield "reads a tensor that nothing has written"
    if any(t.buffer.kind in ("weight", "input") for t in node.writes):
        yield "writes to a constant or an input"
    if any(c not in counters for t in (*node.reads, *node.writes) for c, _ in t.moves):
        yield "uses a counter outside its loop"
    if program.arenas is not None:
        if isinstance(node, Op):
            yield f"has no kernel selected for {node.name}"
        for buffer in node.buffers:
            room = program.arenas.get(buffer.dtype, 0) - buffer.size
            is_planned = buffer.kind == "arena" and buffer not in program.in_output
            if is_planned and not 0 <= program.offsets.get(buffer, -1) <= room:
                yield "uses a tensor that has no place in the arena"
