"""What the user asks of a firmware."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from optrail._base.ctext import require_header_name
from optrail._base.errors import InputError
from optrail._target.chip import Chip
from optrail._target.compilers import require_known
from optrail._target.timing import Clock

RUNTIMES = ("c", "executorch")
#: The bytes of a weight in each format, the most accurate first.
WEIGHTS = {"float32": 4, "int16": 2, "int8": 1}
#: The error that rounded weights may cause, as a share of each channel's variation.
DEFAULT_TOLERANCE = 0.1
#: Twice the flash of the largest common Cortex-M4 parts.
_MOST_WEIGHT_BYTES = 4 << 20


@dataclass(frozen=True)
class Limits:
    ram: int | None = None
    flash: int | None = None
    clock: Clock | None = None

    @property
    def given(self) -> bool:
        deadline = self.clock and self.clock.deadline_seconds
        return any(limit is not None for limit in (self.ram, self.flash, deadline))


@dataclass(frozen=True)
class Options:
    chip: Chip
    limits: Limits
    name: str = "model"
    runtime: str | None = None
    stream: bool = False
    weights: str = "float32"
    compiler: str | None = None
    tolerance: float | None = None
    #: An absolute path, or tensors in any form that `samples_of` takes.
    data: Any = None
    explain: bool = False

    def __post_init__(self) -> None:
        require_header_name(self.name)
        require_known(self.compiler)
        if self.runtime not in (None, *RUNTIMES):
            raise InputError(f"the runtime is executorch or c, not {self.runtime!r}")
        if self.weights not in WEIGHTS:
            formats = ", ".join(WEIGHTS)
            raise InputError(f"the weights are one of {formats}, not {self.weights!r}")
        if self.weights != "float32" and self.runtime == "executorch":
            raise InputError(
                f"--weights {self.weights} works only in plain C; leave out --runtime"
            )
        share = self.tolerance
        if share is not None and not (isinstance(share, Real) and share >= 0):
            raise InputError(f"the tolerance is a share such as 0.05, not {share!r}")

    def require_room_for(self, float_bytes: int) -> None:
        """Refuse weights that no part could hold, which would take long to compile."""
        most = max(_MOST_WEIGHT_BYTES, self.limits.flash or 0)
        sizes = {name: float_bytes // 4 * size for name, size in WEIGHTS.items()}
        if (stored := sizes[self.weights]) > most:
            fix = "give a --flash that holds them"
            if smaller := [name for name, size in sizes.items() if size <= most]:
                fix = f"use --weights {smaller[0]} or {fix}"
            raise InputError(
                f"the weights would take {stored:,} bytes, and the limit is {most:,}; "
                f"{fix}"
            )

    @property
    def kernels(self) -> str:
        """The list by which a model that gives no firmware is diagnosed."""
        return "c" if self.runtimes == ("c",) else "portable"

    @property
    def runtimes(self) -> tuple[str, ...]:
        """Those that may be written, the preferred one first."""
        if self.weights != "float32":
            return ("c",)
        return (self.runtime,) if self.runtime else RUNTIMES
