"""A section's page and menu: its tutorials in reading order, as numbered cards.

In a section's GALLERY_HEADER.rst, each line ``.. cards:: first second`` stands for
those cards. With ``first > second third``, the menu folds the others under the first.
Without any such line, the cards follow the header in the order of their file names.
"""

import re
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.errors import ExtensionError
from sphinx_gallery.backreferences import (
    THUMBNAIL_PARENT_DIV,
    THUMBNAIL_PARENT_DIV_CLOSE,
)

from optrail_site import gallery, thumbnails

_TITLE = '<div class="sphx-glr-thumbnail-title">'
_GROUP = re.compile(r"^\.\. cards:: (.*)", re.MULTILINE)
_CARD = re.compile(
    r'\.\. raw:: html\s+<div class="sphx-glr-thumbcontainer".*?'
    r":doc:`[^`]*/(?P<name>\w+)`.*?</div>\s+</div>\n",
    re.DOTALL,
)


def _toctree(names: list[str]) -> str:
    entries = "".join(f"   {name}\n" for name in names)
    return f"\n\n.. toctree::\n   :hidden:\n\n{entries}"


def _top_and_folded(group: str) -> tuple[list[str], list[str]]:
    """The names in one ``cards`` line that stand before its ``>``, and those after."""
    top, _, folded = group.partition(">")
    return top.split(), folded.split()


def _names_in(group: str) -> list[str]:
    return group.replace(">", " ").split()


def _section_page(generated: str, header: Path) -> str:
    """A section's header, with the generated cards in place of each ``cards`` line."""
    cards = {card["name"]: card[0] for card in _CARD.finditer(generated)}
    text = header.read_text(encoding="utf-8")
    if not _GROUP.search(text):
        text += f"\n.. cards:: {' '.join(sorted(cards))}\n"
    groups = _GROUP.findall(text)
    order = [name for group in groups for name in _names_in(group)]
    if sorted(order) != sorted(cards):
        raise ExtensionError(f"{header} must name once each of {', '.join(cards)}")
    first_number = (
        0 if order[0].startswith("0") else 1
    )  # It may open with a tutorial 0.
    for number, name in enumerate(order, start=first_number):
        label = f'<span class="card-number">{number}.</span> '
        cards[name] = cards[name].replace(_TITLE, _TITLE + label)

    def row(group: re.Match[str]) -> str:
        inside = "".join(f"\n{cards[name]}" for name in _names_in(group[1]))
        return THUMBNAIL_PARENT_DIV + inside + THUMBNAIL_PARENT_DIV_CLOSE

    in_menu = []
    for group in groups:
        top, _ = _top_and_folded(group)
        in_menu += top
    return _GROUP.sub(row, text) + _toctree(in_menu)


def _arrange(app: Sphinx, docname: str, source: list[str]) -> None:
    """Rewrite a section's page, and give a tutorial its folded menu entries."""
    in_gallery = re.fullmatch(f"{gallery.GENERATED}/([^/]+)/([^/]+)", docname)
    if not in_gallery:
        return
    section, page = in_gallery.groups()
    header = Path(app.confdir, "gallery", section, "GALLERY_HEADER.rst")
    app.env.note_dependency(header, docname=docname)
    if page == "index":
        source[0] = _section_page(source[0], header)
    for group in _GROUP.findall(header.read_text(encoding="utf-8")):
        top, folded = _top_and_folded(group)
        if folded and top[-1] == page:
            source[0] += _toctree(folded)


def _draw_thumbnails(app: Sphinx) -> None:
    """Draw the thumbnail of each tutorial that asks for a flow, or did not run."""
    for script in gallery.scripts(app):
        labels = gallery.settings(script).get("thumbnail_flow")
        if not labels and gallery.absent(script):  # It has drawn no plot.
            without_number = script.stem.split("_", 1)[-1]
            labels = [without_number.replace("_", " "), "did not run"]
        if labels:
            folder = Path(app.srcdir, gallery.GENERATED, script.parent.name)
            path = folder / "images" / "thumb" / f"sphx_glr_{script.stem}_thumb.png"
            picture = thumbnails.flow(labels)
            # An untouched file keeps its page from being rebuilt.
            if not path.is_file() or path.read_bytes() != picture:
                path.write_bytes(picture)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", _draw_thumbnails, priority=900)
    app.connect("source-read", _arrange)
