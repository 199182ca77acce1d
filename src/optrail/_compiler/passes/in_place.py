"""Lets a cell write its new state over the old, and a product add to a running sum."""

from collections.abc import Callable
from dataclasses import replace

from optrail._compiler.ir.builder import source_of
from optrail._compiler.ir.nodes import Node, Note, Op, rewrite
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, Tensor
from optrail._compiler.ir.uses import Uses
from optrail._compiler.ir.weighted import CELLS, product_of


def update_in_place(program: Program) -> None:
    uses = Uses(program)
    moved_to: dict[Buffer, Buffer] = {}
    needless_copies: dict[Node, Node] = {}
    for op in uses.ops:
        if op.name == "copy" and _cell_may_write_target(uses, op):
            new_state = source_of(op).buffer
            if new_state not in moved_to:
                moved_to[new_state] = op.result.buffer
                needless_copies[op] = Note(op.location, "updated in place")
        elif op.name == "matmul" and (running_sum := _running_sum(uses, op)):
            moved_to[op.result.buffer] = moved_to.get(running_sum, running_sum)
    rewrite(program.run, lambda node: [needless_copies.get(node, node)])

    def moved(tensor: Tensor) -> Tensor:
        if tensor.buffer not in moved_to:
            return tensor
        return replace(tensor, buffer=moved_to[tensor.buffer])

    for node in uses.nodes:
        move_tensors(node, moved)


def move_tensors(node: Node, move: Callable[[Tensor], Tensor]) -> None:
    """Replace each of the node's tensors by what ``move`` gives for it."""
    views = node.views if isinstance(node, Note) else (*node.reads, *node.writes)
    node.replace_tensors({view: move(view) for view in views})


def _cell_may_write_target(uses: Uses, copy: Op) -> bool:
    """Whether a cell's result may be computed straight into where it is copied."""
    source, target = source_of(copy), copy.result
    cell = uses.definition(source.buffer)
    if not (cell and cell.name in CELLS and source.is_whole and target.is_whole):
        return False
    if target.buffer.kind == "output" or uses.scope[cell] != uses.scope[copy]:
        return False
    # The cell reads all of a row before it writes any, so it may replace a whole state.
    for old in cell.reads:
        is_whole_state = old.is_whole and old.shape == cell.result.shape
        if old.buffer is target.buffer and not is_whole_state:
            return False
    start, end = uses.time[cell], uses.time[copy]
    if any(start < uses.time[node] < end for node in uses.readers[target.buffer]):
        return False  # That node wants the old state.
    readers = uses.readers[source.buffer]
    last_read = max(uses.time[node] for node in readers)
    if any(uses.scope[node] != uses.scope[cell] for node in readers):
        last_read = len(uses.nodes)  # A loop may come round again.
    other_writers = [node for node in uses.writers[target.buffer] if node is not copy]
    return not any(start <= uses.time[node] <= last_read for node in other_writers)


def _running_sum(uses: Uses, matmul: Op) -> Buffer | None:
    """The product's bias, if that is an earlier product which nothing else reads."""
    bias = product_of(matmul).bias
    if not (bias and bias.is_whole and uses.definition(matmul.result.buffer)):
        return None
    earlier = uses.definition(bias.buffer)
    if earlier is None or earlier.name != "matmul":
        return None
    is_only_reader = uses.readers[bias.buffer] == [matmul]
    if is_only_reader and uses.scope[earlier] == uses.scope[matmul]:
        return bias.buffer
    return None
