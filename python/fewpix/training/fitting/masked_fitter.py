"""Refitting of an adaptive model: closed-form transforms, then training of decoder and policy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from fewpix.graph.ir import Graph, Node
from fewpix.graph.masked_quantisation import quantise_masked_graph
from fewpix.graph.ops import BlockTransform, Conv
from fewpix.graph.quantiser import Bits
from fewpix.io.images import quantise_to_uint8
from fewpix.metrics import compute_mean_psnr
from fewpix.model import Model
from fewpix.networks.bench_encoder import BenchEncoder
from fewpix.networks.encoder import FixedEncoder
from fewpix.networks.masked import MaskedGraphModule, MaskedNetwork, PolicyModule
from fewpix.sensing.basis import TILE_SIDE
from fewpix.training.fitting.fitter import Candidate, Fitter
from fewpix.training.fitting.noise_model import NoisyEncoder, measure_scenes
from fewpix.training.loss import Loss
from fewpix.training.masked_loop import PIXEL_EPSILON, MaskedTrainer, sample_decoder_inputs
from fewpix.training.recipe import Phase
from fewpix.training.scan_pool import Sensor

# Candidates are scored on scans of this many images, at this sampling ratio and number of rounds.
VALIDATION_IMAGE_COUNT, VALIDATION_RATIO, VALIDATION_ROUNDS = 8, 26 / 256, 8
# The learning rate of a convolution relative to its RMS weight, and that of the policy.
FILTER_RATE, POLICY_RATE = 0.008, 1.5e-4
# The transforms are fitted on this many scenes of stripes, each this many tiles long.
STRIPE_SCENE_COUNT, STRIPE_TILE_COUNT = 256, 12
# A fitted function overhangs its tile by this many pixels at each end.
_OVERHANG = TILE_SIDE // 2


class AxisResponse(NamedTuple):
    """What a bench does along one axis, as (16, 32) matrices for `BlockTransform`.

    Attributes:
        analysis: The functions with which it effectively measures the scene.
        synthesis: The functions that best restore the scene from those measurements.
    """

    analysis: np.ndarray
    synthesis: np.ndarray


class MaskedFitter(Fitter):
    """Builds and scores the candidates for an adaptive `pretrained` model."""

    def __post_init__(self) -> None:
        assert self.pretrained and self.pretrained.basis and self.pretrained.policy
        self.basis, self.policy = self.pretrained.basis, self.pretrained.policy
        self.sensing, self.bits = self.encoder.operator, infer_masked_bits(self.pretrained.decoder)
        self.sensor = Sensor(self.encoder, self.samples[:4])
        self.scenes = self.scenes[:VALIDATION_IMAGE_COUNT]
        batches = (torch.from_numpy(scene)[None, None] for scene in self.scenes)
        self.validation_y = [self._measure_batch(batch)[0] for batch in batches]
        self.candidates = []
        self.needs_qat = False

    def _correct_inputs(self, graph: Graph) -> Graph:
        """Return `graph` with the bench's transforms, if they are lapped and it distorts them."""
        assert isinstance(self.encoder, BenchEncoder | NoisyEncoder)
        bench = self.encoder.bench
        is_distorted = bench.blur or bench.shift_down or bench.shift_right or bench.gamma != 1
        # A Walsh decoder diverges if its transforms' edges move off the tile grid.
        if not (is_distorted and self.basis.tiling.origin == _OVERHANG):
            return graph
        responses = [fit_axis_response(self.encoder, axis) for axis in (0, 1)]

        def replace_matrix(node: Node) -> Node:
            if not isinstance(node, BlockTransform):
                return node
            response = responses[node.axis]
            matrix = response.synthesis if node.inverse else response.analysis
            return replace(node, matrix=matrix * np.sign(node.matrix[0].sum()))

        return Graph(tuple(map(replace_matrix, graph)))

    def _add_candidate(self, reference: Graph, fixed: Graph | None = None) -> None:
        if fixed is None:
            network = self._build_network(reference)
            inputs = sample_decoder_inputs(network, self.patches, self.sensor)
            fixed = quantise_masked_graph(reference, self.basis, inputs, self.bits)
        model = Model("candidate", self.sensing, fixed, reference, policy=self.policy)

        def scan_scene(scene: np.ndarray, y: np.ndarray) -> np.ndarray:
            options = {"rounds": VALIDATION_ROUNDS, "noise": self.sensor.noise}
            scan = model.start_scan(scene.shape, VALIDATION_RATIO, **options)
            scan.run(lambda indices: y[tuple(indices.T)])
            return scan.get_image()

        images = map(scan_scene, self.scenes, self.validation_y, strict=True)
        psnr = compute_mean_psnr(images, list(map(quantise_to_uint8, self.scenes)))
        self.candidates.append(Candidate(psnr, fixed, reference, self.policy))

    def _train_graph(self, graph: Graph, initial: Graph | None, deadline: float) -> Graph:
        network = self._build_network(graph)
        module = network.decoder
        assert isinstance(module, MaskedGraphModule)
        layer_rates = {
            f"layers.{module.layer_indices[node.name]}": float(np.std(node.weight)) or 1
            for node in graph
            if isinstance(node, Conv)
        }
        phase = Phase(
            steps=1,
            optimiser="soap",
            batch=2 if graph.macs_per_pixel > 8000 else 4,
            filter_rate=FILTER_RATE,
            kernel_rate=FILTER_RATE,
            other_rate=POLICY_RATE,
            layer_rates=layer_rates | {"weights": POLICY_RATE / FILTER_RATE},
            weight_decay=0,
        )
        loss, seed = Loss(phase, epsilon=PIXEL_EPSILON), [len(self.candidates)]
        trainer = MaskedTrainer(network, loss, self.patches, seed, self.sensor)
        self.step_count += trainer.run_until(deadline)
        self.policy = network.policy.export_policy()
        return module.export_graph()

    def _build_network(self, graph: Graph) -> MaskedNetwork:
        return MaskedNetwork(
            self.basis, MaskedGraphModule(graph), PolicyModule(self.policy.weights)
        )


