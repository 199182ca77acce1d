"""The layout of an inspection: the verdict, the findings, then each stage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from optrail._base import opnames
from optrail._display.blocks import Block, Heading, MultilineParagraph, Paragraph, Table
from optrail._display.json import document, pick
from optrail._display.values import code_list, counted
from optrail._graph.stage_tables import calls_by_operator, tally
from optrail._graph.stages import Call, Delegate, Origin, Stage

if TYPE_CHECKING:
    from optrail._inspect.findings.finding import Finding
    from optrail._inspect.findings.report import Report

_BLOCKED = {
    "export": "does not export",
    "edge": "exports, but `to_edge` refuses it",
    "executorch": "reaches Edge, but `to_executorch` refuses it",
    "kernels": "needs a kernel that the chosen libraries lack",
    "execute": "has a kernel for every operator, but fails in the runtime",
    "compare": "runs, but does not match eager PyTorch",
}
_MOST_IN_A_CELL = 3


def report_blocks(report: Report, side_by_side: Sequence[Block] = ()) -> list[Block]:
    """Lay out a whole report, with the view of all stages if one is given."""
    blocks: list[Block] = [_verdict(report)]
    for finding in report.findings:
        blocks += finding_blocks(finding)
    blocks += side_by_side
    for stage in report.stages:
        blocks += _stage_blocks(stage, report)
    return blocks


def _verdict(report: Report) -> Paragraph:
    """The report's first paragraph: where the model is blocked, or that it is not."""
    target = _without_backticks(report.target)
    if report.blocked_at:
        text = f"{target} {_BLOCKED[report.blocked_at]}."
        if report.culprits:
            text += f" Caused by: {code_list(report.culprits)}."
        return Paragraph(text, f"Blocked at {report.blocked_at}:", "error")
    if report.operators:
        lists = " or ".join(f"`{name}`" for name in report.kernel_lists)
        needed = counted(len(report.operators), "operator")
        text = f"{target} needs {needed}, and each has a kernel in {lists}."
    else:
        text = f"{target} calls no operator that needs a kernel."
    if report.max_abs_error is None:
        text += " It was not run."
    else:
        error = f"largest error {report.max_abs_error:.1g}"
        text += f" It runs and matches {report._reference} ({error})."
    warnings = [found for found in report.findings if found.severity == "warning"]
    if warnings:
        label = f"OK, with {counted(len(warnings), 'warning')}:"
        return Paragraph(text, label, "warning")
    return Paragraph(text, "OK:", "ok")


def _without_backticks(users_text: str) -> str:
    """Keep a user's text from starting or ending a span of code."""
    return users_text.replace("`", "'")


def _place(origin: Origin) -> str:
    """A call's file and line, its module and its code, as far as they are known."""
    code = f"`{_without_backticks(origin.code)}`" if origin.code else ""
    return ", ".join(part for part in (origin.source, origin.module, code) if part)


def finding_blocks(finding: Finding) -> list[Block]:
    """Lay out one finding: its cause, its places, upstream's message and its fix."""
    label = f"{finding.severity.capitalize()} ({finding.kind}):"
    blocks: list[Block] = [Paragraph(finding.cause, label, finding.severity)]
    places = dict.fromkeys(_place(origin) for origin in finding.origins)
    blocks += [Paragraph(place, "At:") for place in places if place]
    if finding.message:
        blocks.append(MultilineParagraph(finding.message, "Message:"))
    if finding.fix:
        blocks.append(MultilineParagraph(finding.fix, "Fix:"))
    return blocks


def _first_few(items: list[str]) -> str:
    """The first distinct items that are not empty, and how many more there are."""
    distinct = [item for item in dict.fromkeys(items) if item]
    text = ", ".join(distinct[:_MOST_IN_A_CELL])
    if len(distinct) > _MOST_IN_A_CELL:
        text += f" and {len(distinct) - _MOST_IN_A_CELL} more"
    return text


def _is_pte(stage: Stage) -> bool:
    return stage.name == "ExecuTorch"


def _stage_blocks(stage: Stage, report: Report) -> list[Block]:
    """Lay out one stage: a heading and a table of its operators."""
    heading = f"{stage.name}: {tally(stage)}"
    if _is_pte(stage):
        heading += f", {report.pte_bytes:,} bytes"
    blocks: list[Block] = [Heading(heading)]
    if _is_pte(stage) and report.methods != ("forward",):
        blocks.append(Paragraph(f"Methods: {code_list(report.methods)}."))
    rows = [
        _operator_row(operator, calls, stage, report)
        for operator, calls in calls_by_operator(stage).items()
    ]
    if rows:
        blocks.append(_without_empty_columns(rows))
    if stage is report.stages[-1]:
        blocks += [_delegate_paragraph(delegate) for delegate in stage.delegates]
    return blocks


def _operator_row(
    operator: str, calls: Sequence[Call], stage: Stage, report: Report
) -> dict[str, object]:
    """One operator's cells in a stage's table, by their headers."""
    origins = [call.origin for call in calls]
    row = {"Operator": f"`{operator.removeprefix('aten::')}`", "Calls": len(calls)}
    if _is_pte(stage):
        row["Kernel"] = ", ".join(report.kernels.get(operator, ())) or "MISSING"
    if stage is not report.stages[0]:
        came_from = [opnames.short(origin.operator) for origin in origins]
        row["From"] = _first_few([f"`{name}`" for name in came_from if name])
    if not _is_pte(stage):
        row["Module"] = _first_few([origin.module for origin in origins])
        row["Line"] = _first_few([origin.source for origin in origins])
    return row


def _without_empty_columns(rows: list[dict[str, object]]) -> Table:
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    return Table(headers, [[row[header] for header in headers] for row in rows])


def _delegate_paragraph(delegate: Delegate) -> Paragraph:
    if delegate.operators is None:
        inside = "the file does not say which operators are inside it"
    else:
        inside = f"it holds {code_list(delegate.operators)}"
    return Paragraph(f"Delegate `{delegate.backend}`: {inside}.")


def _stage_json(stage: Stage) -> dict[str, Any]:
    """One item of the JSON's `stages`."""
    operators = []
    for name, calls in calls_by_operator(stage).items():
        origins = [asdict(origin) for origin in stage.origins(name)]
        operators.append({"name": name, "calls": len(calls), "origins": origins})
    delegates = [pick(delegate, "backend operators") for delegate in stage.delegates]
    return {
        "name": stage.name,
        "calls": len(stage.calls),
        "operators": operators,
        "delegates": delegates,
    }


def report_json(report: Report) -> str:
    """The report as `optrail inspect --json` prints it."""
    max_abs_error = report.max_abs_error
    if max_abs_error is not None and not math.isfinite(max_abs_error):
        max_abs_error = None  # JSON has no infinity and no NaN.
    return document(
        {
            **pick(report, "target blocked_at culprits operators missing"),
            "max_abs_error": max_abs_error,
            "findings": [asdict(finding) for finding in report.findings],
            "stages": [_stage_json(stage) for stage in report.stages],
            **pick(report, "kernels kernel_lists methods pte_bytes"),
        }
    )
