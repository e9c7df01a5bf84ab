"""Small training scenes like those of a single-pixel bench: whole objects, targets and text."""

import string

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage

from fewpix.training.patches import PatchSampler, load_font

# The fractions of scenes that are photographs, that are blurred, and that are lit unevenly.
PHOTOGRAPH_SHARE, BLUR_SHARE, FALLOFF_SHARE = 0.5, 0.35, 0.4
# Shapes are drawn at this multiple of the resolution, as a detector's pixels integrate them.
_OVERSAMPLING = 4
# A photograph's crop spans up to this many of its pixels.
_MAX_SPAN = 512
_MEAN_SHAPE_COUNT = 3


def sample_bench_scenes(
    patches: PatchSampler, count: int, side_length: int, rng: Generator
) -> np.ndarray:
    """Return float32 scenes (`count`, `side_length`, `side_length`), from 0 to 1."""

    def sample_photograph() -> np.ndarray:
        binning = min(int(rng.choice([1, 2, 4])), max(_MAX_SPAN // 4 // side_length, 1))
        span = binning * side_length
        patch = patches.sample_batch(1, span, rng, max(_MAX_SPAN / span, 1))
        return np.asarray(patch.reshape(side_length, binning, side_length, binning).mean((1, 3)))

    def sample_scene() -> np.ndarray:
        scene = sample_photograph()
        if rng.random() >= PHOTOGRAPH_SHARE:
            scene = _compose_objects(scene, rng)
        if rng.random() < BLUR_SHARE:
            scene = ndimage.gaussian_filter(scene, rng.uniform(0.3, 1.1))
        return scene

    return np.stack([sample_scene() for _ in range(count)], dtype=np.float32)


def _compose_objects(texture: np.ndarray, rng: Generator) -> np.ndarray:
    """Return uniform or textured shapes on a background that is usually dark."""
    side_length = len(texture)
    scene = np.full(texture.shape, rng.choice([0, 0.15, 0.15, 1]) * rng.random())
    for index in range(rng.geometric(1 / _MEAN_SHAPE_COUNT)):
        # Later shapes are smaller, like the details of an object.
        alpha = _draw_shape(side_length, rng.uniform(0.12, 0.5) / (1 + index / 4), rng)
        level = rng.uniform(0.3, 1) if rng.random() < 0.75 or not index else rng.uniform(0, 0.3)
        contrast = rng.choice([0, 0, 0.3, 1])
        scene += alpha * (level * (1 + contrast * (np.rot90(texture, index) - 1)) - scene)
    if rng.random() < FALLOFF_SHARE:
        offsets = np.linspace(0, 1, side_length) - rng.uniform(0.2, 0.8, (2, 1))
        scene *= np.exp(-rng.uniform(0, 4) * np.add.outer(*offsets**2))
    return scene


def _draw_shape(side_length: int, relative_radius: float, rng: Generator) -> np.ndarray:
    """Return the coverage of each pixel by a random shape, or by a repetition of one."""
    side = _OVERSAMPLING * side_length
    image, radius = Image.new("L", (side, side)), relative_radius * side
    draw, (x, y) = ImageDraw.Draw(image), rng.normal(side / 2, side / 6, 2)
    half_height = radius * rng.choice([1, rng.uniform(0.3, 1)])
    box = x - radius, y - half_height, x + radius, y + half_height
    period = max(radius * rng.uniform(0.15, 0.8), 2.5 * _OVERSAMPLING)
    line_width = round(max(period * rng.uniform(0.2, 0.6), _OVERSAMPLING))
    match rng.integers(8):
        case 0:
            draw.ellipse(box, 255)
        case 1:
            draw.rectangle(box, 255)
        case 2:
            (draw.ellipse if rng.random() < 0.5 else draw.rectangle)(box, None, 255, line_width)
        case 3:
            angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 14)))
            corners = x + 1j * y + radius * rng.uniform(0.5, 1.2, len(angles)) * np.exp(1j * angles)
            draw.polygon([(corner.real, corner.imag) for corner in corners], 255)
        case 4:
            text = "".join(
                rng.choice(list(string.ascii_letters + string.digits), rng.integers(1, 5))
            )
            font = load_font(8 * max(round(radius * rng.uniform(1, 2.5) / 8), 3))
            draw.text((x, y), text, 255, font, "mm", stroke_width=int(rng.integers(side // 40 + 1)))
        case 5:
            for left in np.arange(box[0], box[2], period):
                draw.line((left, box[1], left, box[3]), 255, line_width)
        case 6:
            sector = 180 / rng.integers(2, 13)
            for start in np.arange(0, 360 - sector / 2, 2 * sector):
                draw.pieslice(box, start, start + sector, 255)
        case _:
            draw_cell = draw.ellipse if rng.random() < 0.5 else draw.rectangle
            for left, top in rng.uniform(box[:2], box[2:], (rng.integers(2, 16), 2)):
                draw_cell((left, top, left + 2 * line_width, top + 2 * line_width), 255)
    angle = rng.choice([0, 90, rng.normal(0, 4), rng.uniform(0, 360)])
    return np.asarray(image.rotate(angle).reduce(_OVERSAMPLING)) / 255
