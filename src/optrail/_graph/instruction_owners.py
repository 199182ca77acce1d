"""Which call of the last graph each instruction of a method was written for.

The emitter goes through the graph in order. Its own record, the debug handles, leaves
out loops and branches, so this retraces its steps with the file's regions as a guide.
"""

from collections.abc import Sequence

from optrail._base import opnames
from optrail._graph import links
from optrail._graph.stages import Call, Stage
from optrail._pte import control
from optrail._pte.program import Instruction, Method, Value

#: For each kind of loop, which argument lists the tensors that an iteration slices.
_SLICED_ARGUMENT = {"scan": 2, "map_impl": 1}
#: The call behind each kind of instruction that is no kernel's.
_CALL_BEHIND = {"delegate": links.DELEGATE, "free": "free"}


def owners(final: Stage, method: Method) -> dict[int, Call]:
    """The call that each instruction was written for, by the instruction's index.

    A loop or a branch owns the instructions that steer it.
    """
    graphs = links.graphs_of(final)
    matcher = _Matcher(graphs, method)
    for calls in links.top_graphs(graphs):
        if calls[0]._lineage.method == method.name:
            matcher.match(calls, 0, method.instruction_count)
    return matcher.owners


class _Matcher:
    """Goes through calls and instructions side by side, and fills ``owners``."""

    def __init__(self, graphs: dict[int, list[Call]], method: Method) -> None:
        self.graphs = graphs
        self.values = method.body.values
        self.instructions = method.body.instructions
        self.regions = control.regions(method)
        self.owners: dict[int, Call] = {}

    def match(self, calls: Sequence[Call], start: int, end: int) -> None:
        """Match one graph's calls with the instructions from ``start`` to ``end``."""
        position = start
        for call in calls:
            if position >= end:
                return
            if call.operator == "cond" or call.operator in _SLICED_ARGUMENT:
                position = self._match_region(call, position)
            elif self._was_emitted_for(call, self.instructions[position]):
                self.owners[position] = call
                position += 1

    def _was_emitted_for(self, call: Call, instruction: Instruction) -> bool:
        if instruction.kind != "kernel":
            return call.operator == _CALL_BEHIND.get(instruction.kind)
        name = opnames.key(instruction.target)
        if call.operator == "view" and name == "executorch_prim::et_view":
            # Most views need no instruction, so this one may be a later view's.
            return _has_shape_of(call, self.values[instruction.arguments[-1]])
        return name == opnames.key(call.operator)

    def _match_region(self, call: Call, position: int) -> int:
        """Match the bodies of the next loop or branch, and return where it ends."""
        later_starts = [start for start in self.regions if start >= position]
        if not later_starts:
            return position
        region = self.regions[min(later_starts)]
        for index in range(position, region.end):
            self.owners[index] = call
        if isinstance(region, control.LoopRegion):
            # An iteration starts with one instruction for each tensor that it slices.
            sliced = call.arguments[_SLICED_ARGUMENT[call.operator]].split(",")
            spans = [(region.start + len(sliced), region.latch)]
        else:
            first_arm = (position + 1, region.otherwise - 1)  # Without the two jumps.
            spans = [first_arm, (region.otherwise, region.end)]
        for body, (start, end) in zip(call._lineage.bodies, spans, strict=False):
            self.match(self.graphs.get(body, ()), start, end)
        return region.end


def _has_shape_of(call: Call, tensor: Value) -> bool:
    """Whether a call's result, such as ``f32[1, 3]``, can be this tensor."""
    _, _, sizes = call.result.removesuffix("]").partition("[")
    if tensor.dynamic:
        has_a_symbol = not sizes.replace(", ", "").isdigit()
        return has_a_symbol
    return sizes == ", ".join(map(str, tensor.shape))
