"""The records of a budget."""

from dataclasses import dataclass, field

from optrail._base.quantities import ceiling
from optrail._display.blocks import Block, View
from optrail._executorch.budget_report import budget_blocks, budget_json
from optrail._executorch.measured import RELEASE, STACK_BYTES, STATIC_BYTES
from optrail._target.costs import Cost
from optrail._target.timing import Clock, Timing


@dataclass(frozen=True)
class MethodBudget:
    """The pools of one method, in bytes."""

    #: The method's name, such as ``forward``.
    name: str
    #: The planned arenas, which hold the tensors that the method computes.
    planned_bytes: int
    #: What the runtime allocates while it loads the method.
    method_allocator_bytes: int
    #: The scratch memory that the method's kernels need while they run.
    temp_bytes: int
    #: Inputs, outputs and state outside the arenas, which you must supply.
    unplanned_bytes: int = 0


@dataclass(frozen=True)
class Caveat:
    """A reason why a figure of a budget may be further off than usual."""

    #: The field of the budget that it concerns.
    figure: str
    #: ``lower bound``, ``upper bound`` or ``unverified``.
    status: str
    #: What in the file causes the doubt.
    reason: str


@dataclass(frozen=True)
class Budget(View):
    """What a ``.pte`` needs under ExecuTorch on a Cortex-M4. It displays as a table.

    The file and the pools are computed to the byte. Code, static data, stack,
    instructions and cycles are estimates.
    """

    #: The file, which goes in flash.
    pte_bytes: int
    #: The part of the file that is weights.
    weight_bytes: int
    #: The kernel registry, as a selective build sizes it.
    registry_bytes: int
    #: Each method's own pools.
    methods: tuple[MethodBudget, ...]
    #: Empty unless something in the file makes a figure less sure.
    caveats: tuple[Caveat, ...]
    #: The RAM limit that was given, or None.
    ram: int | None
    #: The flash limit that was given, or None.
    flash: int | None
    #: The runtime and the kernels in flash, at ``"Os"`` and at ``"O2"``.
    code_bytes: dict[str, int] = field(hash=False)
    #: What the figures take for granted, such as the size of a dynamic input.
    assumptions: tuple[str, ...]
    _costs: dict[str, Cost] = field(hash=False, repr=False)
    _clock: Clock | None = field(repr=False)
    #: For each limit that is broken, what dominates and what to do next.
    advice: tuple[str, ...] = ()
    #: The ExecuTorch release whose measurements the estimates come from.
    estimated_for: str = RELEASE
    #: The runtime's own variables.
    static_bytes: int = STATIC_BYTES
    #: The stack that loading and running take.
    stack_bytes: int = STACK_BYTES

    @property
    def instructions(self) -> dict[str, int]:
        """The processor's instructions for one call, at ``"Os"`` and at ``"O2"``.

        The call is of ``forward``, or else of the first method counted.
        """
        return {level: cost.instructions for level, cost in self._costs.items()}

    @property
    def cycles(self) -> dict[str, int]:
        """The estimated cycles of that call in each build, with no wait states."""
        return {level: cost.cycles for level, cost in self._costs.items()}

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
        total = 0
        for method in self.methods:
            start = ceiling(total, 8) * 8  # Each method starts on an 8-byte boundary.
            total = start + method.method_allocator_bytes
        return total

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
    def unplanned_bytes(self) -> int:
        """Inputs, outputs and state outside the arenas, which you must supply."""
        return sum(method.unplanned_bytes for method in self.methods)

    @property
    def total_ram_bytes(self) -> int:
        """All the RAM: pools, registry, unplanned tensors, static data and stack."""
        beside = self.unplanned_bytes + self.static_bytes + self.stack_bytes
        return self.ram_bytes + beside

    @property
    def total_flash_bytes(self) -> dict[str, int]:
        """All the flash, the file and the code, at ``"Os"`` and at ``"O2"``."""
        return {level: self.pte_bytes + size for level, size in self.code_bytes.items()}

    @property
    def optimization(self) -> str:
        """The build that the verdict is for: ``"O2"`` if it fits, else ``"Os"``."""
        too_large = self.flash is not None and self.total_flash_bytes["O2"] > self.flash
        return "Os" if too_large else "O2"

    @property
    def timing(self) -> Timing | None:
        """The time of one call in that build; None if no clock was given."""
        cost = self._costs[self.optimization]
        return self._clock.timing(cost) if self._clock else None

    @property
    def fits(self) -> bool | None:
        """Whether it is within the limits and the deadline; None if none was given."""
        return all(self._within.values()) if self._within else None

    @property
    def _within(self) -> dict[str, bool]:
        """For each limit that was given, whether it is met."""
        within = {}
        if self.ram is not None:
            within["ram"] = self.total_ram_bytes <= self.ram
        if self.flash is not None:
            within["flash"] = self.total_flash_bytes[self.optimization] <= self.flash
        timing = self.timing
        if timing and timing.deadline_seconds is not None:
            within["time"] = timing.seconds <= timing.deadline_seconds
        return within

    def _blocks(self) -> list[Block]:
        return budget_blocks(self)

    def to_json(self) -> str:
        """The budget as ``optrail budget --json`` prints it."""
        return budget_json(self)
