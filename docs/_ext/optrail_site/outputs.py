"""A tutorial's printed output to HTML: views in their places, long text folded."""

import base64
import re
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

from optrail._display import html
from optrail._display.blocks import Dump, View
from optrail._teach import show

#: Around the encoded HTML of a view in a tutorial's printed output.
_OPENING, _CLOSING = "<optrail-view>", "</optrail-view>"
_VIEW = re.compile(f"{_OPENING}(.*?){_CLOSING}", re.DOTALL)
#: docutils refuses very long lines.
_LINE_LENGTH = 4000


class _GalleryScreen(show.Screen):
    def view(self, view: View) -> None:
        # Printed, since sphinx-gallery swallows an exception in `_repr_html_`.
        encoded = base64.b64encode(view._repr_html_().encode()).decode()
        starts = range(0, len(encoded), _LINE_LENGTH)
        lines = [encoded[start : start + _LINE_LENGTH] for start in starts]
        print(_OPENING, *lines, _CLOSING, sep="\n")

    def figure(self, figure: Any) -> None:
        """Do nothing, since sphinx-gallery collects open figures after each cell."""


def _as_html(output: str) -> str:
    """One cell's output as HTML: its views decoded, and the text between as dumps."""
    pieces = []
    # Splitting gives printed text and encoded views in turn.
    for index, piece in enumerate(_VIEW.split(output)):
        if not piece.strip():
            continue
        is_view = index % 2 == 1
        if is_view:
            pieces.append(base64.b64decode(piece).decode())
        else:
            pieces.append(html.fragment([Dump(piece)]))
    return f'<div class="optrail-output">{"".join(pieces)}</div>'


def _unpack(app: Sphinx, doctree: nodes.document) -> None:
    """Replace each block of a tutorial's printed output with its HTML."""
    for block in list(doctree.findall(nodes.literal_block)):
        if "sphx-glr-script-out" in block["classes"]:
            raw = nodes.raw("", _as_html(block.astext()), format="html")
            block.parent.replace(block, raw)


def setup(app: Sphinx) -> None:
    show.screen = _GalleryScreen()
    app.connect("doctree-read", _unpack)