def fit_axis_response(encoder: FixedEncoder, axis: int) -> AxisResponse:
    """Fit the response of `encoder` along `axis` (0 is vertical) by least squares.

    The scenes are random stripes across that axis, so only 16 kernels of each tile respond. The
    gain on a uniform scene is shared equally between the axes.
    """
    length = STRIPE_TILE_COUNT * TILE_SIDE
    profiles = np.random.default_rng(axis).uniform(0.15, 0.85, (STRIPE_SCENE_COUNT, length))
    scenes = torch.from_numpy(profiles).float()[:, None, :, None].expand(-1, 1, -1, TILE_SIDE)
    y = measure_scenes(encoder, scenes.mT if axis else scenes).unflatten(1, (TILE_SIDE, TILE_SIDE))
    coefficients = y.select(2 - axis, 0).flatten(2).mT.double().numpy() / TILE_SIDE**0.5
    gain = (coefficients[..., 0].mean() / TILE_SIDE**0.5 / profiles.mean()) ** 0.5
    coefficients /= gain

    def solve_least_squares(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        inputs, outputs = (array.reshape(-1, array.shape[-1]) for array in (inputs, outputs))
        return np.linalg.lstsq(inputs, outputs)[0].astype(np.float32)

    # Each interior tile's window of 32 pixels, and the 16 pixels around each edge between tiles.
    pixels = profiles[:, _OVERHANG:-_OVERHANG]
    windows = sliding_window_view(pixels, 2 * TILE_SIDE, 1)[:, ::TILE_SIDE]
    analysis = solve_least_squares(windows, coefficients[:, 1:-1]).T
    pairs = np.concatenate([coefficients[:, 1:], coefficients[:, :-1]], 2)
    halves = solve_least_squares(pairs, pixels.reshape(len(pixels), -1, TILE_SIDE))
    synthesis = np.hstack(np.split(halves, 2))
    # A uniform scene must have no detail, and must be restored without a periodic ripple.
    analysis[1:] -= analysis[1:].mean(1, keepdims=True)
    dc_halves = synthesis[0].reshape(2, TILE_SIDE)
    dc_halves += (1 / analysis[0].sum() - dc_halves.sum(0)) / 2
    return AxisResponse(analysis, synthesis)


def infer_masked_bits(graph: Graph) -> Bits:
    """Return the bit widths with which the masked `graph` was quantised."""
    last_analysis = [node.name for node in graph if node.name.endswith("analysis.vertical")][-1]
    tensors = {
        "readings": "measurements",
        "first_image": "initial.horizontal",
        "linear": "stages.0.features",
        "activations": "stages.0.blocks.0.0",
        "sums": "stages.0.blocks.0.1",
        "coefficients": last_analysis,
    }
    bits = {key: graph[name].fixed_format.bits for key, name in tensors.items()}
    for key, name in ("weights", "stages.0.tail"), ("transform_weights", "initial.vertical"):
        node = graph[name]
        assert isinstance(node, Conv | BlockTransform)
        bits[key] = node.fixed_weight_format.bits
    return Bits(**bits)
