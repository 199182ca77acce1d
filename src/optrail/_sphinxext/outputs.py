"""A tutorial's printed output to HTML: views in their places, long text folded."""

import base64
import re

from docutils import nodes
from sphinx.application import Sphinx

from optrail._render import html
from optrail._show import CLOSING, OPENING
from optrail._view import Dump

_VIEW = re.compile(f"{OPENING}(.*?){CLOSING}", re.DOTALL)


def _as_html(output: str) -> str:
    pieces = [
        base64.b64decode(piece).decode()
        if index % 2
        else html.fragment([Dump(piece)], styled=False)
        for index, piece in enumerate(_VIEW.split(output))
        if piece.strip()
    ]
    return f'<div class="optrail-output">{"".join(pieces)}</div>'


def _unpack(app: Sphinx, doctree: nodes.document) -> None:
    for block in list(doctree.findall(nodes.literal_block)):
        if not block.astext().strip():  # A cell that held only settings.
            block.parent.remove(block)
        elif "sphx-glr-script-out" in block["classes"]:
            raw = nodes.raw("", _as_html(block.astext()), format="html")
            block.parent.replace(block, raw)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _unpack)
