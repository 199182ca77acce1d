"""What optrail knows about a graph, as frozen records without torch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from optrail._base import opnames
from optrail._display.blocks import Block, View
from optrail._graph.stage_tables import operator_table


@dataclass(frozen=True)
class Origin:
    """Where a call came from."""

    #: The ATen operator that it was decomposed from, or its own name.
    operator: str = ""
    #: The submodule that made it, such as ``lstm (LSTM)``.
    module: str = ""
    #: The innermost line outside PyTorch, as ``file.py:12``.
    source: str = ""
    #: The text of that line.
    code: str = ""


#: A node among all of a process's graphs: its graph's ``id`` and its name.
NodeId = tuple[int, str]


class Lineage(NamedTuple):
    """What links a call to those of other stages, within one process."""

    method: str = "forward"
    node: NodeId = (0, "")
    #: The nodes that it was traced from, the latest first.
    ancestors: tuple[NodeId, ...] = ()
    #: The graphs that it calls: branches, a loop's body, or what a delegate took.
    bodies: tuple[int, ...] = ()


@dataclass(frozen=True)
class Call:
    """One node of a graph that calls something."""

    #: The node's name in the graph.
    name: str
    #: Such as ``aten::add.Tensor``. A Python helper, such as ``getitem``, has no
    #: namespace.
    operator: str
    #: The names of the nodes that it reads.
    inputs: tuple[str, ...] = ()
    #: Its arguments as a dump shows them.
    arguments: tuple[str, ...] = ()
    #: Its type and shape, such as ``f32[1, 3]``.
    result: str = ""
    #: Where it came from.
    origin: Origin = Origin()
    #: The method, branch or loop body that holds it; empty at the top of ``forward``.
    scope: str = ""
    _lineage: Lineage = field(default=Lineage(), repr=False, compare=False)


@dataclass(frozen=True)
class Delegate:
    """A part of a model that a backend runs in place of kernels."""

    backend: str
    #: The calls inside it, or None where the file does not tell.
    calls: tuple[Call, ...] | None = None

    @property
    def operators(self) -> list[str] | None:
        return None if self.calls is None else Stage("", self.calls).operators


@dataclass(frozen=True)
class Stage(View):
    """A snapshot of a program. It displays as a table of its operators."""

    #: ``ATen``, ``Core ATen``, ``Edge`` or ``ExecuTorch``.
    name: str
    #: Every call, those in branches and loop bodies included.
    calls: tuple[Call, ...] = field(repr=False)
    delegates: tuple[Delegate, ...] = field(default=(), repr=False)

    @property
    def counts(self) -> Counter[str]:
        """How many calls each operator has."""
        return Counter(call.operator for call in self.calls)

    @property
    def operators(self) -> list[str]:
        """The distinct operators, sorted, without helpers such as ``getitem``."""
        return sorted(filter(opnames.is_operator, self.counts))

    def origins(self, operator: str) -> list[Origin]:
        """The distinct origins of one operator's calls, in graph order."""
        wanted = opnames.key(operator)
        calls = [call for call in self.calls if opnames.key(call.operator) == wanted]
        distinct = dict.fromkeys(call.origin for call in calls)
        unknown = Origin()
        return [origin for origin in distinct if origin != unknown]

    def _blocks(self) -> list[Block]:
        return [operator_table(self)]
