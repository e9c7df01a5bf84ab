"""SPyRiT's linear decoders: the pseudo-inverse, and Tikhonov with a covariance of local images."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from spyrit.core.inverse import PseudoInverse, TikhonovMeasurementPriorDiag
from spyrit.core.meas import HadamSplit2d

from fewpix import tools
from fewpix.io.images import quantise_to_uint8, read_scene
from fewpix.whole_image.operator import BasisOperator

# The mean of the prior, and the range of a crop's side as a fraction of its image's shorter side.
PRIOR_MEAN, CROP_FRACTIONS = 0.5, (0.5, 1.0)
BATCH_SIZE = 512


def create_measurement(operator: BasisOperator) -> HadamSplit2d:
    """Return SPyRiT's operator with the patterns of `operator`, in the same order."""
    significance = operator.scatter_values(np.arange(operator.measurement_count, 0, -1))
    return HadamSplit2d(operator.size[0], operator.measurement_count, torch.tensor(significance))


def load_covariance(operator: BasisOperator, paths: list[Path], crop_count: int) -> torch.Tensor:
    """Return the covariance of all coefficients with the measured ones, (N, M), in SPyRiT's order.

    Those are the only columns that its decoder reads. The samples are random crops of `paths`.
    """

    def write_result(directory: Path) -> None:
        indices, count = create_measurement(operator).indices.numpy(), operator.measurement_count
        complete = BasisOperator("hadamard", operator.size, indices)
        images = [Image.fromarray(quantise_to_uint8(read_scene(x, grey=True))) for x in paths]
        rng, total = np.random.default_rng(0), torch.zeros(len(indices), count)
        for _ in range(batch_count := -(-crop_count // BATCH_SIZE)):
            choices = rng.integers(len(images), size=BATCH_SIZE)
            crops = np.stack([sample_crop(images[index], operator.size, rng) for index in choices])
            y = torch.tensor(complete.forward(crops / np.float32(255) - PRIOR_MEAN))
            total.addmm_(y.T, y[:, :count])
        np.save(directory / "covariance.npy", total.numpy() / (batch_count * BATCH_SIZE))

    inputs = [Path(__file__), version("spyrit"), operator.identity, crop_count, *paths]
    directory = tools.build_cached("result", inputs, write_result)
    return torch.from_numpy(np.load(directory / "covariance.npy"))


def sample_crop(image: Image.Image, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return a random square of `image`, resized to `size`, and randomly flipped and rotated."""
    side = rng.uniform(*CROP_FRACTIONS) * min(image.size)
    left, top = (rng.uniform(0, length - side) for length in image.size)
    crop = np.asarray(image.resize(size, box=(left, top, left + side, top + side)))
    return np.rot90(crop[:: rng.choice((1, -1))], rng.integers(4))


def create_decoders(
    operator: BasisOperator, covariance: torch.Tensor
) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Return the two decoders. Tikhonov is told that the measurements have no noise."""
    measurement = create_measurement(operator)
    invert, tikhonov = (
        PseudoInverse(measurement),
        TikhonovMeasurementPriorDiag(measurement, covariance),
    )
    mean, variance = torch.full((1, *operator.size), PRIOR_MEAN), torch.zeros(())
    return {
        "spyrit tikhonov": lambda y: tikhonov(torch.tensor(y[None]), mean, variance)[0].numpy(),
        "spyrit pseudo-inverse": lambda y: invert(torch.tensor(y[None]))[0].numpy(),
    }
