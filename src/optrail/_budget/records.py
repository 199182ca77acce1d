"""The records of a budget."""

from dataclasses import dataclass

from optrail._budget.layout import budget_blocks, budget_json
from optrail._display.blocks import Block, View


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
        return budget_blocks(self)

    def to_json(self) -> str:
        """The budget as ``optrail budget --json`` prints it."""
        return budget_json(self)
