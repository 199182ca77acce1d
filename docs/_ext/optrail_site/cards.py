"""The cards on a section's page: each has its number, and a picture of its own."""

import itertools
import re
from pathlib import Path

from sphinx.application import Sphinx

from optrail_site import gallery, thumbnails

_TITLE = '<div class="sphx-glr-thumbnail-title">'


def _number(app: Sphinx, docname: str, source: list[str]) -> None:
    if re.fullmatch(f"{gallery.GENERATED}/[^/]+/index", docname):
        section = docname.split("/")[1]
        names = [s.name for s in gallery.scripts(app) if s.parent.name == section]
        # A section may open with a tutorial 0.
        numbers = itertools.count(0 if names[0].startswith("0") else 1)
        source[0] = re.sub(
            _TITLE,
            lambda _: f'{_TITLE}<span class="card-number">{next(numbers)}.</span> ',
            source[0],
        )


def _draw_thumbnails(app: Sphinx) -> None:
    for script in gallery.scripts(app):
        labels = gallery.settings(script).get("thumbnail_flow")
        if not labels and gallery.absent(script):  # It has drawn no plot.
            labels = [script.stem.split("_", 1)[-1].replace("_", " "), "did not run"]
        if labels:
            folder = Path(app.srcdir, gallery.GENERATED, script.parent.name)
            path = folder / "images" / "thumb" / f"sphx_glr_{script.stem}_thumb.png"
            picture = thumbnails.flow(labels)
            # An untouched file keeps its page from being rebuilt.
            if not path.is_file() or path.read_bytes() != picture:
                path.write_bytes(picture)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", _draw_thumbnails, priority=900)
    app.connect("source-read", _number)
