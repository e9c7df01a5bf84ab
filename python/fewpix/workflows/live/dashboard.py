"""Drawing a `LiveStatus` as one picture, in type that can be read from across a bench."""

import textwrap
from collections import deque

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fewpix.workflows.live.monitor import LiveStatus

_IMAGE_SIDE, _PANEL_WIDTH, _MARGIN = 512, 340, 20
_LEFT, _RIGHT = _IMAGE_SIDE + _MARGIN, _IMAGE_SIDE + _PANEL_WIDTH - _MARGIN
_BACKGROUND, _TRACK, _LABEL, _TEXT = "#16181d", "#30343c", "#a4abb8", "#ffffff"
_ACCENT, _ALERT = "#4fc3f7", "#ff6b5e"
_HISTORY_LENGTH, _TICK_LENGTH = 300, 14


class Dashboard:
    """Draws the image beside its figures, under `title`, with a plot of the recent focus scores."""

    def __init__(self, title: str) -> None:
        self._title, self._history = title, deque[float](maxlen=_HISTORY_LENGTH)
        self._small, self._large = ImageFont.load_default(15), ImageFont.load_default(40)

    def render_status(self, status: LiveStatus) -> np.ndarray:
        """Return the picture of `status` as uint8 (height, width, 3)."""
        canvas = Image.new("RGB", (_IMAGE_SIDE + _PANEL_WIDTH, _IMAGE_SIDE), _BACKGROUND)
        draw = ImageDraw.Draw(canvas)
        if status.image is None:
            text = textwrap.fill(status.message, 56)
            draw.text((_IMAGE_SIDE / 2,) * 2, text, _TEXT, self._small, anchor="mm")
        else:
            _paste_image(canvas, status.image)
        draw.text((_LEFT, 12), textwrap.fill(self._title, 38), _LABEL, self._small)
        self._draw_focus(draw, status)
        self._draw_signal(draw, status)
        self._draw_progress(draw, status)
        return np.asarray(canvas)

    def _draw_focus(self, draw: ImageDraw.ImageDraw, status: LiveStatus) -> None:
        best = "" if status.best_focus is None else f"best {status.best_focus:.2f}"
        value = "-" if status.focus is None else f"{status.focus:.2f}"
        self._draw_figure(draw, 64, "Focus", value, best)
        top, bottom = 134, 204
        draw.rectangle((_LEFT, top, _RIGHT, bottom), _TRACK)
        if status.focus is not None:
            self._history.append(status.focus)
        if len(scores := np.array(self._history)) > 1:
            # A range of at least 10 % keeps noise from filling the plot.
            heights = (scores.max() - scores) / max(np.ptp(scores), 0.1 * scores.max(), 1e-9)
            columns = _RIGHT - np.arange(len(scores))[::-1] * (_RIGHT - _LEFT) / _HISTORY_LENGTH
            rows = top + 5 + heights * (bottom - top - 10)
            draw.line(np.stack([columns, rows], 1).ravel().tolist(), _ACCENT, 2)
        if status.centroid:
            text = "Centroid: {:+.1f} px down, {:+.1f} px right".format(*status.centroid)
            draw.text((_LEFT, 214), text, _LABEL, self._small)

    def _draw_signal(self, draw: ImageDraw.ImageDraw, status: LiveStatus) -> None:
        value = "-" if status.signal is None else f"{status.signal:.4g}"
        peak = "" if status.peak is None else f"peak {status.peak:.4g}"
        self._draw_figure(draw, 256, "Signal", value, peak)
        text, colour = "No saturation detected", _ALERT if status.saturated else _LABEL
        if status.full_scale and status.peak is not None:
            fraction = abs(status.peak) / status.full_scale
            _draw_bar(draw, 326, fraction, _ALERT if status.saturated else _ACCENT)
            text = f"The peak is {fraction:.0%} of full scale"
        if status.saturated:
            text = f"SATURATED exposures: {status.saturated}"
        draw.text((_LEFT, 346), "" if status.peak is None else text, colour, self._small)

    def _draw_progress(self, draw: ImageDraw.ImageDraw, status: LiveStatus) -> None:
        rate = f"{status.frames_per_second:.3g} frames/s"
        self._draw_figure(draw, 388, "Frames", str(status.frames), rate)
        _draw_bar(draw, 458, status.progress, _ACCENT)
        text = f"{status.progress:.0%} of the next, {status.exposures_per_second:,.0f} exposures/s"
        draw.text((_LEFT, 478), text, _LABEL, self._small)

    def _draw_figure(
        self, draw: ImageDraw.ImageDraw, top: int, label: str, value: str, detail: str
    ) -> None:
        draw.text((_LEFT, top), label, _LABEL, self._small)
        draw.text((_RIGHT, top), detail, _TEXT, self._small, anchor="ra")
        draw.text((_LEFT, top + 16), value, _TEXT, self._large)


def _draw_bar(draw: ImageDraw.ImageDraw, top: int, fraction: float, colour: str) -> None:
    draw.rectangle((_LEFT, top, _RIGHT, top + 12), _TRACK)
    if fraction:
        draw.rectangle((_LEFT, top, _LEFT + min(fraction, 1) * (_RIGHT - _LEFT), top + 12), colour)


def _paste_image(canvas: Image.Image, image: np.ndarray) -> None:
    """Paste `image` without interpolation, and mark its centre on each edge."""
    height, width = (max(_IMAGE_SIDE * length // max(image.shape), 1) for length in image.shape)
    pixels = Image.fromarray(np.rint(255 * image).astype(np.uint8))
    left, top = (_IMAGE_SIDE - width) // 2, (_IMAGE_SIDE - height) // 2
    canvas.paste(pixels.resize((width, height), Image.Resampling.NEAREST), (left, top))
    draw, centre = ImageDraw.Draw(canvas), _IMAGE_SIDE // 2
    for row in (top, top + height - _TICK_LENGTH):
        draw.line((centre, row, centre, row + _TICK_LENGTH), _ACCENT, 2)
    for column in (left, left + width - _TICK_LENGTH):
        draw.line((column, centre, column + _TICK_LENGTH, centre), _ACCENT, 2)
