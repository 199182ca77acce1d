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
    #: Its calls, grouped under the keys ``sum``, each gate's name, ``new c`` and
    #: ``new h``.
    parts: dict[str, tuple[Call, ...]]

    @property
    def calls(self) -> list[Call]:
        """The calls of all its parts."""
        return [call for calls in self.parts.values() for call in calls]


def kind_of(call: Call) -> str:
    """A call's operator without what stages change: its overload and ``_copy``."""
    return opnames.base(call.operator).removeprefix("aten::").removesuffix("_copy")


class _Graph:
    """The calls of one graph by name, and the calls that read each."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = {call.name: call for call in calls}
        self.users: dict[str, list[Call]] = defaultdict(list)
        for call in calls:
            for name in call.inputs:
                self.users[name].append(call)

    def user(self, kind: str, *sources: Call) -> Call:
        """The call of that kind which reads all the sources; else `LookupError`."""
        names = {source.name for source in sources}
        for call in self.users[sources[0].name]:
            if kind_of(call) == kind and names.issubset(call.inputs):
                return call
        raise LookupError(kind)

    def private_inputs(self, call: Call) -> list[Call]:
        """The calls that this one reads, and that no other call does."""
        return [
            self.calls[name]
            for name in call.inputs
            if name in self.calls and len(self.users[name]) == 1
        ]

    def feeders(self, call: Call) -> list[Call]:
        """What exists only to feed a call, back to a matrix product's operands."""
        found = []
        for source in self.private_inputs(call):
            if kind_of(source) in ("addmm", "mm"):
                found += self.private_inputs(source)
            else:
                found += self.feeders(source)
            found.append(source)
        return found

    def parts(self, split: Call) -> dict[str, tuple[Call, ...]]:
        """The parts of the LSTM step around a split; `LookupError` if it is in none."""
        # Each reader is a `getitem`, whose last argument is the index that it takes.
        chunks = {call.arguments[-1]: call for call in self.users[split.name]}
        if sorted(chunks) != ["0", "1", "2", "3"]:
            raise LookupError("not a four-way split")
        parts = {"sum": (*self.feeders(split), split)}
        activated = []
        for index, gate in enumerate(GATES):
            chunk = chunks[str(index)]
            activation = self.user(_ACTIVATIONS[index], chunk)
            parts[gate] = chunk, activation
            activated.append(activation)
        # The new c is f * c + i * g, and the new h is o * tanh(c).
        i, f, g, o = activated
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
    """For each step, the calls that feed it but belong to no step.

    PyTorch multiplies the whole input by its weights at once, and each step takes a
    slice of the result.
    """
    graph = _Graph(calls)
    in_a_step = {call.name for step in steps for call in step.calls}

    def behind_slices(step: TimeStep) -> list[Call]:
        found = []
        slices = [call for call in step.parts["sum"] if kind_of(call) == "slice"]
        for call in slices:
            for name in call.inputs:
                if name in graph.calls and name not in in_a_step:
                    sliced = graph.calls[name]
                    found += [*graph.feeders(sliced), sliced]
        return found

    return [behind_slices(step) for step in steps]


def steps_among(calls: Sequence[Call]) -> list[TimeStep]:
    """The LSTM steps in the calls of one graph."""
    graph = _Graph(calls)
    splits = [call for call in calls if kind_of(call).startswith("split")]
    by_cell_state: dict[str, TimeStep] = {}
    chains = 0
    for split in splits:
        try:
            parts = graph.parts(split)
        except LookupError:
            continue
        kept, _, new_c = parts["new c"]
        earlier = [by_cell_state[name] for name in kept.inputs if name in by_cell_state]
        if earlier:
            previous = earlier[0]
            step = TimeStep(previous.chain, previous.time + 1, parts)
        else:
            step = TimeStep(chains, 0, parts)
            chains += 1
        by_cell_state[new_c.name] = step
    return list(by_cell_state.values())
