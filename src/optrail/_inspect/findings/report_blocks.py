"""The layout of an inspection: the verdict, the findings, then each stage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from optrail._base import opnames
from optrail._display.blocks import Block, Heading, Paragraph, Table
from optrail._display.json import document, pick
from optrail._display.values import code_list, counted
from optrail._graph.stage_tables import calls_by_operator, tally
from optrail._graph.stages import Origin, Stage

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
_MOST_ORIGINS = 3


def report_blocks(report: Report, view: Sequence[Block] = ()) -> list[Block]:
    blocks: list[Block] = [verdict(report)]
    for finding in report.findings:
        blocks += finding_blocks(finding)
    blocks += view
    for stage in report.stages:
        blocks += _stage_blocks(stage, report)
    return blocks


def verdict(report: Report) -> Paragraph:
    target = report.target.replace("`", "'")
    if report.blocked_at:
        text = f"{target} {_BLOCKED[report.blocked_at]}."
        if report.culprits:
            text += f" Culprits: {code_list(report.culprits)}."
        return Paragraph(text, f"Blocked at {report.blocked_at}:", "error")
    text = f"{target} needs no kernel."
    if report.operators:
        lists = code_list(report.kernel_lists)
        needed = counted(len(report.operators), "operator")
        text = f"{target} needs {needed}, and none lacks a kernel in {lists}."
    if report.max_abs_error is None:
        text += " It was not run."
    else:
        text += (
            f" It runs and matches eager (largest error {report.max_abs_error:.1g})."
        )
    warnings = sum(finding.severity == "warning" for finding in report.findings)
    if warnings:
        return Paragraph(text, f"OK, with {counted(warnings, 'warning')}:", "warning")
    return Paragraph(text, "OK:", "ok")


def _place(origin: Origin) -> str:
    code = origin.code.replace("`", "'")
    return ", ".join(filter(None, (origin.source, origin.module, code and f"`{code}`")))


def finding_blocks(finding: Finding) -> list[Block]:
    label = f"{finding.severity.capitalize()} ({finding.kind}):"
    blocks: list[Block] = [Paragraph(finding.cause, label, finding.severity)]
    places = dict.fromkeys(filter(None, map(_place, finding.origins)))
    blocks += [Paragraph(place, "At:") for place in places]
    for line in finding.message.splitlines():
        blocks.append(Paragraph(line, "Message:"))
    if finding.fix:
        blocks.append(Paragraph(finding.fix, "Fix:"))
    return blocks


def _some(items: list[str]) -> str:
    distinct = list(dict.fromkeys(filter(None, items)))
    more = len(distinct) - _MOST_ORIGINS
    return ", ".join(distinct[:_MOST_ORIGINS]) + f" and {more} more" * (more > 0)


def _stage_blocks(stage: Stage, report: Report) -> list[Block]:
    final = stage.name == "ExecuTorch"
    rows = []
    for name, calls in calls_by_operator(stage).items():
        origins = [call.origin for call in calls]
        row = {"Operator": f"`{name.removeprefix('aten::')}`", "Calls": len(calls)}
        if final:
            row["Kernel"] = ", ".join(report.kernels.get(name, ())) or "MISSING"
        if stage is not report.stages[0]:
            sources = (opnames.short(origin.operator) for origin in origins)
            row["From"] = _some([f"`{source}`" for source in sources if source])
        if not final:
            row["Module"] = _some([origin.module for origin in origins])
            row["Line"] = _some([origin.source for origin in origins])
        rows.append(row)
    heading = f"{stage.name}: {tally(stage)}"
    if final:
        heading += f", {report.pte_bytes:,} bytes"
    blocks: list[Block] = [Heading(heading)]
    if final and report.methods != ("forward",):
        blocks.append(Paragraph(f"Methods: {code_list(report.methods)}."))
    if rows:
        headers = [header for header in rows[0] if any(row[header] for row in rows)]
        blocks.append(Table(headers, [[row[h] for h in headers] for row in rows]))
    if stage is report.stages[-1]:
        for delegate in stage.delegates:
            inside = "the file does not tell what is inside it"
            if delegate.operators is not None:
                inside = f"it holds {code_list(delegate.operators)}"
            blocks.append(Paragraph(f"Delegate `{delegate.backend}`: {inside}."))
    return blocks


def _stage_json(stage: Stage) -> dict[str, Any]:
    operators = [
        {"name": n, "calls": len(calls), "origins": [*map(asdict, stage.origins(n))]}
        for n, calls in calls_by_operator(stage).items()
    ]
    delegates = [pick(delegate, "backend operators") for delegate in stage.delegates]
    parts = {"operators": operators, "delegates": delegates}
    return {"name": stage.name, "calls": len(stage.calls), **parts}


def report_json(report: Report) -> str:
    error = report.max_abs_error
    return document(
        pick(report, "target blocked_at culprits operators missing")
        | {"max_abs_error": error if math.isfinite(error or 0) else None}
        | {"findings": list(map(asdict, report.findings))}
        | {"stages": list(map(_stage_json, report.stages))}
        | pick(report, "kernels kernel_lists methods pte_bytes")
    )
