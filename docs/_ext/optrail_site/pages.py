"""What every page gets: the views' stylesheet, the versions, and keyboard scrolling."""

import importlib
import logging
import os
import re
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.fileutil import copy_asset_file

from optrail._base import versions
from optrail._display.html import SHORT_FLAG, STYLESHEET, style


def _copy_stylesheet(app: Sphinx) -> None:
    if app.builder.format == "html":
        static = app.outdir / "_static"
        static.mkdir(parents=True, exist_ok=True)
        copy_asset_file(STYLESHEET, static, force=True)


def _add_to_page(
    app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any
) -> None:
    """Give a page the libraries' versions, and make it usable without a mouse."""
    context["library_versions"] = " and ".join(
        f"{library} {versions.installed(library)}" for library in versions.TRIED
    )
    if tree := context.get("furo_navigation_tree"):
        # A heading needs a level, which Sphinx omits from a toctree's caption.
        levelled = tree.replace('role="heading"', 'role="heading" aria-level="2"')
        context["furo_navigation_tree"] = levelled
    if "body" in context:
        # What scrolls sideways must be reachable without a mouse.
        scrolling = r'<(pre|div class="table-wrapper[^"]*")>'
        context["body"] = re.sub(scrolling, r'<\1 tabindex="0">', context["body"])
        # The stylesheet keeps a line from ending in a flag's hyphens.
        flag = rf'<span class="pre">({SHORT_FLAG})</span>'
        marked = r'<span class="pre flag">\1</span>'
        context["body"] = re.sub(flag, marked, context["body"])
        # Each view brings the stylesheet that the site already links.
        context["body"] = context["body"].replace(style(), "")


def _name_the_repository(app: Sphinx, docname: str, source: list[str]) -> None:
    """Give `git clone` the real address, if GitHub Actions is building the site."""
    server = os.environ.get("GITHUB_SERVER_URL")
    repository = os.environ.get("GITHUB_REPOSITORY")
    if server and repository:
        source[0] = source[0].replace("REPOSITORY_URL", f"{server}/{repository}.git")


def _load_code_colours() -> None:
    """Import the colour schemes without letting them turn on INFO logging for all.

    The package does so unless the root logger has a handler.
    """
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    importlib.import_module("a11y_pygments")
    logging.root.removeHandler(placeholder)


def setup(app: Sphinx) -> None:
    _load_code_colours()
    app.add_css_file(STYLESHEET.name)
    app.connect("builder-inited", _copy_stylesheet)
    app.connect("source-read", _name_the_repository)
    app.connect("html-page-context", _add_to_page, priority=900)  # After furo.
