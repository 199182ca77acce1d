"""Gives each tensor its place. The file's plan has room for copies now left out."""

from collections import Counter
from collections.abc import Iterable

from optrail._compiler.ir.lives import Life, Lives, lives_of
from optrail._compiler.ir.nodes import FunctionCall, Node, rewrite, walk
from optrail._compiler.ir.program import MemoryPlan, Program
from optrail._compiler.ir.tensors import Buffer, Tensor


def plan_memory(program: Program) -> None:
    plan = program.plan = MemoryPlan()
    nodes = list(walk(program.run))
    lives = lives_of(nodes)
    needless_copies = _write_outputs_directly(plan, nodes, lives)
    rewrite(program.run, lambda node: [] if node in needless_copies else [node])
    lives = {
        buffer: life
        for buffer, life in lives.items()
        if buffer.kind == "arena" and buffer not in plan.in_output
    }
    hosts = _overwrite_in_place(nodes, lives)
    for dtype in dict.fromkeys(buffer.dtype for buffer in lives):
        of_type = {
            buffer: life for buffer, life in lives.items() if buffer.dtype == dtype
        }
        offsets = _packed(of_type)
        plan.offsets |= offsets
        plan.arenas[dtype] = max(
            1, *(at + buffer.size for buffer, at in offsets.items())
        )
        plan.at_peak += _at_peak(of_type)
    plan.offsets |= {guest: plan.offsets[host] for guest, host in hosts.items()}


def _write_outputs_directly(
    plan: MemoryPlan, nodes: list[Node], lives: Lives
) -> set[Node]:
    """Put results in the caller's buffers, and return the copies that this saves."""
    earliest, copies = _when_outputs_are_free(nodes, lives), set()
    for node in nodes:
        if not node.writes or node.writes[0].buffer.kind != "output":
            continue
        (source,), (output,) = node.reads, node.writes
        if (
            source.buffer.kind == "arena"
            and source.is_whole
            and output.is_whole
            and lives[source.buffer].first >= earliest
            and source.buffer not in plan.in_output
        ):
            plan.in_output[source.buffer] = output.buffer
            copies.add(node)
    return copies


def _when_outputs_are_free(nodes: list[Node], lives: Lives) -> int:
    """The first node that may write an output: the caller may pass an input as one."""
    last_reads = [life.last for buffer, life in lives.items() if buffer.kind == "input"]
    if not last_reads:
        return 0
    now = max(last_reads)
    reader = nodes[now]
    if not isinstance(reader, FunctionCall) or reader.loops:
        return now + 1
    if any(result.offset for result in reader.writes):
        return now + 1  # It would write ahead of where it reads.

    def is_read_before_overwritten(tensor: Tensor) -> bool:
        is_reusable = tensor.is_whole and tensor in reader.reusable
        return is_reusable and tensor.dtype == reader.writes[0].dtype

    inputs = [tensor for tensor in reader.reads if tensor.buffer.kind == "input"]
    return now if all(map(is_read_before_overwritten, inputs)) else now + 1


def _overwrite_in_place(nodes: list[Node], lives: Lives) -> dict[Buffer, Buffer]:
    """Let a result take the place of an argument whose life ends at its call.

    It returns the host of each such result, and merges their lives in ``lives``.
    """
    hosts: dict[Buffer, Buffer] = {}
    for now, call in enumerate(nodes):
        if not isinstance(call, FunctionCall):
            continue
        for argument in call.reusable:
            guest = call.writes[0].buffer
            host = hosts.get(argument.buffer, argument.buffer)
            if host not in lives or guest not in lives:
                continue
            if (
                call.writes[0].offset == 0
                and lives[host].last == now == lives[guest].first
                and host.dtype == guest.dtype
                and host.size >= guest.size
                and _may_overwrite(call, argument.buffer)
            ):
                hosts[guest] = host
                lives[host] = Life(lives[host].first, lives.pop(guest).last)
                break
    return hosts


def _may_overwrite(call: FunctionCall, buffer: Buffer) -> bool:
    """Whether every argument that reads the buffer is reusable, and reads it whole."""
    views = [tensor for tensor in call.reads if tensor.buffer is buffer]
    # By identity: an equal view may also be given in a place that is not reusable.
    reusable = {id(tensor) for tensor in call.reusable}
    return all(view.is_whole and id(view) in reusable for view in views)


def _packed(lives: Lives) -> dict[Buffer, int]:
    """Offsets: largest first, each in the lowest gap that is free for its life."""
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        life = lives[buffer]
        taken = (
            (offset, offset + other.size)
            for other, offset in offsets.items()
            if life.overlaps(lives[other])
        )
        offsets[buffer] = _lowest_gap(taken, buffer.size)
    return offsets


def _lowest_gap(taken: Iterable[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in sorted(taken):
        if offset + size <= start:
            break
        offset = max(offset, end)
    return offset


def _at_peak(lives: Lives) -> list[Buffer]:
    """The buffers that are alive when those alive are largest together."""
    changes = Counter[int]()
    for buffer, life in lives.items():
        changes[life.first] += buffer.size
        changes[life.last + 1] -= buffer.size
    in_use, size = {}, 0
    for now in sorted(changes):
        size += changes[now]
        in_use[now] = size
    peak = max(in_use, key=lambda now: in_use[now])
    return [buffer for buffer, life in lives.items() if life.first <= peak <= life.last]
