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
from optrail._inspect.model.examination import Examination, InspectOptions, examine
from optrail._inspect.model.lowering import Lowering
from optrail._inspect.model.plain_c import LoweringToC
from optrail._inspect.model.remedies import remedies
from optrail._inspect.model.remedy import Remedy
from optrail._torch import modes
from optrail._torch.job import Job

#: Each trial of a fix is one more lowering, so a slow model gets few.
_MOST_TRIALS = 10
_MOST_TRIALS_IF_SLOW = 2
_SLOW_SECONDS = 10


def report_on(
    job: Job,
    target: str,
    libraries: Libraries,
    max_steps: int,
    atol: float | None = None,
    run: bool = True,
) -> tuple[Report, Lowering | LoweringToC]:
    """Inspect a job. The lowering returned is the model's own, never that of a fix."""
    options = InspectOptions(target, libraries, max_steps, atol, run)
    examination = examine(job, options)
    report, lowered = examination.report, examination.lowered
    # Without a run the caller wants the file, and a missing kernel is not in its way.
    caller_has_its_file = not run and lowered.program is not None
    if report.blocked_at and not caller_has_its_file:
        search = _FixSearch(options, is_slow=examination.seconds >= _SLOW_SECONDS)
        with modes.restored():
            errors = search.errors_with_fixes(examination)
        others = [found for found in report.findings if found.severity != "error"]
        report = replace(report, findings=ordered([*errors, *others]))
    return report, lowered


def _identity(error: Finding) -> Hashable:
    """What tells that an error of one examination is the same fault in another."""
    return error.operators or error.kind


class _FixSearch:
    """Applies fixes to a blocked job and examines it again, within a limit."""

    def __init__(self, options: InspectOptions, is_slow: bool) -> None:
        self.options = options
        self.trials_left = _MOST_TRIALS_IF_SLOW if is_slow else _MOST_TRIALS
        #: What to report for each fault that no fix cured, by the fault's identity.
        self.uncured: dict[Hashable, Finding] = {}

    def errors_with_fixes(self, examination: Examination) -> list[Finding]:
        """Each error with a fix that worked, if one did; then the errors it hid."""
        errors = examination.errors
        # A change to the model must come before any change to its graph.
        in_training_mode = [error for error in errors if error.kind == "training-mode"]
        others = [error for error in errors if error.kind != "training-mode"]
        for fault in in_training_mode + others:
            if _identity(fault) in self.uncured:
                continue
            if with_fixes := self._cure(fault, examination):
                return _in_order_of(errors, with_fixes)
        return [self.uncured.get(_identity(error), error) for error in errors]

    def _cure(self, fault: Finding, before: Examination) -> list[Finding]:
        """Try the fault's remedies in turn.

        Return the fault with the fix that worked, followed by the errors that remain
        after that fix. Return nothing if no fix worked.
        """
        for remedy in remedies(fault, before, self.options):
            if remedy.job is None:
                self.uncured[_identity(fault)] = remedy.finding
                break
            if self.trials_left == 0:
                break
            self.trials_left -= 1
            progress.step(f"trying a fix for {fault.kind}")
            try:
                after = examine(remedy.job, self.options)
            except InputError:
                continue
            if _has_failed(remedy, fault, before, after.errors):
                continue
            # Curing the remaining errors may uncover more, which count against it too.
            remaining = self.errors_with_fixes(after)
            if _has_failed(remedy, fault, before, remaining):
                continue
            return [_with_working_fix(remedy, fault, before, after), *remaining]
        return []


def _in_order_of(original: list[Finding], errors: list[Finding]) -> list[Finding]:
    """Sort errors as they were first reported, with the newly uncovered ones last."""
    order = [_identity(error) for error in original]

    def position(error: Finding) -> int:
        identity = _identity(error)
        return order.index(identity) if identity in order else len(order)

    return sorted(errors, key=position)


def _has_failed(
    remedy: Remedy, fault: Finding, before: Examination, errors_after: list[Finding]
) -> bool:
    """Whether the fault is still there, or has only changed into another."""
    known = {_identity(error) for error in before.errors}
    fault_stage = BLOCKING_STAGES.index(fault.stage)
    for error in errors_after:
        if error.kind == fault.kind and _identity(error) == _identity(fault):
            return True
        if _identity(error) in known:
            continue
        blocks_earlier = BLOCKING_STAGES.index(error.stage) < fault_stage
        is_at_same_call = fault.operators and set(error.origins) & set(fault.origins)
        if blocks_earlier or is_at_same_call or error.kind in remedy.ruled_out_by:
            return True
    return False


def _with_working_fix(
    remedy: Remedy, fault: Finding, before: Examination, after: Examination
) -> Finding:
    """The remedy's finding, marked as tried and naming every operator that it cured."""
    remaining = {_identity(error) for error in after.errors}
    operators = list(remedy.finding.operators)
    for error in before.errors:  # One change can cure several errors.
        if error != fault and _identity(error) not in remaining:
            operators += error.operators
    fix = remedy.finding.fix
    if remedy.is_as_worded:
        # The mark goes after the way that was tried, ahead of any other.
        tried_way, separator, other_ways = fix.partition(" Or ")
        fix = f"{tried_way} {_tried_mark(after)}{separator}{other_ways}"
    return replace(remedy.finding, fix=fix, operators=tuple(dict.fromkeys(operators)))


def _tried_mark(after: Examination) -> str:
    """Say how far the model got with the fix applied."""
    if after.errors:
        return "(Tried: this fix removes this error, but the other errors remain.)"
    if after.report.max_abs_error is None:
        return "(Tried: the model then lowers to a `.pte`.)"
    return "(Tried: the model then runs and matches eager PyTorch.)"
