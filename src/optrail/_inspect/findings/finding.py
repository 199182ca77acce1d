"""A finding, and how one is made from the wording of its kind."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.wording import ADVICE
from optrail._inspect.findings.wording.common import GENERAL, OPERATOR_FIELDS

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
    """Make a finding from the wording of its kind, with ``fields`` filled in.

    A field that is not given is worded in general terms.
    """
    advice = ADVICE[kind]
    operators = tuple(operators)
    words = GENERAL | fields
    if operators:
        words |= dict.fromkeys(OPERATOR_FIELDS, code_list(operators))
    return Finding(
        kind=kind,
        severity=advice.severity,
        stage=advice.stage,
        cause=advice.cause.format(**words),
        fix=advice.fix.format(**words).strip(),
        operators=operators,
        origins=tuple(origin for origin in dict.fromkeys(origins) if origin),
        message=message,
    )


def reworded(fault: Finding, kind: str = "", **fields: object) -> Finding:
    """The same finding with its cause and fix written anew, as ``kind`` if given."""
    kind = kind or fault.kind
    found = finding(kind, fault.operators, fault.origins, fault.message, **fields)
    return replace(found, stage=fault.stage, severity=fault.severity)


def as_error(warning: Finding, **changes: Any) -> Finding:
    """The error that a warning has proved to cause. It supersedes the warning."""
    return replace(warning, severity="error", **changes)


def ordered(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Errors first, without repeats or the warnings that an error supersedes."""
    unique = list(dict.fromkeys(findings))
    errors = [found for found in unique if found.severity == "error"]
    superseded = {(error.kind, error.cause) for error in errors}
    others = [found for found in unique if (found.kind, found.cause) not in superseded]
    others.sort(key=lambda found: _SEVERITIES.index(found.severity))
    return (*errors, *others)
