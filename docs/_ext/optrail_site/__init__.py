"""The Sphinx extension behind the guide. The package itself never imports it."""

import importlib
from typing import Any

from sphinx.application import Sphinx

from optrail._base.noise import filter_known_warnings

_MODULES = (
    "archives",
    "caches",
    "cards",
    "catalogue",
    "claims",
    "cli_help",
    "downloads",
    "findings",
    "gallery",
    "hidden",
    "moved",
    "outputs",
    "pages",
    "pasted_search",
    "tables",
    "workers",
)


def setup(app: Sphinx) -> dict[str, Any]:
    filter_known_warnings()  # autodoc imports executorch too.
    for module in _MODULES:
        importlib.import_module(f"{__name__}.{module}").setup(app)
    return {"parallel_read_safe": True}
