"""One look at a job: run it in eager, lower it, check its kernels and run the .pte."""

from dataclasses import replace
from typing import NamedTuple

import torch

from optrail._base import compare, progress
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, ordered
from optrail._inspect.findings.report import Report
from optrail._inspect.model import baseline, causes, python_state, running
from optrail._inspect.model.lowering import Lowering
from optrail._pte.reader import read_pte
from optrail._torch import capture, runtime
from optrail._torch.job import Job


class Options(NamedTuple):
    target: str
    libraries: Libraries
    max_steps: int
    atol: float | None
    run: bool


class Outcome(NamedTuple):
    job: Job
    lowered: Lowering
    report: Report
    #: Roughly how long its lowering takes.
    seconds: float

    @property
    def errors(self) -> list[Finding]:
        return self.report._errors


def examine(job: Job, options: Options) -> Outcome:
    with torch.random.fork_rng(devices=[]):
        progress.step("running in eager PyTorch")
        baselines = {
            name: baseline.observe(entry, options.max_steps)
            for name, entry in job.entries.items()
            if entry.args is not None
        }
        lowered = Lowering(job, options.libraries, options.max_steps)
        report = Report(options.target, (), (), options.libraries.names)
        if lowered.program is not None:
            report = _of_the_file(lowered, baselines, options)
        findings = [*lowered.findings, *report.findings]
        findings = causes.behind(findings, lowered, baselines)
        if not any(f.kind in ("python-state", "growing-cache") for f in findings):
            findings += (
                replace(python_state.explain(job.entries[n], b), severity="warning")
                for n, b in baselines.items()
                if b.evolving
            )
    stages = (*lowered.stages, *report.stages)
    report = replace(report, stages=stages, findings=ordered(findings))
    seconds = sum(each.tally.seconds for each in baselines.values())
    return Outcome(job, lowered, report, seconds)


def _of_the_file(
    lowered: Lowering, baselines: dict[str, baseline.Baseline], options: Options
) -> Report:
    pte = read_pte(lowered.program.buffer)
    in_python = runtime.python_runtime().operator_registry.operator_names
    libraries = replace(options.libraries, in_python=in_python)
    graph = capture.stage(lowered.program)
    report = pte_report.report_on(pte, options.target, libraries, graph)
    findings, errors = list(report.findings), []
    if options.run and not report.missing:
        progress.step("running the .pte")
        dtypes = capture.dtypes_in(*lowered.exported.values())
        tolerance = compare.tolerance_for(dtypes, options.atol)
        checks = running.Checks(lowered, pte, report.stages[0], tolerance)
        findings += checks.findings(baselines)
        errors = checks.errors
    if not lowered.job.shares_buffers:
        findings += running.shared_state(lowered).values()
    largest = max(errors, default=None)
    return replace(report, findings=tuple(findings), max_abs_error=largest)
