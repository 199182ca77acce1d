"""One look at a job: run it in eager, lower it, check its kernels and run the .pte."""

import time
from dataclasses import replace
from typing import NamedTuple

import torch

from optrail._base import compare, progress
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import Finding, ordered
from optrail._inspect.findings.report import Report
from optrail._inspect.model import baseline, causes, python_state, shared_buffers
from optrail._inspect.model.baseline import Baseline
from optrail._inspect.model.lowering import Lowering
from optrail._inspect.model.plain_c import LoweringToC, NotTraced, refusal
from optrail._inspect.model.running import RuntimeChecks
from optrail._pte.reader import read_pte
from optrail._torch import capture, runtime
from optrail._torch.job import Job


class InspectOptions(NamedTuple):
    #: What the report calls the model.
    target: str
    libraries: Libraries
    #: The most steps that the model may unroll to.
    max_steps: int
    #: The user's absolute tolerance, if any.
    atol: float | None
    #: Whether to run the .pte and compare it with eager.
    run: bool


class Examination(NamedTuple):
    """What `examine` found for one job."""

    job: Job
    lowered: Lowering | LoweringToC
    report: Report
    #: Roughly how long its lowering takes.
    seconds: float

    @property
    def errors(self) -> list[Finding]:
        return self.report._errors


def examine(job: Job, options: InspectOptions) -> Examination:
    """Take a job through every stage that it passes, and report what was found."""
    if options.libraries.is_plain_c and "forward" in job.entries:
        return _examine_as_fit_compiles(job, options)
    return _examine_as_exported(job, options)


def _examine_as_fit_compiles(job: Job, options: InspectOptions) -> Examination:
    lowered = LoweringToC(job, options.libraries, options.max_steps)
    start = time.process_time()
    try:
        with torch.random.fork_rng(devices=[]):
            report = lowered.report(options.target, options.atol)
    except NotTraced as failure:
        found = _examine_as_exported(job, options)
        if found.errors:
            return found
        error = refusal(f"`fit` cannot export the model: {failure}", "export")
        return found._replace(report=replace(found.report, findings=(error,)))
    return Examination(job, lowered, report, time.process_time() - start)


def _examine_as_exported(job: Job, options: InspectOptions) -> Examination:
    with torch.random.fork_rng(devices=[]):
        progress.step("running in eager PyTorch")
        baselines = {
            method: _observed(job, method, options.max_steps)
            for method, entry in job.entries.items()
            if entry.args is not None
        }
        lowered = Lowering(job, options.libraries, options.max_steps)
        if lowered.program is None:
            report = Report(
                options.target,
                stages=(),
                findings=(),
                kernel_lists=options.libraries.names,
            )
        else:
            report = _report_on_pte(lowered, baselines, options)
        findings = [*lowered.findings, *report.findings]
        findings = causes.with_true_causes(findings, lowered, baselines)
        if not any(found.kind in python_state.KINDS for found in findings):
            findings += _python_state_warnings(job, baselines)
    stages = (*lowered.stages, *report.stages)
    report = replace(report, stages=stages, findings=ordered(findings))
    seconds = sum(observed.tally.seconds for observed in baselines.values())
    return Examination(job, lowered, report, seconds)


def _observed(job: Job, method: str, max_steps: int) -> Baseline:
    """An imported model has its own steps, but must give ONNX Runtime's outputs."""
    entry = job.entries[method]
    if not job.onnx:
        return baseline.observe(entry, max_steps)
    own = baseline.observe(replace(entry, reference=None), max_steps)
    return own._replace(outputs=baseline.observe(entry, max_steps).outputs)


def _python_state_warnings(job: Job, baselines: dict[str, Baseline]) -> list[Finding]:
    """Warn of Python state that changes on every call, but has caused no error yet."""
    return [
        replace(python_state.explain(job.entries[method], observed), severity="warning")
        for method, observed in baselines.items()
        if observed.evolving
    ]


def _report_on_pte(
    lowered: Lowering, baselines: dict[str, Baseline], options: InspectOptions
) -> Report:
    """Check the kernels of the lowered file and, if none is missing, run it."""
    pte = read_pte(lowered.program.buffer)
    in_python = runtime.python_runtime().operator_registry.operator_names
    libraries = replace(options.libraries, in_python=in_python)
    graph = capture.stage(lowered.program)
    report = pte_report.report_on(pte, options.target, libraries, graph)
    findings = list(report.findings)
    sharing_warnings = shared_buffers.warnings(lowered)
    max_abs_error = None
    if options.run and not report.missing:
        progress.step("running the .pte")
        dtypes = capture.dtypes_in(*lowered.exported.values())
        of_the_file = lowered.job.onnx.other_floats if lowered.job.onnx else ()
        tolerance = compare.tolerance_for([*dtypes, *of_the_file], options.atol)
        (pte_stage,) = report.stages
        checks = RuntimeChecks(lowered, pte, pte_stage, tolerance)
        findings += checks.run_all(baselines, sharing_warnings)
        max_abs_error = max(checks.max_abs_errors, default=None)
    if not lowered.job.shares_buffers:
        findings += sharing_warnings.values()
    return replace(report, findings=tuple(findings), max_abs_error=max_abs_error)
