"""The Sphinx extension behind the guide. The package itself never imports it."""

from typing import Any

from sphinx.application import Sphinx

from optrail._base.known_noise import filter_known_warnings
from optrail_site import caches, catalogue, cli_help, gallery, outputs, pages


def setup(app: Sphinx) -> dict[str, Any]:
    filter_known_warnings()  # autodoc imports executorch too.
    for module in (caches, catalogue, cli_help, gallery, outputs, pages):
        module.setup(app)
    return {"parallel_read_safe": True}
