"""A .pte to the flash and RAM that it needs on a Cortex-M4."""

import re
from dataclasses import dataclass

from optrail import _kernels, _memory, _names, _versions
from optrail._errors import InputError
from optrail._memory import CORTEX_M4
from optrail._program import Method, Pte
from optrail._view import Block, View

DEFAULT_REGISTRY_BYTES = 2000 * CORTEX_M4.kernel
#: The portable kernels that take temporary memory while they run.
_ALLOCATING = {"aten::topk.values"}


@dataclass(frozen=True)
class MethodBudget:
    """The pools of one method, in bytes."""

    name: str
    planned_bytes: int
    method_allocator_bytes: int
    temp_bytes: int


@dataclass(frozen=True)
class Caveat:
    """A reason why a figure of a budget may not be exact."""

    #: The field of the budget that it concerns.
    figure: str
    #: ``lower bound``, ``upper bound`` or ``unverified``.
    status: str
    #: Why.
    reason: str


@dataclass(frozen=True)
class Budget(View):
    """What a ``.pte`` needs on a Cortex-M4, in bytes. It displays as a table."""

    #: The file, which goes in flash.
    pte_bytes: int
    #: The part of the file that is weights.
    weight_bytes: int
    #: The kernel registry, as a selective build sizes it.
    registry_bytes: int
    #: Each method's own pools.
    methods: tuple[MethodBudget, ...]
    #: Empty when every figure is exact.
    caveats: tuple[Caveat, ...]
    #: The RAM limit that was given, or None.
    ram: int | None = None
    #: The flash limit that was given, or None.
    flash: int | None = None

    @property
    def program_bytes(self) -> int:
        """The part of the file that is not weights."""
        return self.pte_bytes - self.weight_bytes

    @property
    def planned_bytes(self) -> int:
        """The planned arenas of all methods."""
        return sum(method.planned_bytes for method in self.methods)

    @property
    def method_allocator_bytes(self) -> int:
        """One method allocator that holds all methods."""
        # Each method starts on an 8-byte boundary.
        sizes = [method.method_allocator_bytes for method in self.methods]
        return sum(sizes) + sum(-size % 8 for size in sizes[:-1])

    @property
    def temp_bytes(self) -> int:
        """The temporary memory, which methods share."""
        return max(method.temp_bytes for method in self.methods)

    @property
    def pool_bytes(self) -> int:
        """Planned arenas, method allocator and temporary memory together."""
        return self.planned_bytes + self.method_allocator_bytes + self.temp_bytes

    @property
    def ram_bytes(self) -> int:
        """The pools and the kernel registry."""
        return self.pool_bytes + self.registry_bytes

    @property
    def fits(self) -> bool | None:
        """Whether the figures are within the limits; None if none was given."""
        pairs = ((self.ram_bytes, self.ram), (self.pte_bytes, self.flash))
        checks = [needed <= limit for needed, limit in pairs if limit is not None]
        return all(checks) if checks else None

    def _blocks(self) -> list[Block]:
        from optrail._render.budget import budget_blocks

        return budget_blocks(self)

    def to_json(self) -> str:
        """The budget as ``optrail budget --json`` prints it."""
        from optrail._render.json import budget_json

        return budget_json(self)


def parse_size(size: int | str | None) -> int | None:
    """Bytes from ``65536``, ``64K`` or ``1.5MB``. K is 1,024, as on a data sheet."""
    if size is None:
        return None
    found = re.fullmatch(
        r"(0x[0-9a-f]{1,12}|\d{1,12}(?:\.\d{1,6})?) ?(?:([kmg])i?)?b?",
        str(size).strip().lower(),
        re.ASCII,
    )
    if found:
        number = int(found[1], 16) if "x" in found[1] else float(found[1])
        if total := int(number * 1024 ** " kmg".index(found[2] or " ")):
            return total
    raise InputError(f"{size!r} is not a size; write it as 65536, 64K or 1M")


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
    slots = len(pte.operators) + len(_names.PRIMITIVES)
    return Budget(
        pte.size,
        pte.weight_bytes,
        slots * CORTEX_M4.kernel,
        tuple(
            MethodBudget(
                m.name,
                sum(m.arenas),
                _memory.method_allocator_bytes(m, CORTEX_M4),
                _memory.temp_bytes(m, CORTEX_M4),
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
    portable = [_kernels.kernel_list("portable")]
    if others := [n for n in operators if not _kernels.providers(n, portable)]:
        reason = (
            f"kernels outside the portable library may allocate: {', '.join(others)}"
        )
        add("temp", "unverified", reason)
    if any(value.external for m in methods for value in m._values):
        add("pte", "lower bound", "weights are in a separate .ptd file")
        add("method_allocator", "unverified", "weights are in a separate .ptd file")
    if sum(len(m.arenas) > 1 for m in methods) > 1:
        add("planned", "upper bound", "an arena that methods share is counted for each")
    version, checked = _versions.installed("executorch"), _versions.TRIED["executorch"]
    if version not in checked:
        reason = f"checked against ExecuTorch {', '.join(checked)}, not {version}"
        add("method_allocator temp registry", "unverified", reason)
    return caveats
