"""Code that runs and is not shown: what stands between the two ignore comments."""

import re

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.errors import ExtensionError

from optrail_site import claims

_START, _END = "sphinx_gallery_start_ignore", "sphinx_gallery_end_ignore"
_BLOCK = re.compile(
    rf"^[ \t]*# *{_START}.*\n((?s:.*?))^[ \t]*# *{_END}.*\n?", re.MULTILINE
)
_SETTING = re.compile(r"^# *sphinx_gallery_\w+ *=.*\n?", re.MULTILINE)
_DEFINITION = ("def ", "class ", "@")
# sphinx-gallery would delete the blocks itself. It leaves their blank lines behind, and
# drops the output of a last cell that is all hidden, so it is not shown the comments.
_DISGUISES = {
    _START: "start of what the page hides",
    _END: "end of what the page hides",
}


def disguised(script: str) -> str:
    for comment, disguise in _DISGUISES.items():
        script = script.replace(comment, disguise)
    return script


def visible(code: str) -> str:
    """A cell as the reader would type it, spaced as if nothing had been cut."""
    pieces = _BLOCK.split(_SETTING.sub("", code))[::2]
    if any(_START in piece or _END in piece for piece in pieces):
        raise ExtensionError(f"{_START} needs its {_END} in the same cell:\n{code}")
    shown = ""
    for piece in pieces:
        shown = _joined(shown, piece)
    return shown.strip("\n")


def _joined(above: str, below: str) -> str:
    if not above.strip() or not below.strip():
        return above + below
    gap = int(above.endswith("\n\n") or below.startswith("\n"))
    above, below = above.rstrip("\n"), below.lstrip("\n")
    last_statement = re.findall(r"^[^\s#)].*", above, re.MULTILINE)[-1:] or [""]
    ends_definition = last_statement[0].startswith(_DEFINITION) and below[0] != " "
    if ends_definition or below.startswith(_DEFINITION):
        gap = 2
    return above + "\n" * (gap + 1) + below


def parts(code: str) -> list[tuple[str, bool]]:
    """A cell as pieces that run one after another, each with whether it is hidden."""
    found: list[tuple[str, bool]] = []
    pending = ""
    for index, piece in enumerate(_BLOCK.split(_SETTING.sub("", code))):
        # A block inside a loop or a function cannot run apart from it.
        if index % 2 and not piece.lstrip("\n").startswith(" "):
            found += [(pending, False), (piece, True)]
            pending = ""
        else:
            pending += piece
    found.append((pending, False))
    return [(piece.strip("\n"), hidden) for piece, hidden in found if piece.strip()]


def _hide(app: Sphinx, doctree: nodes.document) -> None:
    for block in list(doctree.findall(nodes.literal_block)):
        in_cell = "cell_input" in block.parent["classes"]
        # sphinx-gallery's own spelling, which sets its cells apart from examples.
        if not in_cell and block.get("language") != "Python":
            continue
        code = claims.without_probes(block.astext())
        for comment, disguise in _DISGUISES.items():
            code = code.replace(disguise, comment)
        if shown := visible(code):
            block.rawsource = shown
            block[:] = [nodes.Text(shown)]
        else:
            empty = block.parent if in_cell else block
            if in_cell:
                empty.parent["classes"].append("tag_remove-input")
            empty.parent.remove(empty)
    for cell in list(doctree.findall(nodes.container)):
        if "cell" in cell["classes"] and not cell.children:
            cell.parent.remove(cell)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _hide, priority=410)
