"""A job to a report: lower it, check its kernels, run it and compare with eager."""

import dataclasses
import sys
from typing import Any

import torch

from optrail._base import opnames, progress
from optrail._graph.records import Origin, Stage
from optrail._model import eager, hazards, messages
from optrail._model.job import Entry, Job
from optrail._model.lowering import Lowered, lower
from optrail._pte.reader import read_pte
from optrail._pte.records import Pte
from optrail._report.advice import as_error, finding, ordered
from optrail._report.coverage import Libraries
from optrail._report.pte_report import stage_of
from optrail._report.records import Finding, Report
from optrail._torch import capture, compare, runtime

#: Warnings that are the cause when the outputs then differ.
_EXPLAIN_A_MISMATCH = ("training-mode", "lost-initial-value")


def report_on(
    job: Job,
    target: str,
    libraries: Libraries,
    *,
    max_steps: int,
    atol: float | None = None,
    run: bool = True,
) -> tuple[Report, bytes | None]:
    """The report, and the .pte if the model got that far."""
    with torch.random.fork_rng(devices=[]):
        progress.step("running in eager PyTorch")
        expected = {
            name: eager.expected_outputs(entry, max_steps)
            for name, entry in job.entries.items()
            if entry.args is not None
        }
        lowered = lower(job, libraries, max_steps)
    program = lowered.program
    stages, findings = list(lowered.stages), list(lowered.findings)
    if program is None:
        return Report(target, tuple(stages), ordered(findings), libraries.names), None

    pte = read_pte(program.buffer)
    stages.append(_final_stage(pte, program))
    kernels = {name: libraries.providers(name) for name in pte.operators}
    in_python = runtime.python_runtime().operator_registry.operator_names
    for name in pte.operators:
        if not kernels[name]:
            findings.append(
                libraries.missing(name, stages[-1].origins(name), in_python)
            )
    error = None
    if run and all(kernels.values()):
        progress.step("running the .pte")
        tolerance = compare.tolerance_for(stages[0], atol)
        errors = []
        for name, entry in job.entries.items():
            found, method_error = _check_method(
                lowered, stages[-1], name, entry, pte, expected.get(name), tolerance
            )
            findings += found
            errors.append(method_error)
        error = max((e for e in errors if e is not None), default=None)
    methods = tuple(method.name for method in pte.methods)
    return Report(
        target,
        tuple(stages),
        ordered(findings),
        libraries.names,
        kernels,
        methods,
        pte.size,
        error,
    ), program.buffer


def _final_stage(pte: Pte, program: Any) -> Stage:
    """The file's calls, which are the truth, with origins from the graph behind it."""
    graph = capture.stage(program)
    origins: dict[str, list[Origin]] = {}
    for call in graph.calls:
        name = "executorch_prim::et_view" if call.operator == "view" else call.operator
        origins.setdefault(opnames.key(name), []).append(call.origin)
    calls = []
    for call in stage_of(pte).calls:
        waiting = origins.get(opnames.key(call.operator))
        calls.append(
            dataclasses.replace(call, origin=waiting.pop(0)) if waiting else call
        )
    return Stage(graph.name, tuple(calls), graph.delegates)


def _why_not_runnable(pte: Pte, method: str) -> str:
    python = runtime.python_runtime()
    plan = next(m for m in pte.methods if m.name == method)
    absent = sorted(set(plan.operators) - python.operator_registry.operator_names)
    absent += [b for b in plan.delegates if not python.backend_registry.is_available(b)]
    if absent:
        return f"the Python runtime lacks {', '.join(dict.fromkeys(absent))}"
    if any(value.external for value in plan._values):
        return "its weights are in a separate .ptd file"
    return ""


def _check_method(
    lowered: Lowered,
    final: Stage,
    name: str,
    entry: Entry,
    pte: Pte,
    expected: list[list[Any]] | None,
    tolerance: tuple[float, float],
) -> tuple[list[Finding], float | None]:
    """What running one method shows, and its largest error."""
    reason = _why_not_runnable(pte, name)
    if reason or expected is None:
        return [finding("not-run", reason=reason or "it has no example inputs")], None
    calls = [eager.copied(entry.leaves) for _ in expected]
    run = runtime.run(lowered.program.buffer, name, calls)
    print(run.log, end="", file=sys.stderr)
    if run.failure:
        failed = messages.runtime_failure(
            run.failure, run.log, pte.operators, final.origins
        )
        return [failed], None
    results = [
        compare.compare(actual, wanted, tolerance)
        for actual, wanted in zip(run.outputs, expected, strict=True)
    ]
    findings: list[Finding] = []
    if detail := next((r.difference for r in results if r.difference), ""):
        findings += (
            as_error(f) for f in lowered.findings if f.kind in _EXPLAIN_A_MISMATCH
        )
        findings += hazards.random_numbers(lowered.exported[name])
        if not findings:
            kind = "mismatch" if results[0].difference else "python-state"
            findings.append(finding(kind, method=name, detail=detail))
    return findings, max(result.max_abs_error for result in results)
