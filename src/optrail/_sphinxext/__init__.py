"""The Sphinx extension behind the guide. The package itself never imports it."""

import os
from typing import Any

from sphinx.application import Sphinx

from optrail._noise import filter_known_warnings
from optrail._sphinxext import caches, catalogue, cli_help, gallery, outputs, pages
from optrail._view import SITE_VARIABLE


def setup(app: Sphinx) -> dict[str, Any]:
    os.environ[SITE_VARIABLE] = "1"
    filter_known_warnings()  # autodoc imports executorch too.
    for module in (caches, catalogue, cli_help, gallery, outputs, pages):
        module.setup(app)
    return {"parallel_read_safe": True}
