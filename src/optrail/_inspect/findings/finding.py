"""A finding, and how one is made from the wording of its kind."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.wording import ADVICE
from optrail._inspect.findings.wording.common import GENERAL

#: Where a model can be blocked, in order.
BLOCKING_STAGES = ("export", "edge", "executorch", "kernels", "execute", "compare")
_SEVERITIES = ("error", "warning", "note")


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


def finding(
    kind: str,
    operators: Iterable[str] = (),
    origins: Iterable[Origin | None] = (),
    message: str = "",
    **fields: object,
) -> Finding:
    """A field that is not given is worded in general terms."""
    advice, operators = ADVICE[kind], tuple(operators)
    if operators:
        fields["operators"] = fields["operator"] = code_list(operators)
    words = GENERAL | fields
    return Finding(
        kind,
        advice.severity,
        advice.stage,
        advice.cause.format(**words),
        advice.fix.format(**words).strip(),
        operators,
        tuple(origin for origin in dict.fromkeys(origins) if origin),
        message,
    )


def reworded(fault: Finding, kind: str = "", **fields: object) -> Finding:
    """The same place and message, with the words of a kind filled in anew."""
    kind = kind or fault.kind
    found = finding(kind, fault.operators, fault.origins, fault.message, **fields)
    return replace(found, stage=fault.stage, severity=fault.severity)


def as_error(warning: Finding, **changes: Any) -> Finding:
    """The error that a warning has proved to cause. It supersedes the warning."""
    return replace(warning, severity="error", **changes)


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Errors first, without repeats or the warnings that an error supersedes."""
    unique = dict.fromkeys(findings)
    errors = {(f.kind, f.cause) for f in unique if f.severity == "error"}
    kept = (
        f for f in unique if f.severity == "error" or (f.kind, f.cause) not in errors
    )
    return tuple(sorted(kept, key=lambda found: _SEVERITIES.index(found.severity)))
