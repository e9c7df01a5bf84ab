"""Draw the figures of docs/results.md."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from skimage import color, data

from fewpix.core import assets
from fewpix.io.images import quantise_to_uint8, write_image
from fewpix.io.montage import build_montage
from fewpix.metrics import compute_psnr
from fewpix.model import Model

IMAGE_DIRECTORY = assets.ROOT / "docs" / "images"
# Sampling ratios in percent, as in the model names.
RATIOS = (1, 4, 10, 25)
PLOT_COLOURS = {"fast": "tab:red", "best": "tab:red", "pcs-mse": "tab:blue", "aefdr": "tab:blue"}
# These labels go to the left of their markers, to avoid overlaps.
LEFT_LABELS = ("pcs-mse", "aefdr", "OCTUF+", "ProxUnroll")


def draw_perceptual_comparisons(models: Mapping[str, Model]) -> None:
    """Compare the pixel and perceptual losses on one photograph, at 1 and 4 %."""
    scene = quantise_to_uint8(color.rgb2gray(data.astronaut()))[:288, 80:368]
    for filename, families in {
        "perceptual.png": ("pcs-mse", "pcs-vgg22", "pcs-vgg34"),
        "sharp.png": ("fast", "best", "sharp"),
    }.items():
        rows = [[models[f"{family}-{ratio}"] for family in families] for ratio in RATIOS[:2]]
        _write_comparison(filename, scene, rows)


def draw_chart(models: Mapping[str, Model]) -> None:
    """Reconstruct a chart of text, spokes, rings and a ramp, which would reveal block artefacts."""
    chart = Image.new("L", (288, 288), 255)
    chart.paste(Image.linear_gradient("L").rotate(90).resize((288, 56)), (0, 232))
    draw = ImageDraw.Draw(chart)
    for top, font_size in ((2, 44), (54, 26), (88, 16)):
        draw.text((8, top), "Few pixels, 0123456789", 0, ImageFont.load_default(font_size))
    draw.rectangle((144, 116, 287, 231), 0)
    for angle in range(0, 360, 20):
        draw.pieslice((16, 120, 124, 228), angle, angle + 10, 0)
    for radius in range(6, 56, 12):
        draw.circle((216, 174), radius, outline=255, width=4)
    rows = [[models[f"{family}-{ratio}"] for ratio in RATIOS[1:]] for family in ("fast", "best")]
    _write_comparison("chart.png", np.asarray(chart), rows)


def draw_kernels(models: Mapping[str, Model]) -> None:
    """Draw each family's kernels at 10 %, each normalised to its peak magnitude."""
    rows = []
    for name in ("fast-10", "dmd-10", "aefd-10", "pcs-mse-10"):
        kernels = models[name].sensing.kernels
        normalised = 0.5 + kernels / np.abs(kernels).max((1, 2), keepdims=True) / 2
        margin = (48 - kernels.shape[1]) // 2
        padded = np.pad(normalised, ((0, 0), (margin,) * 2, (margin,) * 2), constant_values=0.85)
        grid = np.vstack([np.hstack(half) for half in np.split(padded, 2)])
        caption = f"{name}: {kernels.shape[1]}x{kernels.shape[2]}"
        rows.append([(caption, quantise_to_uint8(grid.repeat(2, 0).repeat(2, 1)))])
    write_image(IMAGE_DIRECTORY / "kernels.png", build_montage(rows))


def plot_quality(quality: Mapping[str, Any], published: Mapping[str, Any]) -> None:
    """Plot PSNR on Set11 against multiplications per pixel, with one panel per sampling ratio.

    Args:
        quality: The result of `results.evaluate_quality` for each model name.
        published: The contents of published.toml.
    """
    figure = Figure((10, 7), layout="constrained")
    for index, axes in enumerate(figure.subplots(2, 2, sharex=True).flat):
        points = [(name, m["macs"], m["psnr"][index], "grey") for name, m in published.items()]
        for family, colour in PLOT_COLOURS.items():
            scores = quality[f"{family}-{RATIOS[index]}"]
            macs = scores["model"].decoder.macs_per_pixel
            points.append((family, macs, scores["set11"]["psnr"], colour))
        for name, macs, psnr, colour in points:
            axes.scatter(macs, psnr, color=colour)
            offset, alignment = (-6, "right") if name in LEFT_LABELS else (6, "left")
            style = {"ha": alignment, "va": "center", "fontsize": 9}
            axes.annotate(name, (macs, psnr), (offset, 0), textcoords="offset points", **style)
        axes.set(title=f"{RATIOS[index]} %", xscale="log", xlim=(8e2, 3e6))
        axes.grid(alpha=0.3)
    figure.supxlabel("Multiplications per pixel")
    figure.supylabel("PSNR on Set11, dB")
    figure.savefig(IMAGE_DIRECTORY / "quality.png", dpi=90)


def _write_comparison(filename: str, scene: np.ndarray, rows: list[list[Model]]) -> None:
    """Write a montage whose rows show `scene` and then each model's reconstruction of it."""

    def build_panel(model: Model) -> tuple[str, np.ndarray]:
        image = model.reconstruct(model.measure(scene))
        return f"{model.name}: {compute_psnr(image, scene):.2f} dB", image

    panels = [[("Original", scene), *map(build_panel, row)] for row in rows]
    write_image(IMAGE_DIRECTORY / filename, build_montage(panels))
