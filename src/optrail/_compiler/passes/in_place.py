"""Lets a cell write its new state over the old, and a product add to a running sum."""

from dataclasses import replace
from typing import Any

from optrail._compiler.ir.nodes import At, Call, Node, Note, Op, Program, rewrite
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.tracing import Uses
from optrail._compiler.operators.cells import CELLS


def update_in_place(program: Program) -> None:
    uses = Uses(program)
    hosts: dict[Buffer, Buffer] = {}
    notes: dict[Node, list[Node]] = {}
    for node in uses.nodes:
        if not isinstance(node, Op):
            continue
        if node.name == "copy" and _cell_may_write(uses, node):
            source, target = node.operands[0].buffer, node.results[0].buffer
            if source not in hosts:
                hosts[source] = target
                notes[node] = [Note(node.instruction, "updated in place")]
        elif node.name == "matmul" and _may_accumulate(uses, node):
            start = node.operands[2].buffer
            hosts[node.results[0].buffer] = hosts.get(start, start)
    rewrite(program.run, lambda node: notes.get(node, [node]))

    def moved(each: Any) -> Any:
        if isinstance(each, At):
            return each._replace(tensor=moved(each.tensor))
        if isinstance(each, Tensor) and each.buffer in hosts:
            return replace(each, buffer=hosts[each.buffer])
        return each

    for node in uses.nodes:
        if isinstance(node, Op):
            node.results = tuple(map(moved, node.results))
            node.operands = tuple(map(moved, node.operands))
        elif isinstance(node, Call):
            node.arguments = tuple(map(moved, node.arguments))
            node.reusable = tuple(map(moved, node.reusable))
        elif isinstance(node, Note):
            node.views = tuple(map(moved, node.views))


def _cell_may_write(uses: Uses, copy: Op) -> bool:
    (source,), (target,) = copy.operands, copy.results
    cell = uses.definition(source.buffer)
    if not (cell and cell.name in CELLS and source.is_whole and target.is_whole):
        return False
    if target.buffer.kind == "output" or uses.scope[cell] != uses.scope[copy]:
        return False
    start, end = uses.time[cell], uses.time[copy]
    readers = uses.readers[source.buffer]
    last_read = max(uses.time[node] for node in readers)
    if any(uses.scope[node] != uses.scope[cell] for node in readers):
        last_read = len(uses.nodes)  # A loop may come round again.
    old = [t for t in cell.reads if t.buffer is target.buffer]
    writes = [uses.time[n] for n in uses.writers[target.buffer] if n is not copy]
    return (
        # The cell reads all of a row before it writes any.
        all(t.is_whole and t.shape == cell.results[0].shape for t in old)
        and not any(start < uses.time[n] < end for n in uses.readers[target.buffer])
        and not any(start <= time <= last_read for time in writes)
    )


def _may_accumulate(uses: Uses, product: Op) -> bool:
    start = product.operands[2]
    if not (start and start.is_whole and uses.definition(product.results[0].buffer)):
        return False
    first = uses.definition(start.buffer)
    return (
        first is not None
        and first.name == "matmul"
        and uses.scope[first] == uses.scope[product]
        and uses.readers[start.buffer] == [product]
    )
