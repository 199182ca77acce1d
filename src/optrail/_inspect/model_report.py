"""A job to a report: lower it, check its kernels, run it and compare with eager."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import torch

from optrail import _capture, _names
from optrail._inspect import compare, eager, hazards, messages, runtime
from optrail._inspect.advice import finding
from optrail._inspect.coverage import Libraries
from optrail._inspect.job import Job
from optrail._inspect.lowering import Lowering
from optrail._inspect.pte_report import stage_of
from optrail._program import Pte
from optrail._pte import read_pte
from optrail._records import Finding, Origin, Report, Stage

_SEVERITIES = ("error", "warning", "note")
#: Warnings that are the cause when the outputs then differ.
_EXPLAIN_A_MISMATCH = ("training-mode", "lost-initial-value")


def report_on(
    job: Job,
    target: str,
    libraries: Libraries,
    progress: Callable[[str], None],
    *,
    max_steps: int,
    atol: float | None = None,
    run: bool = True,
) -> tuple[Report, bytes | None]:
    """The report, and the .pte if the model got that far."""
    with torch.random.fork_rng(devices=[]):
        progress("running in eager PyTorch")
        expected = {
            name: eager.expected_outputs(entry, max_steps)
            for name, entry in job.entries.items()
            if entry.args is not None
        }
        lowering = Lowering(job, libraries, progress)
        program = lowering.run(max_steps)
    stages, findings = lowering.stages, lowering.findings
    if program is None:
        return Report(target, tuple(stages), _ordered(findings), libraries.names), None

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
        progress("running the .pte")
        tolerance = compare.tolerance_for(stages[0], atol)
        errors = [
            _check_method(
                lowering, name, program.buffer, pte, expected.get(name), tolerance
            )
            for name in job.entries
        ]
        error = max((e for e in errors if e is not None), default=None)
    methods = tuple(method.name for method in pte.methods)
    return Report(
        target,
        tuple(stages),
        _ordered(findings),
        libraries.names,
        kernels,
        methods,
        pte.size,
        error,
    ), program.buffer


def _ordered(findings: list[Finding]) -> tuple[Finding, ...]:
    unique = dict.fromkeys(findings)
    return tuple(sorted(unique, key=lambda found: _SEVERITIES.index(found.severity)))


def _final_stage(pte: Pte, program: Any) -> Stage:
    """The file's calls, which are the truth, with origins from the graph behind it."""
    graph = _capture.stage(program)
    origins: dict[str, list[Origin]] = {}
    for call in graph.calls:
        name = "executorch_prim::et_view" if call.operator == "view" else call.operator
        origins.setdefault(_names.key(name), []).append(call.origin)
    calls = []
    for call in stage_of(pte).calls:
        waiting = origins.get(_names.key(call.operator))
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
    lowering: Lowering,
    name: str,
    buffer: bytes,
    pte: Pte,
    expected: list[list[Any]] | None,
    tolerance: tuple[float, float],
) -> float | None:
    """Add what running one method shows to the findings; return its largest error."""
    findings = lowering.findings
    reason = _why_not_runnable(pte, name)
    if reason or expected is None:
        findings.append(finding("not-run", reason=reason or "it has no example inputs"))
        return None
    leaves = lowering.job.entries[name].leaves
    run = runtime.run(buffer, name, [eager.copied(leaves) for _ in expected])
    print(run.log, end="", file=sys.stderr)
    if run.failure:
        origins = lowering.stages[-1].origins
        findings.append(
            messages.runtime_failure(run.failure, run.log, pte.operators, origins)
        )
        return None
    results = [
        compare.compare(actual, wanted, tolerance)
        for actual, wanted in zip(run.outputs, expected, strict=True)
    ]
    if detail := next(
        (result.difference for result in results if result.difference), ""
    ):
        causes = [found for found in findings if found.kind in _EXPLAIN_A_MISMATCH]
        for cause in causes:
            lowering.blame(cause)
        random = list(hazards.random_numbers(lowering.exported[name]))
        findings += random
        if not causes and not random:
            kind = "mismatch" if results[0].difference else "python-state"
            findings.append(finding(kind, method=name, detail=detail))
    return max(result.max_abs_error for result in results)
