"""What an inspection found, as a frozen record without torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from optrail._base.errors import InputError
from optrail._display.blocks import Block, View
from optrail._graph.stages import Stage
from optrail._inspect.findings.finding import BLOCKING_STAGES, Finding
from optrail._inspect.findings.report_blocks import report_blocks, report_json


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
    # Makes the view of all stages, which only `to_html` needs.
    _side_by_side: Callable[[], Sequence[Block]] | None = field(
        default=None, repr=False, compare=False
    )
    # What the outputs were compared with.
    _reference: str = field(default="eager PyTorch", repr=False)

    @property
    def blocked_at(self) -> str | None:
        """The first stage with an error, or None."""
        stages = [error.stage for error in self._errors]
        return min(stages, key=BLOCKING_STAGES.index, default=None)

    @property
    def culprits(self) -> list[str]:
        """Every operator that an error names."""
        operators = [name for error in self._errors for name in error.operators]
        return list(dict.fromkeys(operators))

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
        return report_blocks(self)

    def to_html(self) -> str:
        """As one HTML page that loads nothing else, with the stages side by side."""
        from optrail._display import html

        side_by_side = self._side_by_side() if self._side_by_side else ()
        return html.page(report_blocks(self, side_by_side))

    def to_json(self) -> str:
        """The report as ``optrail inspect --json`` prints it."""
        return report_json(self)


class Blocked(InputError):
    """A model gave no .pte; the report says why."""

    def __init__(self, report: Report) -> None:
        self.report = report
        first = report.findings[0]
        super().__init__(
            f"{report.target} is blocked at {report.blocked_at}: "
            f"{first.cause} {first.fix}"
        )
