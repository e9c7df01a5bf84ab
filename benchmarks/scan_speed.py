"""Time all rounds of an adaptive scan at 10 %, beside the time that a DMD needs to expose it."""

import resource
import time
from statistics import median

import click
import numpy as np
from PIL import Image
from skimage import data

import fewpix
from fewpix.model import Model

DMD_HZ = 22_000
RATIO = 26 / 256


def time_scan(model: Model, y: np.ndarray, side: int) -> float:
    """Return the seconds that one scan of the coefficients `y` takes, with its final image."""
    start_time = time.perf_counter()
    scan = model.start_scan((side, side), RATIO)
    scan.run(lambda indices: y[tuple(indices.T)])
    scan.get_image()
    return time.perf_counter() - start_time


@click.command()
@click.option("-m", "--model", "name", default="adaptive-fast", show_default=True)
@click.argument("sides", nargs=-1, type=int)
def main(name: str, sides: tuple[int, ...]) -> None:
    """Print the time of the first scan of each size, and the median of the later ones."""
    model = fewpix.load(name)
    click.echo("side  first, s  later, s  us/px  DMD, s  peak MiB")
    for side in sorted(sides or (64, 256, 1024)):
        scene = np.asarray(Image.fromarray(data.camera()).resize((side, side))) / 255
        y = model.sensing.forward(scene)
        first, *later = (time_scan(model, y, side) for _ in range(6 if side <= 256 else 2))
        seconds, peak = median(later), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        exposure_seconds = 2 * RATIO * side**2 / DMD_HZ
        click.echo(
            f"{side:4} {first:9.3f} {seconds:9.3f} {1e6 * seconds / side**2:6.1f} "
            f"{exposure_seconds:7.2f} {peak:9.0f}"
        )


if __name__ == "__main__":
    main()
