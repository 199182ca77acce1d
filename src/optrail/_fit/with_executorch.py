"""The firmware that runs on ExecuTorch: its glue, and an estimate of what it takes."""

from dataclasses import replace
from functools import partial

from optrail._base.errors import InputError
from optrail._executorch.budget import Budget
from optrail._executorch.estimating import budget_of
from optrail._executorch.glue import flags
from optrail._executorch.glue.sources import glue_files
from optrail._fit.accuracy import Outcomes, outcomes, scored, verified
from optrail._fit.blockers import located
from optrail._fit.candidate import Candidate, judged
from optrail._fit.largest import Sizes
from optrail._fit.pte_runner import run_pte
from optrail._fit.result import Figures
from optrail._fit.subject import LONG_CALLS, Subject
from optrail._kernels.libraries import needs_of


def executorch_candidate(subject: Subject, wanted: bool) -> Candidate:
    """One that is not ``wanted`` is only shown, so it runs only a short example."""
    pte, method, limits = subject.pte, subject.interface.method, subject.options.limits
    budget = budget_of(pte, limits.ram, limits.flash, method.name, limits.clock)
    level = budget.optimization
    if not wanted:
        trials = subject.trials[: len(subject.trials[0].calls) <= LONG_CALLS]
        subject = replace(subject, trials=trials, data=None)
    try:
        files = glue_files(pte, subject.interface, level)
        found, warnings = _checked(subject)
    except InputError as refusal:
        reason = located(str(refusal), subject.lines)
        return Candidate(Figures("executorch", estimated=True, refusal=reason))
    sizes = budget.total_flash_bytes[level], budget.total_ram_bytes, budget.stack_bytes
    build = f"ExecuTorch {budget.estimated_for} at -{level}"
    figures = Figures("executorch", *sizes, estimated=True, build=build)
    figures = scored(figures, subject, found)
    if subject.reference != "eager":  # A .pte is its own reference.
        figures = replace(figures, errors=())
    tensors = [(i, v) for i, v in enumerate(method.body.values) if v.kind == "Tensor"]
    weights = {v.data_index: i for i, v in reversed(tensors) if not v.arena}
    flash: Sizes = {
        **{i: method.body.values[i].nbytes for stored, i in weights.items() if stored},
        "ExecuTorch's code": budget.code_bytes[level],
        "the .pte's instructions": budget.program_bytes,
    }
    ram: Sizes = {
        **{index: value.nbytes for index, value in tensors if value.arena},
        "the method allocator": budget.method_allocator_bytes,
        "the stack": budget.stack_bytes,
    }
    figures = judged(figures, limits, budget._costs[level])
    warnings += tuple(_warnings(subject, budget))
    return Candidate(figures, files, found, warnings, flash, ram)


def _checked(subject: Subject) -> tuple[Outcomes, tuple[str, ...]]:
    needs, interface = needs_of(subject.pte.operators), subject.interface
    if missing := [name for name in needs.others if name.startswith("aten::")]:
        raise InputError(f"it has no portable kernel for {', '.join(missing)}")
    # Kernels and delegates that this machine lacks may still exist on a board.
    is_portable = needs.portable_only and not interface.method.delegates
    if not (subject.reference or is_portable):
        return [], ()
    run = partial(run_pte, subject.pte, interface)
    found = outcomes(subject.trials, lambda runs, _: run(runs), "ExecuTorch")
    return verified(subject, found)


def _warnings(subject: Subject, budget: Budget) -> list[str]:
    notes = flags.also_needed(subject.pte)
    notes += [f"{caveat.status}: {caveat.reason}" for caveat in budget.caveats]
    if any(port.dynamic for port in subject.interface.inputs):
        notes.append("a dynamic input is always given at its largest shape")
    if (level := budget.optimization) == "Os" and budget.fits:
        notes.append("only a build at -Os fits the flash, and it is slower than -O2")
    spare = (budget.flash or 0) - budget.total_flash_bytes[level]
    if budget.fits and 0 <= spare < budget.code_bytes[level] / 10:
        notes.append(
            "the spare flash is within the estimate's error, so link it to see"
        )
    return [f"{n[0].upper()}{n[1:]}." for n in dict.fromkeys(notes)]
