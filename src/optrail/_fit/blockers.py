"""What stops a model, in words that suit `fit`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from optrail._inspect.findings.report import Report

#: Findings about a model as it is exported, which `fit` sees to itself.
_MENDED = ("python-state", "lost-initial-value", "uninitialised-state")
_FIXES = {
    "eager-quantization": "Give `fit` the float model, and add `--weights int8`.",
}
#: `fit` takes no --kernels.
_ABOUT_KERNEL_LISTS = re.compile(r" ?[A-Z][^.]*`--kernels [^.]*\.")
_BLOCKER = re.compile(r"(\w+::\w+?)(?:_copy)?\b(?:\.\w+)?|dtype (\w+)")


def for_fit(report: Report) -> Report:
    """The report, less the advice that is only for a script that exports by itself."""
    findings = tuple(
        replace(f, fix=_FIXES.get(f.kind) or _ABOUT_KERNEL_LISTS.sub("", f.fix))
        for f in report.findings
        if f.kind not in _MENDED
    )
    return replace(report, findings=findings)


def located(refusal: str, lines: Mapping[str, Sequence[str]]) -> str:
    """The refusal, with the user's lines after each operator and dtype in it."""

    def place(named: re.Match[str]) -> str:
        found = dict.fromkeys(lines.get(named[1] or named[2], ()))
        return f"{named[0]} at {' and '.join(found)}" if found else named[0]

    return _BLOCKER.sub(place, refusal)
