"""The `optrail-help` directive: a command's real --help, wrapped by the browser."""

import contextlib
import io
import re
from html import escape

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from optrail._cli.arguments import make_parser

#: An option and the gap after it, or only the gap where the option filled its line.
_ENTRY = re.compile(r"( +\S.*?  +| {8,})(\S.*)")
#: The long flag of an option's line, which may follow a short one.
_LONG_FLAG = re.compile(r"^  (?:-\w.*?, )?(--[\w-]+)", re.MULTILINE)

#: Line breaks that argparse, or the author of a paragraph, put in only for width.
_UNDER_A_MEANING = re.compile(r"^((?:usage:| +\S.*?  | {8,}\S).*)\n {8,}", re.MULTILINE)
_IN_A_PARAGRAPH = re.compile(r"^(\S.*[^:\n])\n(?=\S)", re.MULTILINE)


def _unwrapped(text: str) -> str:
    """Join the lines that were broken only for width."""
    for line_break in (_UNDER_A_MEANING, _IN_A_PARAGRAPH):
        while line_break.search(text):
            text = line_break.sub(r"\1 ", text)
    return text


def _html(text: str) -> str:
    """Escape text, and mark each flag so that no browser breaks it at a hyphen."""
    return re.sub(
        r"(?<![\w-])--?\w[\w-]*", r'<span class="flag">\g<0></span>', escape(text)
    )


def _line(text: str) -> str:
    """One line of help as HTML. An option and its meaning become two columns."""
    if entry := _ENTRY.fullmatch(text):
        option, meaning = entry.groups()
        kind = "term" if option.strip() else "gap"
        term = f'<span class="{kind}">{escape(option)}</span>'
        return f'<div class="entry">{term}<span>{_html(meaning)}</span></div>'
    return f"<div>{_html(text) or '<br>'}</div>"


class CommandHelp(SphinxDirective):
    optional_arguments = 1

    def run(self) -> list[nodes.Node]:
        with (
            contextlib.redirect_stdout(io.StringIO()) as text,
            contextlib.suppress(SystemExit),
        ):
            make_parser().parse_args([*self.arguments, "--help"])
        lines = "\n".join(map(_line, _unwrapped(text.getvalue()).splitlines()))
        raw = nodes.raw("", f'<div class="command-help">{lines}</div>', format="html")
        # The search drops hyphens from words, but puts an index entry first.
        anchor = "-".join(["options", *self.arguments])
        flags = sorted(set(_LONG_FLAG.findall(text.getvalue())))
        entries = [("single", flag, anchor, "main", None) for flag in flags]
        return [addnodes.index(entries=entries), nodes.container("", raw, ids=[anchor])]


def setup(app: Sphinx) -> None:
    app.add_directive("optrail-help", CommandHelp)
