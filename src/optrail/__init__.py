"""See which operators an ExecuTorch model needs, and whether it fits a Cortex-M4.

The names below, ``optrail.guide`` and ``optrail.example`` are public. Each loads on
first use, so that reading a ``.pte`` never imports torch.
"""

import importlib
from typing import Any

_HOMES = {
    "_api": ("budget", "inspect", "write_header", "build_flags"),
    "_budget": ("Budget", "Caveat", "MethodBudget"),
    "_capture": ("stage",),
    "_errors": ("InputError",),
    "_facts": ("OperatorFacts", "operator_facts"),
    "_kernel_yaml": ("Kernel",),
    "_kernels": ("KernelList", "kernel_list"),
    "_program": ("Method", "Pte"),
    "_pte": ("read_pte",),
    "_records": ("Call", "Finding", "Origin", "Report", "Stage"),
    "_recurrent": ("ScanPlanningPass", "as_scan", "as_stateful", "as_step"),
    "_why": ("Explanation", "why"),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in ("example", "guide"):
        return importlib.import_module(f"optrail.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'optrail' has no attribute {name!r}")
    return getattr(importlib.import_module(f"optrail.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
