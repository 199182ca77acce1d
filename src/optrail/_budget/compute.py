"""A .pte to the flash and RAM that it needs on a Cortex-M4."""

from optrail._base import opnames, versions
from optrail._base.errors import InputError
from optrail._budget import memory
from optrail._budget.memory import CORTEX_M4
from optrail._budget.records import Budget, Caveat, MethodBudget
from optrail._kernels import kernel_lists
from optrail._pte.records import Method, Pte

#: The portable kernels that take temporary memory while they run.
_ALLOCATING = {"aten::topk.values"}


def budget_of(
    pte: Pte,
    ram: int | None = None,
    flash: int | None = None,
    method: str | None = None,
) -> Budget:
    methods = [m for m in pte.methods if method in (None, m.name)]
    if not methods:
        names = ", ".join(m.name for m in pte.methods)
        raise InputError(f"the .pte has no method {method!r}; it has {names}")
    slots = len(pte.operators) + len(opnames.PRIMITIVES)
    return Budget(
        pte.size,
        pte.weight_bytes,
        slots * CORTEX_M4.kernel,
        tuple(
            MethodBudget(
                m.name,
                sum(m.arenas),
                memory.method_allocator_bytes(m, CORTEX_M4),
                memory.temp_bytes(m, CORTEX_M4),
            )
            for m in methods
        ),
        tuple(_caveats(methods)),
        ram,
        flash,
    )


def _caveats(methods: list[Method]) -> list[Caveat]:
    caveats: list[Caveat] = []

    def add(figures: str, status: str, reason: str) -> None:
        caveats.extend(
            Caveat(f"{name}_bytes", status, reason) for name in figures.split()
        )

    if backends := sorted({name for m in methods for name in m.delegates}):
        reason = (
            f"a delegate ({', '.join(backends)}) takes what the file does not record"
        )
        add("method_allocator temp", "lower bound", reason)
    operators = sorted({name for m in methods for name in m.operators})
    if allocating := [name for name in operators if name in _ALLOCATING]:
        add("temp", "lower bound", f"{', '.join(allocating)} takes more while it runs")
    portable = [kernel_lists.kernel_list("portable")]
    if others := [n for n in operators if not kernel_lists.providers(n, portable)]:
        reason = (
            f"kernels outside the portable library may allocate: {', '.join(others)}"
        )
        add("temp", "unverified", reason)
    if any(value.external for m in methods for value in m._values):
        add("pte", "lower bound", "weights are in a separate .ptd file")
        add("method_allocator", "unverified", "weights are in a separate .ptd file")
    if sum(len(m.arenas) > 1 for m in methods) > 1:
        add("planned", "upper bound", "an arena that methods share is counted for each")
    version, checked = versions.installed("executorch"), versions.TRIED["executorch"]
    if version not in checked:
        reason = f"checked against ExecuTorch {', '.join(checked)}, not {version}"
        add("method_allocator temp registry", "unverified", reason)
    return caveats
