"""The out variants of `quantized_decomposed` operators, which need a library.

Loading it cannot be undone. So that a later report still says that the user's own
script needs the import, it is loaded without importing its module.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterable

from optrail._torch import schemas

_MODULE = "executorch.kernels.quantized"
#: The overloads that exist only because optrail loaded the library.
_loaded_by_optrail: set[str] = set()


def load_out_variants(operators: Iterable[str]) -> None:
    """Load the library, if a quantized one of these operators has no out variant."""
    if _loaded_by_optrail:
        return
    if all(schemas.out_variant(name) for name in _quantized(operators)):
        return
    importlib.import_module("executorch.runtime")  # The library links to it.
    before = set(schemas.registered())
    spec = importlib.util.find_spec(_MODULE)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
    _loaded_by_optrail.update(set(schemas.registered()) - before)


def needing_the_import(operators: Iterable[str]) -> list[str]:
    """The operators that would have no out variant in the user's own script."""
    if _MODULE in sys.modules:
        return []
    return [
        name
        for name in _quantized(operators)
        if schemas.out_variant(name) in _loaded_by_optrail
    ]


def _quantized(operators: Iterable[str]) -> list[str]:
    return [name for name in operators if name.startswith("quantized_decomposed::")]
