"""Finding the time steps of a decomposed LSTM from the shape of its graph alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from optrail._base import opnames
from optrail._graph.stages import Call, Stage

#: The order in which PyTorch packs them, and so the order of the split's outputs.
GATES = ("input", "forget", "cell", "output")
_ACTIVATIONS = ("sigmoid", "sigmoid", "tanh", "sigmoid")


@dataclass(frozen=True)
class TimeStep:
    """One time step of one layer and direction."""

    #: Counts layers and directions together, from 0.
    chain: int
    #: Counts steps in the order that they are computed, from 0.
    time: int
    #: Its calls, by ``sum``, each gate's name, ``new c`` and ``new h``.
    parts: dict[str, tuple[Call, ...]]

    @property
    def calls(self) -> list[Call]:
        """The calls of all its parts."""
        return [call for calls in self.parts.values() for call in calls]


def kind_of(call: Call) -> str:
    """The operator's name as every stage shares it."""
    return opnames.base(call.operator).removeprefix("aten::").removesuffix("_copy")


class _Graph:
    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = {call.name: call for call in calls}
        self.users: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            for name in call.inputs:
                self.users[name].append(call)

    def user(self, kind: str, *sources: Call) -> Call:
        """The call of that kind which reads all the sources."""
        for call in self.users[sources[0].name]:
            if kind_of(call) == kind and all(s.name in call.inputs for s in sources):
                return call
        raise LookupError(kind)

    def feeders(self, call: Call, past_product: bool = False) -> list[Call]:
        """What exists only to feed a call, back to a matrix product's operands."""
        found = []
        for name in call.inputs:
            if name in self.calls and len(self.users[name]) == 1:
                source = self.calls[name]
                if not past_product:
                    found += self.feeders(source, kind_of(source) in ("addmm", "mm"))
                found.append(source)
        return found

    def parts(self, split: Call) -> dict[str, tuple[Call, ...]]:
        chunks = {call.arguments[-1]: call for call in self.users[split.name]}
        if sorted(chunks) != ["0", "1", "2", "3"]:
            raise LookupError("not a four-way split")
        parts = {"sum": (*self.feeders(split), split)}
        for index, gate, activation in zip("0123", GATES, _ACTIVATIONS, strict=True):
            parts[gate] = chunks[index], self.user(activation, chunks[index])
        i, f, g, o = (parts[gate][-1] for gate in GATES)
        kept, added = self.user("mul", f), self.user("mul", i, g)
        c = self.user("add", kept, added)
        squashed = self.user("tanh", c)
        return parts | {
            "new c": (kept, added, c),
            "new h": (squashed, self.user("mul", o, squashed)),
        }


def lstm_steps(stage: Stage) -> list[TimeStep]:
    """The LSTM steps in a Core ATen or Edge graph; empty if there are none.

    A step is a four-way split whose outputs are combined as an LSTM combines its
    gates. It follows the step whose cell state it reads.
    """
    return steps_among([call for call in stage.calls if not call.scope])


def shared_by(steps: Sequence[TimeStep], calls: Sequence[Call]) -> list[list[Call]]:
    """For each step, the input's share of its sum, computed for all steps at once."""
    graph = _Graph(calls)
    own = {call.name for step in steps for call in step.calls}
    shared = []
    for step in steps:
        read = (
            graph.calls[name]
            for call in step.parts["sum"]
            if kind_of(call) == "slice"
            for name in call.inputs
            if name in graph.calls and name not in own
        )
        shared.append([c for last in read for c in (*graph.feeders(last), last)])
    return shared


def steps_among(calls: Sequence[Call]) -> list[TimeStep]:
    """The steps in the calls of one graph."""
    graph = _Graph(calls)
    by_cell_state: dict[str, TimeStep] = {}
    chains = 0
    for split in (call for call in calls if kind_of(call).startswith("split")):
        try:
            parts = graph.parts(split)
        except LookupError:
            continue
        kept, _, c = parts["new c"]
        before = next(filter(None, map(by_cell_state.get, kept.inputs)), None)
        chain, time = (before.chain, before.time + 1) if before else (chains, 0)
        chains += before is None
        by_cell_state[c.name] = TimeStep(chain, time, parts)
    return list(by_cell_state.values())
