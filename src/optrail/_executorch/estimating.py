"""A .pte to the flash, RAM and instructions that it needs on a Cortex-M4."""

from collections.abc import Sequence
from dataclasses import replace

from optrail._base import opnames
from optrail._base.errors import InputError
from optrail._executorch import advice, caveats, instructions, measured, memory
from optrail._executorch.budget import Budget, MethodBudget
from optrail._executorch.measured import LEVELS
from optrail._executorch.memory import LAYOUT_32_BIT
from optrail._kernels.libraries import needs_of
from optrail._pte.calls import MISMATCHES
from optrail._pte.program import Method, Pte
from optrail._target.chip import Chip
from optrail._target.timing import Clock


def budget_of(
    pte: Pte,
    chip: Chip,
    ram: int | None = None,
    flash: int | None = None,
    method: str | None = None,
    clock: Clock | None = None,
    unbounded: Sequence[str] = (),
) -> Budget:
    """The budget of a file from `load_pte`, for one ``method`` or else for all.

    ``unbounded`` names the methods that were exported with a dimension that has no
    upper bound, which the file itself seldom records.
    """
    methods = [each for each in pte.methods if method is None or each.name == method]
    if not methods:
        names = ", ".join(each.name for each in pte.methods)
        raise InputError(f"the .pte has no method {method!r}; it has {names}")
    timed = next((each for each in methods if each.name == "forward"), methods[0])
    needs = needs_of(pte.operators)
    if needs.portable_only:  # Selective build sizes the registry by itself.
        registry_slots = len(pte.operators) + len(opnames.PRIMITIVES)
    else:
        registry_slots = needs.registry_slots
    code_bytes = {level: measured.code_bytes(needs.portable, level) for level in LEVELS}
    try:
        budget = Budget(
            pte_bytes=pte.size,
            weight_bytes=pte.weight_bytes,
            registry_bytes=registry_slots * LAYOUT_32_BIT.kernel,
            methods=tuple(map(_pools, methods)),
            caveats=tuple(caveats.caveats(pte, methods, timed, unbounded)),
            ram=ram,
            flash=flash,
            code_bytes=code_bytes,
            assumptions=tuple(caveats.assumptions(methods, timed)),
            _costs={level: instructions.cost(timed, level, chip) for level in LEVELS},
            _clock=clock,
        )
        return replace(budget, advice=advice.advice(budget, pte, timed, chip))
    except MISMATCHES as error:
        raise InputError(
            "the .pte is damaged: an instruction's arguments do not suit its operator"
        ) from error


def _pools(method: Method) -> MethodBudget:
    return MethodBudget(
        method.name,
        sum(method.arenas),
        memory.method_allocator_bytes(method, LAYOUT_32_BIT),
        memory.temp_bytes(method, LAYOUT_32_BIT),
        memory.unplanned_bytes(method),
    )
