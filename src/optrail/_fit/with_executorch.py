"""The firmware that runs on ExecuTorch: its glue, and an estimate of what it takes."""

from dataclasses import replace
from functools import partial

from optrail._base.errors import InputError
from optrail._executorch.budget import Budget
from optrail._executorch.estimating import budget_of
from optrail._executorch.glue import flags
from optrail._executorch.glue.sources import glue_files
from optrail._fit.accuracy import outcomes, verified
from optrail._fit.blockers import located
from optrail._fit.candidate import Candidate, judged
from optrail._fit.largest import largest_under_executorch
from optrail._fit.pte_runner import run_pte
from optrail._fit.result import Figures
from optrail._fit.specification import Specification
from optrail._fit.trials import LONG_CALLS, Outcomes
from optrail._fit.verdict import scored
from optrail._kernels.libraries import needs_of


def executorch_candidate(spec: Specification, wanted: bool) -> Candidate:
    """Estimate and check it. Unless it is ``wanted``, only a short example is run."""
    pte, method, limits = spec.pte, spec.interface.method, spec.options.limits
    budget = budget_of(
        pte, spec.options.chip, limits.ram, limits.flash, method.name, limits.clock
    )
    level = budget.optimization
    if not wanted:
        example = spec.trials[0]
        is_short = len(example.calls) <= LONG_CALLS
        spec = replace(spec, trials=[example] if is_short else [], data=None)
    try:
        files = glue_files(pte, spec.interface, level, spec.options.chip)
        found, warnings = _checked(spec)
    except InputError as refusal:
        reason = located(str(refusal), spec.lines)
        return Candidate(Figures("executorch", estimated=True, refusal=reason))
    sizes = budget.total_flash_bytes[level], budget.total_ram_bytes, budget.stack_bytes
    build = f"ExecuTorch {budget.estimated_for} at -{level}"
    figures = Figures(
        "executorch", *sizes, estimated=True, build=build, _optimization=level
    )
    figures = scored(figures, spec, found)
    if spec.is_from_a_pte:  # A .pte is its own reference.
        figures = replace(figures, errors=())
    figures = judged(figures, limits, budget._costs[level])
    warnings += tuple(_warnings(spec, budget))
    largest = largest_under_executorch(spec.interface, spec.origins, budget)
    return Candidate(figures, files, found, warnings, largest)


def _checked(spec: Specification) -> tuple[Outcomes, tuple[str, ...]]:
    """The outcomes of the trials, and warnings. Raises if they fail."""
    needs, interface = needs_of(spec.pte.operators), spec.interface
    if missing := [name for name in needs.others if name.startswith("aten::")]:
        raise InputError(f"it has no portable kernel for {', '.join(missing)}")
    # Kernels and delegates that this machine lacks may still exist on a board.
    is_portable = needs.portable_only and not interface.method.delegates
    if not (spec.reference or is_portable):
        return [], ()
    run = partial(run_pte, spec.pte, interface)
    found = outcomes(spec.trials, lambda runs, _: run(runs), "ExecuTorch")
    return verified(spec, found)


def _warnings(spec: Specification, budget: Budget) -> list[str]:
    notes = flags.also_needed(spec.pte)
    notes += [f"{caveat.status}: {caveat.reason}" for caveat in budget.caveats]
    if any(port.dynamic for port in spec.interface.inputs):
        notes.append("a dynamic input is always given at its largest shape")
    if (level := budget.optimization) == "Os" and budget.fits:
        notes.append("only a build at -Os fits the flash, and it is slower than -O2")
    spare = (budget.flash or 0) - budget.total_flash_bytes[level]
    if budget.fits and 0 <= spare < budget.code_bytes[level] / 10:
        notes.append(
            "the spare flash is less than the estimate's possible error, so link the "
            "firmware to see whether it really fits"
        )
    return [f"{n[0].upper()}{n[1:]}." for n in dict.fromkeys(notes)]
