"""What optrail knows about a graph and a model, as frozen records without torch."""

from collections import Counter
from dataclasses import dataclass, field

from optrail import _names
from optrail._view import Block, View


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


@dataclass(frozen=True)
class Call:
    """One node of a graph that calls something."""

    #: The node's name in the graph.
    name: str
    #: Such as ``aten::add.Tensor``. Plumbing has no namespace: ``getitem``.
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


@dataclass(frozen=True)
class Delegate:
    """A part of a model that a backend runs in place of kernels."""

    backend: str
    #: The calls inside it, or None where the file does not tell.
    calls: tuple[Call, ...] | None = None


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
        """The distinct operators, sorted, without plumbing."""
        return sorted(filter(_names.is_operator, self.counts))

    def origins(self, operator: str) -> list[Origin]:
        """The distinct origins of one operator's calls, in graph order."""
        wanted = _names.key(operator)
        found = (c.origin for c in self.calls if _names.key(c.operator) == wanted)
        return [origin for origin in dict.fromkeys(found) if origin != Origin()]

    def _blocks(self) -> list[Block]:
        from optrail._render.stages import operator_table

        return [operator_table(self)]


@dataclass(frozen=True)
class Finding:
    """Something that blocks a model, or that passes and should not."""

    #: A stable label, such as ``not-core`` or ``training-mode``.
    kind: str
    #: ``error`` blocks the model, ``warning`` may make it wrong, ``note`` informs.
    severity: str
    #: The stage at which it arises.
    stage: str
    #: What happened and why.
    cause: str
    #: What to do.
    fix: str
    #: The operators concerned.
    operators: tuple[str, ...] = ()
    #: The lines of the model concerned.
    origins: tuple[Origin, ...] = ()
    #: PyTorch's or ExecuTorch's own words, where there were any.
    message: str = ""


#: Where a model can be blocked, in order.
GATES = ("export", "edge", "executorch", "kernels", "execute", "compare")


@dataclass(frozen=True)
class Report(View):
    """What :func:`inspect` found. It displays as a verdict and tables."""

    #: What was inspected.
    target: str
    #: The stages that the model reached.
    stages: tuple[Stage, ...]
    #: Errors first, then warnings and notes.
    findings: tuple[Finding, ...]
    #: The names of the kernel lists that it was checked against.
    kernel_lists: tuple[str, ...]
    #: For each operator of the ``.pte``, those lists that have it.
    kernels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The methods of the ``.pte``.
    methods: tuple[str, ...] = ()
    #: The size of the ``.pte``, if there is one.
    pte_bytes: int | None = None
    #: The largest difference from eager PyTorch, if the model was run.
    max_abs_error: float | None = None

    @property
    def blocked_at(self) -> str | None:
        """The first stage with an error, or None."""
        return min((f.stage for f in self._errors), key=GATES.index, default=None)

    @property
    def culprits(self) -> list[str]:
        """Every operator that an error names."""
        return list(dict.fromkeys(op for f in self._errors for op in f.operators))

    @property
    def operators(self) -> list[str]:
        """The operators of the ``.pte``, sorted."""
        return sorted(self.kernels)

    @property
    def missing(self) -> list[str]:
        """The operators of the ``.pte`` that have no kernel."""
        return [name for name in self.operators if not self.kernels[name]]

    @property
    def _errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def _blocks(self) -> list[Block]:
        from optrail._render.report import report_blocks

        return report_blocks(self)

    def to_json(self) -> str:
        """The report as ``optrail inspect --json`` prints it."""
        from optrail._render.json import report_json

        return report_json(self)
