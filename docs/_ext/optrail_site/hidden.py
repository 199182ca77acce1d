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
#: The first line of a statement at the top level.
_UNINDENTED_LINE = re.compile(r"^[^\s#)].*", re.MULTILINE)
_DEFINITION = ("def ", "class ", "@")
# sphinx-gallery would delete the blocks itself. It leaves their blank lines behind, and
# drops the output of a last cell that is all hidden, so it is not shown the comments.
_DISGUISES = {
    _START: "start of what the page hides",
    _END: "end of what the page hides",
}


def disguised(script: str) -> str:
    """Reword the two ignore comments, so that sphinx-gallery leaves them alone."""
    for comment, disguise in _DISGUISES.items():
        script = script.replace(comment, disguise)
    return script


def _undisguised(code: str) -> str:
    for comment, disguise in _DISGUISES.items():
        code = code.replace(disguise, comment)
    return code


def _pieces(code: str) -> list[tuple[str, bool]]:
    """Split a cell at its ignore comments. Give each piece, and if it is hidden."""
    # Splitting gives shown and hidden pieces in turn.
    pieces = _BLOCK.split(_SETTING.sub("", code))
    return [(piece, index % 2 == 1) for index, piece in enumerate(pieces)]


def visible(code: str) -> str:
    """A cell as the reader would type it, spaced as if nothing had been cut."""
    shown = ""
    for piece, is_hidden in _pieces(code):
        if is_hidden:
            continue
        if _START in piece or _END in piece:
            raise ExtensionError(f"{_START} needs its {_END} in the same cell:\n{code}")
        shown = _joined(shown, piece)
    return shown.strip("\n")


def _joined(above: str, below: str) -> str:
    """Join the code around a hidden block, with the blank lines that ruff would put."""
    if not above.strip() or not below.strip():
        return above + below
    had_blank_line = above.endswith("\n\n") or below.startswith("\n")
    above, below = above.rstrip("\n"), below.lstrip("\n")
    statements = _UNINDENTED_LINE.findall(above)
    is_in_definition = bool(statements) and statements[-1].startswith(_DEFINITION)
    ends_definition = is_in_definition and not below.startswith(" ")
    if ends_definition or below.startswith(_DEFINITION):
        return f"{above}\n\n\n{below}"
    if had_blank_line:
        return f"{above}\n\n{below}"
    return f"{above}\n{below}"


def parts(code: str) -> list[tuple[str, bool]]:
    """A cell as pieces that run one after another, each with whether it is hidden."""
    runnable: list[tuple[str, bool]] = []
    pending = ""
    for piece, is_hidden in _pieces(code):
        # A block inside a loop or a function cannot run apart from it.
        is_indented = piece.lstrip("\n").startswith(" ")
        if is_hidden and not is_indented:
            runnable += [(pending, False), (piece, True)]
            pending = ""
        else:
            pending += piece
    runnable.append((pending, False))
    return [(piece.strip("\n"), hidden) for piece, hidden in runnable if piece.strip()]


def _hide(app: Sphinx, doctree: nodes.document) -> None:
    """Cut the hidden code out of a page's cells, and remove the cells left empty."""
    for block in list(doctree.findall(nodes.literal_block)):
        is_myst_cell = "cell_input" in block.parent["classes"]
        # sphinx-gallery's own spelling, which sets its cells apart from examples.
        is_gallery_cell = block.get("language") == "Python"
        if not is_myst_cell and not is_gallery_cell:
            continue
        shown = visible(_undisguised(claims.without_probes(block.astext())))
        if shown:
            block.rawsource = shown
            block[:] = [nodes.Text(shown)]
        elif is_myst_cell:
            cell_input = block.parent
            cell_input.parent["classes"].append("tag_remove-input")
            cell_input.parent.remove(cell_input)
        else:
            block.parent.remove(block)
    for cell in list(doctree.findall(nodes.container)):
        if "cell" in cell["classes"] and not cell.children:
            cell.parent.remove(cell)


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _hide, priority=410)
