"""The stages of `fit`: closed-form decoders, then time-limited training, each with its score."""

import math
import time
import warnings
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch

from fewpix.graph.ir import Graph
from fewpix.graph.ops import Conv
from fewpix.graph.quantisation import quantise_graph
from fewpix.graph.quantiser import Bits
from fewpix.inference.runtime import Runtime
from fewpix.io.images import quantise_to_uint8
from fewpix.metrics import compute_mean_psnr
from fewpix.model import Model
from fewpix.networks.encoder import FixedEncoder
from fewpix.networks.graph_module import GraphModule
from fewpix.sensing.operator import SensingOperator
from fewpix.sensing.policy import SamplingPolicy
from fewpix.training.fitting.closed_form import build_decoder, correct_inputs, infer_bit_widths
from fewpix.training.fitting.noise_model import measure_scenes
from fewpix.training.loop import Autoencoder, DivergenceError, Trainer
from fewpix.training.loss import Loss
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Phase

# The number of patches on which the fixed-point formats are calibrated.
CALIBRATION_PATCH_COUNT = 48
# A decoder whose weights have fewer bits than this spends this fraction of its training time on
# quantisation-aware training (QAT).
QAT_BIT_THRESHOLD, QAT_TIME_FRACTION = 8, 0.2
# Learning rates relative to each layer's RMS weight, which suits any scale of measurements.
NEW_FILTER_RATE, REFIT_FILTER_RATE, KERNEL_RATE = 0.06, 0.015, 0.004
# The expected RMS weight after training of a new tail layer, which starts near zero.
TAIL_RMS = 0.02


class Candidate(NamedTuple):
    """A decoder in fixed point and in float, and its fixed-point PSNR on the validation scenes."""

    psnr: float
    fixed: Graph
    reference: Graph
    policy: SamplingPolicy | None = None


def get_patch_side(sensing: SensingOperator, target_side: int) -> int:
    """Return `target_side` rounded to whole tiles, and enough for a kernel and its neighbours."""
    stride = sensing.tiling.stride
    min_tile_count = 2 * math.ceil(max(sensing.kernels.shape[1:]) / stride) + 1
    return stride * max(round(target_side / stride), min_tile_count)


