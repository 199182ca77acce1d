"""Directives that show the package's own advice and tolerances, so that they agree."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from optrail._base.compare import TOLERANCES
from optrail._display import html
from optrail._display.blocks import Block, Table
from optrail._inspect.findings.finding import finding
from optrail._inspect.findings.report_blocks import finding_blocks


def _shown(blocks: list[Block]) -> list[nodes.Node]:
    return [nodes.raw("", html.fragment(blocks), format="html")]


class FindingDirective(SphinxDirective):
    """The cause and fix of a kind of fault, worded without a model."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        return _shown(finding_blocks(finding(self.arguments[0])))


class TolerancesDirective(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        rows = [
            (f"`{dtype}`", f"{absolute:.0e}", f"{relative:.0e}")
            for dtype, (relative, absolute, _) in TOLERANCES.items()
        ]
        return _shown([Table(("Dtype", "Absolute", "Relative"), rows)])


def setup(app: Sphinx) -> None:
    app.add_directive("finding", FindingDirective)
    app.add_directive("tolerances", TolerancesDirective)
