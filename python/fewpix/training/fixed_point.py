"""Post-training quantisation of a float decoder, calibrated on training patches."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from fewpix.graph.ir import Graph
from fewpix.graph.ops import Conv
from fewpix.graph.quantisation import quantise_graph
from fewpix.inference.runtime import Runtime
from fewpix.networks.bench_encoder import BenchEncoder
from fewpix.optics.bench import Bench
from fewpix.sensing.operator import SensingOperator
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Recipe

CALIBRATION_PATCH_COUNT = 96
# The maximum error on a uniform scene in grey levels, and the maximum number of quantisations.
UNIFORM_TOLERANCE, MAX_ATTEMPTS = 2, 24


def quantise_decoder(
    graph: Graph,
    sensing: SensingOperator,
    patches: PatchSampler,
    recipe: Recipe,
    bench: Bench | None,
) -> Graph:
    """Return the float `graph` quantised to the bit widths of `recipe`.

    Each calibration batch gives slightly different roundings. If the last phase has a
    `flat_weight` and no `bench`, and `graph` reconstructs all uniform scenes within tolerance,
    the result is the first attempt with the fewest failures on them.
    """

    def quantise_with_seed(seed: int) -> Graph:
        # Small patches give more weight to the borders, where uniform scenes have larger errors.
        side_length = 128 if seed < MAX_ATTEMPTS // 4 else 48
        scenes = patches.sample_batch(
            CALIBRATION_PATCH_COUNT, side_length, np.random.default_rng(seed)
        )
        y: Iterable[np.ndarray] = map(sensing.forward, scenes[:, 0])
        if bench:
            torch.manual_seed(seed)
            y = BenchEncoder(sensing, bench)(torch.from_numpy(scenes)).permute(0, 2, 3, 1).numpy()
        return quantise_graph(graph, y, sensing.peak, recipe.bits)

    if bench or not recipe.phases[-1].flat_weight or _count_uniform_failures(graph, sensing):
        return quantise_with_seed(0)
    candidates: dict[int, Graph] = {}
    for candidate in map(quantise_with_seed, range(MAX_ATTEMPTS)):
        candidates.setdefault(_count_uniform_failures(candidate, sensing), candidate)
        if 0 in candidates:
            break
    return candidates[min(candidates)]


def round_to_float16(graph: Graph) -> Graph:
    """Round the filters to 11 significant bits, which halves the file with no visible loss."""
    return Graph(
        tuple(
            replace(node, weight=node.weight.astype(np.float16).astype(np.float32))
            if isinstance(node, Conv)
            else node
            for node in graph
        )
    )


def _count_uniform_failures(graph: Graph, sensing: SensingOperator) -> int:
    """Return how many of the 256 uniform scenes have a pixel error above `UNIFORM_TOLERANCE`."""
    runtime, white = Runtime(graph), sensing.forward(np.ones((96, 96), np.float32))
    images = (runtime.decode_pixels(white * np.float32(level / 255)) for level in range(256))
    errors = (np.abs(image.astype(int) - level).max() for level, image in enumerate(images))
    return sum(error > UNIFORM_TOLERANCE for error in errors)
