"""`optrail budget` as a function."""

from datetime import timedelta
from typing import Any

from optrail._api import targets
from optrail._api.onnx_files import Shapes, Values
from optrail._base.limits import MAX_STEPS
from optrail._base.quantities import parse_size
from optrail._executorch.budget import Budget
from optrail._executorch.estimating import budget_of
from optrail._pte.reader import load_pte
from optrail._target.chip import CORTEX_M4
from optrail._target.timing import parse_clock


def budget(
    target: Any = None,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    ram: int | str | None = None,
    flash: int | str | None = None,
    mhz: float | str | None = None,
    deadline: float | str | timedelta | None = None,
    wait_states: int | str | None = None,
    flash_width: int | str | None = None,
    method: str | None = None,
    shape: Shapes | None = None,
    set: Values | None = None,
    max_steps: int = MAX_STEPS,
    verbose: bool = False,
    **settings: Any,
) -> Budget:
    """Work out the flash, RAM and time that ExecuTorch needs on a Cortex-M4.

    ``target`` and ``settings`` are as for :func:`inspect`. ``ram`` and ``flash`` are
    limits, such as ``"64K"``. ``mhz`` is the clock, and ``deadline`` the time for one
    call: ``"20ms"``, a rate such as ``"16kHz"``, or a number of seconds.
    ``wait_states`` and ``flash_width``, 64 or 128 bits, describe the flash; by default
    they are those of the common chip whose flash is slowest at that clock.
    ``shape`` and ``set`` are for an ONNX file, as in :func:`from_onnx`.
    ``method`` names the only method to count; by default, all are counted. A model that
    cannot be lowered raises :class:`InputError`.
    """
    ram_bytes, flash_bytes = parse_size(ram), parse_size(flash)
    chip = CORTEX_M4
    clock = parse_clock(mhz, deadline, wait_states, chip, flash_width)
    with targets.resolved(target, args, kwargs, settings, verbose, shape, set) as found:
        source, unbounded = targets.as_exported(found, max_steps)
    return budget_of(
        load_pte(source), chip, ram_bytes, flash_bytes, method, clock, unbounded
    )