@dataclass
class Fitter:
    """Builds a sequence of candidate decoders, and scores each on the validation scenes.

    Attributes:
        encoder: Simulates the measurements.
        patches: The training data.
        samples: (count, 1, side, side), patches for the closed forms and for quantisation.
        scenes: The validation scenes.
        pretrained: The model to refit, or None for a new decoder.
        step_count: The number of training steps so far.
    """

    encoder: FixedEncoder
    patches: PatchSampler
    samples: torch.Tensor
    scenes: list[np.ndarray]
    pretrained: Model | None
    step_count: int = 0

    def __post_init__(self) -> None:
        self.sensing, model = self.encoder.operator, self.pretrained
        self.bits = infer_bit_widths(model.decoder) if model else Bits()
        batches = (torch.from_numpy(scene)[None, None] for scene in self.scenes)
        self.validation_y = [self._measure_batch(batch)[0] for batch in batches]
        # A white patch keeps the formats wide enough for bright scenes, even if the data is dim.
        scenes = self.samples[:CALIBRATION_PATCH_COUNT], torch.ones_like(self.samples[:1])
        self.calibration_y = self._measure_batch(torch.cat(scenes))
        self.candidates: list[Candidate] = []
        self.needs_qat = self.bits.weights < QAT_BIT_THRESHOLD

    @property
    def best(self) -> Candidate:
        """The candidate with the highest PSNR."""
        return max(self.candidates, key=lambda candidate: candidate.psnr)

    def run_until(self, deadline: float) -> None:
        """Add at least one candidate, and more until `deadline`, a `time.monotonic()` value."""
        if self.pretrained:
            self._add_candidate(self.pretrained.reference, self.pretrained.decoder)
        else:
            self._add_candidate(build_decoder(self.encoder, self.samples))
        if time.monotonic() > deadline:
            return
        graph = self._correct_inputs(self.best.reference)
        start_time = time.monotonic()
        self._add_candidate(graph)
        # Reserve time to quantise and score a trained decoder, with a margin for machine load.
        reserve = 2 * (time.monotonic() - start_time) + 0.025 * (deadline - start_time)
        needs_qat = self.needs_qat
        if (training_seconds := deadline - (1 + needs_qat) * reserve - time.monotonic()) <= 0:
            return
        float_end = time.monotonic() + training_seconds * (1 - QAT_TIME_FRACTION * needs_qat)
        try:
            self._add_candidate(self._train_graph(self.best.reference, None, float_end))
            if needs_qat:
                _, fixed, reference, _ = self.candidates[-1]
                fixed = self._train_graph(fixed, reference, deadline - reserve)
                self._add_candidate(reference, fixed)
        except DivergenceError:
            warnings.warn("training diverged; the best decoder before that is kept", stacklevel=3)

    def _correct_inputs(self, graph: Graph) -> Graph:
        """Return the float `graph` after its closed-form adaptation to the encoder."""
        return correct_inputs(graph, self.encoder, self.samples)

    def _measure_batch(self, scenes: torch.Tensor) -> list[np.ndarray]:
        """Return the measurements of each scene, (tile rows, tile columns, M)."""
        return list(measure_scenes(self.encoder, scenes).permute(0, 2, 3, 1).numpy())

    def _add_candidate(self, reference: Graph, fixed: Graph | None = None) -> None:
        """Score and record a decoder. `fixed` is by default the quantisation of `reference`."""
        fixed = fixed or quantise_graph(reference, self.calibration_y, self.sensing.peak, self.bits)
        images = map(Runtime(fixed).decode_pixels, self.validation_y)
        psnr = compute_mean_psnr(images, list(map(quantise_to_uint8, self.scenes)))
        self.candidates.append(Candidate(psnr, fixed, reference))

    def _train_graph(self, graph: Graph, initial: Graph | None, deadline: float) -> Graph:
        """Return `graph` trained until `deadline`, from the weights of any `initial` graph."""
        module = GraphModule(graph, initial)
        convs = [node for node in graph if isinstance(node, Conv)]
        rms = {node.name: float(np.sqrt(np.square(node.weight).mean())) or 1 for node in convs}
        if not self.pretrained:
            rms["tail"] = TAIL_RMS
        if "spread" in rms and "head" in rms:
            # Freeze the linear MMSE layers. Their outputs cancel each other, and training them
            # lowered the PSNR in experiments.
            for name in list(takewhile(lambda name: name != "head", rms)):
                module.layers[module.layer_indices[name]].requires_grad_(False)
                del rms[name]
        rate_factor, is_large = 0.05 if graph.quantised else 1, graph.macs_per_pixel > 4000
        # Weights beyond the pretrained formats' range would enlarge their quantisation steps.
        nodes = self.pretrained.decoder if self.pretrained else ()
        formats = [n.fixed_weight_format for n in nodes if isinstance(n, Conv) and not n.transposed]
        phase = Phase(
            steps=1,
            quantised=graph.quantised,
            optimiser="soap",
            batch=4 if is_large else 8,
            patch=get_patch_side(self.sensing, 64 if is_large else 128),
            ragged=0 if self.sensing.tiling.border == "reflect" else 0.25,
            filter_rate=rate_factor * (REFIT_FILTER_RATE if self.pretrained else NEW_FILTER_RATE),
            kernel_rate=rate_factor * KERNEL_RATE,
            other_rate=rate_factor * 5e-4,
            layer_rates={
                f"layers.{module.layer_indices[name]}": value for name, value in rms.items()
            },
            filter_limit=max((fixed.high * fixed.step for fixed in formats), default=None),
            weight_decay=0,
        )
        network, seed = Autoencoder(self.encoder, module), [len(self.candidates)]
        self.step_count += Trainer(network, Loss(phase), self.patches, seed).run_until(deadline)
        return module.export_graph()
