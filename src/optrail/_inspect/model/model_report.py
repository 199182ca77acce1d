"""A job to a report: examine it and, if it is blocked, try each fix."""

from collections.abc import Hashable
from dataclasses import replace

# First: it parses a large YAML file, which can take four times as long from deep
# inside other imports.
import executorch.exir  # noqa: F401

from optrail._base import progress
from optrail._base.errors import InputError
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.finding import BLOCKING_STAGES, Finding, ordered
from optrail._inspect.findings.report import Report
from optrail._inspect.model.examination import Options, Outcome, examine
from optrail._inspect.model.lowering import Lowering
from optrail._inspect.model.remedies import remedies
from optrail._inspect.model.remedy import Remedy
from optrail._torch import modes
from optrail._torch.job import Job

#: Each trial is one more lowering, so a slow model gets few.
_MOST_TRIALS, _MOST_SLOW_TRIALS, _SLOW_SECONDS = 10, 2, 10


def report_on(
    job: Job,
    target: str,
    libraries: Libraries,
    max_steps: int,
    atol: float | None = None,
    run: bool = True,
) -> tuple[Report, Lowering]:
    """The report, and the model's own lowering, never that of a fix on trial."""
    options = Options(target, libraries, max_steps, atol, run)
    _, lowered, report, _ = outcome = examine(job, options)
    # Without a run the caller wants the file, and a missing kernel is not in its way.
    if report.blocked_at and (run or lowered.program is None):
        with modes.restored():
            errors = _Trials(options, outcome).errors(outcome)
        others = (f for f in report.findings if f.severity != "error")
        report = replace(report, findings=ordered([*errors, *others]))
    return report, lowered


def _key(found: Finding) -> Hashable:
    return found.operators or found.kind


class _Trials:
    def __init__(self, options: Options, first: Outcome) -> None:
        self.options = options
        self.left = _MOST_TRIALS if first.seconds < _SLOW_SECONDS else _MOST_SLOW_TRIALS
        #: The last word on each fault for which nothing worked.
        self.hopeless: dict[Hashable, Finding] = {}

    def errors(self, outcome: Outcome) -> list[Finding]:
        """Each error with a fix that worked, if one did; then those that it hid."""
        order = list(map(_key, outcome.errors))
        # A change to the model must come before any change to its graph.
        for fault in sorted(outcome.errors, key=lambda f: f.kind != "training-mode"):
            is_open = _key(fault) not in self.hopeless
            if is_open and (cured := self._cure(fault, outcome)):
                return sorted(cured, key=lambda f: [*order, _key(f)].index(_key(f)))
        return [self.hopeless.get(_key(f), f) for f in outcome.errors]

    def _cure(self, fault: Finding, outcome: Outcome) -> list[Finding]:
        for remedy in remedies(fault, outcome, self.options):
            if remedy.job is None:
                self.hopeless[_key(fault)] = remedy.finding
                break
            if self.left == 0:
                break
            self.left -= 1
            progress.step(f"trying a fix for {fault.kind}")
            try:
                trial = examine(remedy.job, self.options)
            except InputError:
                continue
            if _failed(remedy, fault, outcome, trial.errors):
                continue
            rest = self.errors(trial)
            if _failed(remedy, fault, outcome, rest):
                continue
            # One change can cure several errors.
            remaining = {_key(f) for f in trial.errors}
            cured = [f for f in outcome.errors if _key(f) not in remaining]
            covered = [remedy.finding, *(f for f in cured if f != fault)]
            names = dict.fromkeys(name for f in covered for name in f.operators)
            # The mark goes after the way that was tried, ahead of any other.
            tried, *others = remedy.finding.fix.partition(" Or ")
            fix = "".join([tried, _result(trial) * remedy.literal, *others])
            return [replace(remedy.finding, fix=fix, operators=tuple(names)), *rest]
        return []


def _failed(
    remedy: Remedy, fault: Finding, before: Outcome, errors: list[Finding]
) -> bool:
    """Whether the fault is still there, or has only changed into another."""
    known = set(map(_key, before.errors))
    stage = BLOCKING_STAGES.index
    for error in errors:
        if error.kind == fault.kind and _key(error) == _key(fault):
            return True
        if _key(error) not in known and (
            stage(error.stage) < stage(fault.stage)
            or error.kind in remedy.ruled_out_by
            or (fault.operators and set(error.origins) & set(fault.origins))
        ):
            return True
    return False


def _result(trial: Outcome) -> str:
    if trial.errors:
        return " (Tried: this error goes, and the others here remain.)"
    if trial.report.max_abs_error is None:
        return " (Tried: the model then lowers.)"
    return " (Tried: the model then runs and matches eager.)"
