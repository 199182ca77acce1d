"""What must hold after every pass. A view checks its own bounds when it is made."""

from collections.abc import Container

from optrail._compiler.ir.nodes import End, FunctionCall, Loop, Node, Op, RingSlot, walk
from optrail._compiler.ir.program import MemoryPlan, Program
from optrail._compiler.ir.tensors import Buffer, LoopCounter


def verify(program: Program, kernels: Container[str]) -> None:
    """Raise ``ValueError`` at the first node that breaks a rule."""
    written: set[Buffer] = set()
    counters: list[LoopCounter] = []
    for node in walk([*program.run, *program.reset]):
        if isinstance(node, Loop | RingSlot):
            counters.append(node.counter)
        elif isinstance(node, End) and isinstance(node.opening, Loop):
            counters.remove(node.opening.counter)
        elif isinstance(node, FunctionCall) and node.kernel not in kernels:
            raise ValueError(f"there is no kernel {node.kernel}")
        fault = _data_fault(node, written, counters)
        if not fault and program.plan:
            fault = _plan_fault(node, program.plan)
        if fault:
            raise ValueError(f"instruction {node.location.instruction} {fault}")
        written.update(tensor.buffer for tensor in node.writes)


def _data_fault(node: Node, written: set[Buffer], counters: list[LoopCounter]) -> str:
    for tensor in node.reads:
        is_computed = tensor.size and tensor.buffer.kind == "arena"
        if is_computed and tensor.buffer not in written:
            return "reads a tensor that nothing has written"
    if any(tensor.buffer.kind in ("weight", "input") for tensor in node.writes):
        return "writes to a constant or an input"
    for tensor in (*node.reads, *node.writes):
        if any(counter not in counters for counter, _ in tensor.moves):
            return "uses a counter outside its loop"
    return ""


def _plan_fault(node: Node, plan: MemoryPlan) -> str:
    if isinstance(node, Op):
        return f"has no kernel selected for {node.name}"
    for buffer in node.buffers:
        if buffer.kind != "arena" or buffer in plan.in_output:
            continue
        offset = plan.offsets.get(buffer)
        if offset is None or offset + buffer.size > plan.arenas.get(buffer.dtype, 0):
            return "uses a tensor that has no place in the arena"
    return ""
