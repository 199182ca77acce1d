"""Changes the IR while keeping its def-use analysis true."""

from collections.abc import Callable, Iterable, Sequence

from optrail._compiler.ir.lives import ArenaUse, Life
from optrail._compiler.ir.nodes import End, Loop, Node, Note, Op, rewrite
from optrail._compiler.ir.positions import have_same_strides, shared_count
from optrail._compiler.ir.program import Program
from optrail._compiler.ir.tensors import Tensor
from optrail._compiler.ir.uses import Uses

#: These take their first operand, and give their result, with any strides.
_STRIDED = ("copy", "matmul", "convolution", "depthwise", "max_pool")


def takes_view(node: Node, old: Tensor, new: Tensor) -> bool:
    """Whether the node's kernels can use ``new`` in place of one of its tensors."""
    if have_same_strides(old, new):
        return True
    if not isinstance(node, Op):
        return False
    is_strided = node.name in _STRIDED and old not in node.operands[1:]
    return is_strided or node.formula is not None


class Editor(Uses):
    """A node that replaces another takes over its time and its scope.

    Nothing shows in the program's blocks until `finish`.
    """

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.program, self.arena = program, ArenaUse(self.nodes)
        self._replacements: dict[Node, Sequence[Node]] = {}
        self._ends = {n.opening: self.time[n] for n in self.nodes if isinstance(n, End)}

    def is_present(self, node: Node) -> bool:
        return node not in self._replacements

    def replace(self, node: Node, others: Sequence[Node]) -> None:
        self._forget(node)
        self._replacements[node] = others
        for other in others:
            self.time[other], self.scope[other] = self.time[node], self.scope[node]
            self.record(other)

    def remove(self, node: Node, why: str) -> None:
        """Its instruction keeps a note in the C."""
        has_instruction = node.location.instruction is not None
        self.replace(node, [Note(node.location, why)] if has_instruction else [])

    def change(self, node: Node, edit: Callable[[], object]) -> None:
        """``edit`` changes the node's tensors."""
        self._forget(node)
        edit()
        self.record(node)

    def finish(self) -> bool:
        """Apply the replacements, and return whether there were any."""

        def latest(node: Node) -> list[Node]:
            if self.is_present(node):
                return [node]
            return [new for each in self._replacements[node] for new in latest(each)]

        rewrite(self.program.run, latest)
        return bool(self._replacements)

    def _forget(self, node: Node) -> None:
        for tensor in node.reads:
            self.readers[tensor.buffer].remove(node)
        for tensor in node.writes:
            self.writers[tensor.buffer].remove(node)

    def span(self, nodes: Iterable[Node], around: Node) -> Life | None:
        """From the first of these nodes to the last, in one run of ``around``'s block.

        A loop inside that block counts whole. None if a node lies outside the block.
        """
        scope, times = self.scope[around], []
        for node in nodes:
            if self.scope[node][: len(scope)] != scope:
                return None
            times.append(self.time[node])
            for inner in self.scope[node][len(scope) :]:
                if isinstance(inner, Loop):
                    times += self.time[inner], self._ends[inner]
        return Life(min(times), max(times))

    def writing(self, view: Tensor, during: Life) -> set[Node]:
        """The nodes that write some element of a view meanwhile."""
        return {
            node
            for node in self.writers[view.buffer]
            if during.first <= self.time[node] <= during.last
            and any(shared_count(view, each) for each in node.writes)
        }

    def reading(self, view: Tensor, during: Life) -> set[Node]:
        """The nodes that read some element of a view meanwhile."""
        return {
            node
            for node in self.readers[view.buffer]
            if during.first <= self.time[node] <= during.last
            and any(shared_count(view, each) for each in node.reads)
        }
