"""A thumbnail for a tutorial that has no plot: what goes in, and what comes out."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

_WIDTH, _HEIGHT = 400, 280
#: Between two boxes, where the arrow goes.
_GAP = 36
_INK, _FILL = "#15314f", "#e3eefb"


def flow(labels: Sequence[str]) -> bytes:
    """A PNG with a box for each label, from top to bottom, joined by arrows."""
    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(34)
    gaps = _GAP * (len(labels) - 1)
    box_height = min(84, (_HEIGHT - 24 - gaps) // len(labels))
    top = (_HEIGHT - gaps - box_height * len(labels)) // 2
    middle = _WIDTH // 2
    for index, label in enumerate(labels):
        if index > 0:
            draw.line((middle, top - _GAP, middle, top - 10), fill=_INK, width=4)
            head = [(middle - 11, top - 16), (middle + 11, top - 16), (middle, top)]
            draw.polygon(head, fill=_INK)
        frame = (14, top, _WIDTH - 14, top + box_height)
        draw.rounded_rectangle(frame, radius=12, fill=_FILL, outline=_INK, width=3)
        draw.text((middle, top + box_height // 2), label, _INK, font, anchor="mm")
        top += box_height + _GAP
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
