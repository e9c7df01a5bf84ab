"""Arrange captioned images in a grid, for the demo and the results page."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# In pixels.
_MARGIN, _CAPTION_HEIGHT, _FONT_SIZE = 8, 28, 16


def build_montage(rows: Sequence[Sequence[tuple[str, np.ndarray]]]) -> np.ndarray:
    """Return one uint8 image of `rows` of (caption, uint8 image), in colour if any image is.

    Every grid cell has the size of the largest image.
    """
    height, width = np.max([image.shape[:2] for row in rows for _, image in row], 0)
    column_pitch, row_pitch = int(width) + _MARGIN, int(height) + _CAPTION_HEIGHT
    size = _MARGIN + column_pitch * max(map(len, rows)), _MARGIN + row_pitch * len(rows)
    is_colour = any(image.ndim == 3 for row in rows for _, image in row)
    canvas = Image.new("RGB" if is_colour else "L", size, "white")
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(_FONT_SIZE)
    for row_index, row in enumerate(rows):
        for column_index, (caption, image) in enumerate(row):
            left = _MARGIN + column_index * column_pitch
            top = _CAPTION_HEIGHT + row_index * row_pitch
            draw.text((left, top - 6), caption, "black", font, anchor="ls")
            canvas.paste(Image.fromarray(image), (left, top))
    return np.asarray(canvas)
