"""What stops a model, in words that suit `fit`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from optrail._base import opnames
from optrail._compiler.errors import Unsupported
from optrail._compiler.origins import Origins
from optrail._display.values import counted
from optrail._graph.stages import Origin
from optrail._inspect.findings.report import Report

#: Findings about a model as it is exported, which `fit` sees to itself.
_MENDED = ("python-state", "lost-initial-value", "uninitialised-state")
_FIXES = {
    "eager-quantization": "Give `fit` the float model, and add `--weights int8`.",
}
#: `fit` takes no --kernels.
_ABOUT_KERNEL_LISTS = re.compile(r" ?[A-Z][^.]*`--kernels [^.]*\.")
_MOST_LINES = 3
_BLOCKER = re.compile(r"(\w+::\w+?)(?:_copy)?\b(?:\.\w+)?|dtype (\w+)")


def for_fit(report: Report) -> Report:
    """The report, less the advice that is only for a script that exports by itself."""
    findings = tuple(
        replace(f, fix=_FIXES.get(f.kind) or _ABOUT_KERNEL_LISTS.sub("", f.fix))
        for f in report.findings
        if f.kind not in _MENDED
    )
    return replace(report, findings=findings)


def line_of(origin: Origin) -> str:
    """The user's line with its text, or else the layer. "" if neither is known."""
    return f"{origin.source} (`{origin.code}`)" if origin.source else origin.module


def located(refusal: str, lines: Mapping[str, Sequence[str]]) -> str:
    """The refusal, with the user's lines after each operator and dtype in it."""

    def place(named: re.Match[str]) -> str:
        found = list(dict.fromkeys(lines.get(named[1] or named[2], ())))
        if len(found) > _MOST_LINES:
            found[_MOST_LINES:] = [counted(len(found) - _MOST_LINES, "more line")]
        return f"{named[0]} at {' and '.join(found)}" if found else named[0]

    return _BLOCKER.sub(place, refusal)


def located_calls(
    error: Unsupported, origins: Origins, lines: Mapping[str, Sequence[str]]
) -> str:
    """Plain C's refusal, with the lines of only those calls that it cannot do.

    A reason that is about no single call, such as a dtype, gets its ``lines``.
    """
    reasons = []
    for reason in error.reasons:
        failing: dict[str, list[str]] = {}
        for call in error.calls:
            if call.reason == reason and call.instruction in origins.calls:
                line = line_of(origins.calls[call.instruction])
                operator = opnames.base(call.operator).removesuffix("_copy")
                failing.setdefault(operator, []).append(line)
        reasons.append(located(reason, failing or lines))
    return str(Unsupported(reasons))
