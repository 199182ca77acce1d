"""The `optrail-help` directive: a command's real --help text."""

import contextlib
import io

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from optrail._cli.process import make_parser


class CommandHelp(SphinxDirective):
    optional_arguments = 1

    def run(self) -> list[nodes.Node]:
        with (
            contextlib.redirect_stdout(io.StringIO()) as text,
            contextlib.suppress(SystemExit),
        ):
            make_parser().parse_args([*self.arguments, "--help"])
        return [nodes.literal_block(text.getvalue(), text.getvalue(), language="text")]


def setup(app: Sphinx) -> None:
    app.add_directive("optrail-help", CommandHelp)
