"""`optrail budget` as a function."""

from typing import Any

from optrail._api import targets
from optrail._api.targets import MAX_STEPS
from optrail._budget.compute import budget_of
from optrail._budget.records import Budget
from optrail._budget.sizes import parse_size
from optrail._pte.reader import read_pte


def budget(
    target: Any = None,
    args: tuple[Any, ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    *,
    ram: int | str | None = None,
    flash: int | str | None = None,
    method: str | None = None,
    max_steps: int = MAX_STEPS,
    verbose: bool = False,
    **settings: Any,
) -> Budget:
    """Work out the flash and RAM that a model needs on a Cortex-M4.

    ``target`` and ``settings`` are as for :func:`inspect`. ``ram`` and ``flash`` are
    limits, such as ``"64K"``. ``method`` counts one method in place of all. A model
    that does not lower raises :class:`InputError`.
    """
    limits = parse_size(ram), parse_size(flash)
    with targets.resolved(target, args, kwargs, settings, verbose) as found:
        source = targets.as_exported(found, max_steps)
    return budget_of(read_pte(source), *limits, method)
