"""A thumbnail for a tutorial that has no plot: what goes in, and what comes out."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

_WIDTH, _HEIGHT, _GAP = 400, 280, 36
_INK, _FILL = "#15314f", "#e3eefb"


def flow(labels: Sequence[str]) -> bytes:
    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(34)
    height = min(84, (_HEIGHT - 24 - _GAP * (len(labels) - 1)) // len(labels))
    top, middle = (_HEIGHT + _GAP - (height + _GAP) * len(labels)) // 2, _WIDTH // 2
    for index, label in enumerate(labels):
        if index:
            draw.line((middle, top - _GAP, middle, top - 10), _INK, 4)
            draw.polygon(
                (middle - 11, top - 16, middle + 11, top - 16, middle, top), _INK
            )
        draw.rounded_rectangle((14, top, _WIDTH - 14, top + height), 12, _FILL, _INK, 3)
        draw.text((middle, top + height // 2), label, _INK, font, anchor="mm")
        top += height + _GAP
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
