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


class _GalleryScreen(show.Screen):
    def view(self, view: View) -> None:
        # Printed, since sphinx-gallery swallows an exception in `_repr_html_`.
        encoded = base64.b64encode(view._repr_html_().encode()).decode()
        # In pieces, because docutils refuses very long lines.
        pieces = (encoded[i : i + 4000] for i in range(0, len(encoded), 4000))
        print(_OPENING, *pieces, _CLOSING, sep="\n")

    def figure(self, figure: Any) -> None:
        """sphinx-gallery collects open figures after each cell."""


def _as_html(output: str) -> str:
    pieces = [
        base64.b64decode(piece).decode() if index % 2 else html.fragment([Dump(piece)])
        for index, piece in enumerate(_VIEW.split(output))
        if piece.strip()
    ]
    return f'<div class="optrail-output">{"".join(pieces)}</div>'


def _unpack(app: Sphinx, doctree: nodes.document) -> None:
    for block in list(doctree.findall(nodes.literal_block)):
        if "sphx-glr-script-out" in block["classes"]:
            raw = nodes.raw("", _as_html(block.astext()), format="html")
            block.parent.replace(block, raw)


def setup(app: Sphinx) -> None:
    show.screen = _GalleryScreen()
    app.connect("doctree-read", _unpack)
