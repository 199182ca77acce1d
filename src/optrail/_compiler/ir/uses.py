"""Def-use analysis: which nodes write and read each buffer, and where they stand."""

from collections import defaultdict

from optrail._compiler.ir.nodes import Branch, Else, End, Loop, Node, Op, walk
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Buffer, LoopCounter


class Uses:
    """It describes the program as it was when this was made."""

    def __init__(self, program: Program) -> None:
        self.nodes = list(walk(program.run))
        #: Each node's place in the text.
        self.time = {node: now for now, node in enumerate(self.nodes)}
        #: The loops and arms of branches around each node, outermost first.
        self.scope: dict[Node, tuple[Node, ...]] = {}
        self.readers: dict[Buffer, list[Node]] = defaultdict(list)
        self.writers: dict[Buffer, list[Node]] = defaultdict(list)
        scope: tuple[Node, ...] = ()
        for node in self.nodes:
            if isinstance(node, Else | End):
                scope = scope[:-1]
            self.scope[node] = scope
            if isinstance(node, Loop | Branch | Else):
                scope = (*scope, node)
            self.record(node)

    def record(self, node: Node) -> None:
        for tensor in node.reads:
            self.readers[tensor.buffer].append(node)
        for tensor in node.writes:
            self.writers[tensor.buffer].append(node)

    @property
    def ops(self) -> list[Op]:
        return [node for node in self.nodes if isinstance(node, Op)]

    def definition(self, buffer: Buffer) -> Op | None:
        """The operator that fills a tensor which nothing else writes to."""
        writers = self.writers[buffer]
        if buffer.kind != "arena" or len(writers) != 1:
            return None
        (writer,) = writers
        if isinstance(writer, Op) and all(each.is_whole for each in writer.writes):
            return writer
        return None

    def is_unchanged(self, buffer: Buffer, first: Node, last: Node) -> bool:
        """Whether ``last`` would read from the buffer what ``first`` does."""
        start, end = sorted((self.time[first], self.time[last]))
        if self.scope[first] != self.scope[last]:  # A loop may come round again.
            end = len(self.nodes)
        return not any(start <= self.time[node] <= end for node in self.writers[buffer])

    def counters_around(self, node: Node) -> list[LoopCounter]:
        return [each.counter for each in self.scope[node] if isinstance(each, Loop)]
