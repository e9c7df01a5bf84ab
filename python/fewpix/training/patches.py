"""Training patches: augmented random crops of photographs, and a few synthetic charts."""

import string
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from fewpix.core.files import PathLike
from fewpix.io.images import find_images, quantise_to_uint8, read_scene

# Photographs lack the uniform fields, text and hard edges of the first scenes on a bench.
CHART_PROBABILITY = 0.05
# Without a validation directory, every 32nd image is held out, up to 32 images.
HOLD_OUT_INTERVAL = MAX_HELD_OUT = 32
# The default upper bound on the factor by which a photograph is downscaled.
DOWNSCALE = 2.0
STRIPE_FREQUENCY_RANGE = 0.1, 0.45  # in cycles per pixel

load_font = lru_cache(ImageFont.load_default)


def split_images(data: PathLike, validation: PathLike | None) -> tuple[list[Path], list[Path]]:
    """Return the training and the validation images of the directories `data` and `validation`."""
    paths = find_images(data)
    subset = paths[HOLD_OUT_INTERVAL - 1 :: HOLD_OUT_INTERVAL][:MAX_HELD_OUT]
    held_out = find_images(validation) if validation else subset
    excluded = {path.resolve() for path in held_out}
    return sorted(path for path in paths if path.resolve() not in excluded) or paths, held_out


class PatchSampler:
    """Samples batches that depend only on the generator, so a resumed run is reproducible."""

    def __init__(self, paths: Iterable[Path], bit_depth: int | None = None) -> None:
        scenes = (read_scene(path, grey=True, bit_depth=bit_depth) for path in paths)
        self.images = [Image.fromarray(quantise_to_uint8(scene)) for scene in scenes]

    def sample_batch(
        self,
        count: int,
        side_length: int,
        rng: Generator,
        scale: float = DOWNSCALE,
        striped: float = 0,
    ) -> np.ndarray:
        """Return float32 scenes (`count`, 1, `side_length`, `side_length`), from 0 to 1.

        Photographs are downscaled by a random factor of up to `scale`. `striped` is the
        probability that fine stripes are drawn over part of a patch.
        """
        scenes = np.stack([self._sample_patch(side_length, rng, scale) for _ in range(count)])
        for index in np.flatnonzero(rng.random(count) < striped) if striped else ():
            scenes[index] = _add_stripes(scenes[index], rng)
        return scenes[:, None]

    def _sample_patch(self, side_length: int, rng: Generator, max_downscale: float) -> np.ndarray:
        """Return a chart or a crop, randomly rotated, flipped and inverted."""
        if rng.random() < CHART_PROBABILITY:
            image = _draw_chart(side_length, rng)
        else:
            image = self.images[rng.integers(len(self.images))]
            span = min(
                round(side_length * max_downscale ** max(rng.uniform(-0.4, 1), 0)), *image.size
            )
            left, top = (int(rng.integers(length - span + 1)) for length in image.size)
            box = left, top, left + span, top + span
            image = image.resize((side_length, side_length), Image.Resampling.BICUBIC, box)
        patch = np.rot90(np.asarray(image, np.float32) / 255, int(rng.integers(4)))
        patch = patch[::-1] if rng.random() < 0.5 else patch
        return 1 - patch if rng.random() < 0.15 else patch


def _add_stripes(scene: np.ndarray, rng: Generator) -> np.ndarray:
    """Modulate two regions of `scene` by curved stripes, like fringes, a grating or cloth."""
    side_length = len(scene)
    rows, columns = np.ogrid[:side_length, :side_length]

    def sample_smooth_field(knot_count: int) -> np.ndarray:
        field = Image.fromarray(rng.standard_normal((knot_count, knot_count), np.float32))
        return np.asarray(field.resize((side_length, side_length), Image.Resampling.BICUBIC))

    regions = sample_smooth_field(2 + side_length // 64)
    for mask in (regions > rng.uniform(0, 1), regions < -rng.uniform(0, 1)):
        angle, frequency = rng.uniform(0, np.pi), rng.uniform(*STRIPE_FREQUENCY_RANGE)
        distance = rows * np.sin(angle) + columns * np.cos(angle)
        distance = distance + sample_smooth_field(2 + side_length // 48) * rng.uniform(0, 5)
        scene = scene * (1 + mask * _draw_bars(distance, frequency, rng) * rng.uniform(0.05, 0.45))
    return scene.clip(0, 1)


def _draw_bars(distance: np.ndarray, frequency: float, rng: Generator) -> np.ndarray:
    """Return a low-pass filtered pulse train of random duty cycle, as a function of `distance`.

    A network that is trained on sinusoids alone learns that stripes have no harmonics.
    """
    harmonics = np.arange(1, int(0.55 / frequency) + 1)
    amplitudes = np.sinc(harmonics * rng.uniform(0.1, 0.5))
    amplitudes *= np.exp(-((harmonics * frequency / rng.uniform(0.4, 1)) ** 2))
    phases = np.multiply.outer(2 * np.pi * frequency * distance, harmonics, dtype=np.float32)
    return np.cos(phases) @ amplitudes * rng.choice([-1, 1]) / np.linalg.norm(amplitudes)


def _draw_chart(side_length: int, rng: Generator) -> Image.Image:
    """Return a uniform field, often black or white, with shapes and text in 60 % of the cases."""

    def sample_level() -> int:
        return int(np.clip(rng.integers(-50, 306), 0, 255))

    image = Image.new("L", (2 * side_length, 2 * side_length), sample_level())
    draw = ImageDraw.Draw(image)
    for _ in range(0 if rng.random() < 0.4 else rng.integers(1, 12)):
        corners = rng.integers(-side_length // 2, 5 * side_length // 2, (2, 2))
        box = np.sort(corners, 0).ravel().tolist()
        if (shape := rng.integers(4)) < 2:
            (draw.ellipse if shape else draw.rectangle)(box, sample_level())
        elif shape == 2:
            draw.line(box, sample_level(), int(rng.integers(2, 14)))
        else:
            text = "".join(rng.choice(list(string.ascii_letters + string.digits), 8))
            level, font = sample_level(), load_font(8 * int(rng.integers(3, 12)))
            draw.text((box[0], box[1]), text, level, font)
    return image.reduce(2)
