"""Which call of the last graph each instruction of a method was written for.

The emitter goes through the graph in order. Its own record, the debug handles, leaves
out loops and branches, so this retraces its steps with the file's regions as a guide.
"""

from collections.abc import Sequence

from optrail._base import opnames
from optrail._graph import links
from optrail._graph.stages import Call, Stage
from optrail._pte import control
from optrail._pte.program import Instruction, Method

#: For each kind of loop, which argument lists the tensors that an iteration slices.
_SLICED = {"scan": 2, "map_impl": 1}


def owners(final: Stage, method: Method) -> dict[int, Call]:
    """By instruction index. A loop or a branch owns the instructions that steer it."""
    graphs = links.graphs_of(final)
    walk = _Walk(graphs, method)
    for calls in links.top_graphs(graphs):
        if calls[0]._lineage.method == method.name:
            walk.graph(calls, 0, len(walk.instructions))
    return walk.owners


class _Walk:
    def __init__(self, graphs: dict[int, list[Call]], method: Method) -> None:
        self.graphs, self.values = graphs, method._values
        self.instructions, self.regions = method._instructions, control.regions(method)
        self.owners: dict[int, Call] = {}

    def graph(self, calls: Sequence[Call], at: int, end: int) -> None:
        for call in calls:
            if at >= end:
                return
            if call.operator in ("cond", *_SLICED):
                at = self._region(call, at)
            elif self._is_for(call, self.instructions[at]):
                self.owners[at] = call
                at += 1

    def _is_for(self, call: Call, instruction: Instruction) -> bool:
        if instruction.kind != "kernel":
            makers = {"delegate": links.DELEGATE, "free": "free"}
            return call.operator == makers.get(instruction.kind)
        name = opnames.key(instruction.target)
        if call.operator == "view" and name == "executorch_prim::et_view":
            # Most views need no instruction, so this one may be a later view's.
            made = self.values[instruction.arguments[-1]]
            sizes = call.result.partition("[")[2].removesuffix("]")
            if made.dynamic:
                return not sizes.replace(", ", "").isdigit()
            return sizes == ", ".join(map(str, made.shape))
        return name == opnames.key(call.operator)

    def _region(self, call: Call, at: int) -> int:
        """Walk the bodies of the next loop or branch, and return where it ends."""
        if not (later := [start for start in self.regions if start >= at]):
            return at
        region = self.regions[min(later)]
        self.owners |= dict.fromkeys(range(at, region.end), call)
        if isinstance(region, control.Loop):
            slices = call.arguments[_SLICED[call.operator]].count(",") + 1
            spans = [(region.start + slices, region.latch)]
        else:
            spans = [(at + 1, region.otherwise - 1), (region.otherwise, region.end)]
        for body, span in zip(call._lineage.bodies, spans, strict=False):
            self.graph(self.graphs.get(body, ()), *span)
        return region.end
