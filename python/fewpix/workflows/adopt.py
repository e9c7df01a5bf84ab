"""Quantising a user's decoder, a PyTorch module or an ONNX file, into a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.bit_allocation import LayerLoss, LossMeter, allocate_bits
from fewpix.graph.equalisation import equalise_graph
from fewpix.graph.fixed_point import WHITE, FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Add
from fewpix.graph.passes.output_range import remove_formats, remove_output_clip
from fewpix.graph.quantisation import calibrate_quantiser
from fewpix.graph.quantiser import Bits
from fewpix.inference.runtime import Runtime
from fewpix.io.array_io import read_kernels
from fewpix.io.images import find_images, quantise_to_uint8, read_scene
from fewpix.metrics import compute_mean_psnr
from fewpix.model import Model
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.workflows.user_decoder import TorchModule, load_decoder

# More or larger sample images take longer and select the same formats.
MAX_SAMPLE_COUNT, MAX_SAMPLE_SIDE = 48, 512
DEFAULT_MAX_LOSS_DB = 0.1
# The input windows of each convolution, from all images, to which its rounding is fitted.
_WINDOW_COUNT = 9600
# The sides, in pixels, of the crops on which channel peaks and the layers' losses are measured.
_PEAK_CROP_SIDE, _LOSS_CROP_SIDE = 128, 64
# The multiply-accumulate operations for one measurement of every layer's loss, unless that leaves
# fewer than `_MIN_LOSS_CROPS`.
_LOSS_MACS, _MIN_LOSS_CROPS = 5e10, 6


@dataclass(frozen=True)
class Adoption:
    """The result of `adopt`.

    Attributes:
        model: The quantised model.
        float_psnr: The mean PSNR of the float decoder on the sample images, in dB.
        fixed_psnr: The same for the fixed-point decoder.
        images: The number of sample images.
        layers: The bit widths and the loss of each layer, from the measurements to the image.
    """

    model: Model
    float_psnr: float
    fixed_psnr: float
    images: int
    layers: tuple[LayerLoss, ...] = ()

    @property
    def loss_db(self) -> float:
        """The PSNR lost by quantisation, in dB."""
        return self.float_psnr - self.fixed_psnr


def adopt(
    decoder: TorchModule | PathLike,
    kernels: np.ndarray | PathLike,
    samples: PathLike,
    *,
    stride: int,
    origin: int = 0,
    border: str = "zero",
    extra_tiles: int = 0,
    bits: Bits | None = None,
    name: str = "adopted",
    bit_depth: int | None = None,
    max_loss: float | None = None,
) -> Adoption:
    """Quantise a decoder, and combine it with its kernels into a model.

    Args:
        decoder: A PyTorch module, or an ONNX or QONNX file, that maps measurements (batch, M, tile
            rows, tile columns) to images (batch, 1, height, width), from 0 for black to 1 for
            white. The channels may be last, or the input may be a batch of blocks, (tiles, M).
        kernels: The measurement kernels (M, height, width), or their file.
        samples: A directory of typical images, on which the fixed-point formats are selected.
        stride: Pixels from one tile to the next.
        origin: The kernel of tile `r` starts at pixel `r * stride - origin`.
        border: The scene beyond the image: "zero", "reflect" or "borrow".
        extra_tiles: Tiles along a side beyond the `ceil(side / stride)` that cover it.
        bits: The bit widths. By default they start at `Bits()`, and grow to meet `max_loss`.
        name: The model's name.
        bit_depth: The number of significant bits in 16-bit images that declare none.
        max_loss: The loss in dB down to which layers are widened. The default is 0.1 or, if `bits`
            is provided, no widening.

    Raises:
        FewpixError: The decoder has an unsupported operator, or does not match the kernels.
    """
    if max_loss is None:
        max_loss = math.inf if bits else DEFAULT_MAX_LOSS_DB
    if not max_loss > 0:
        raise FewpixError(f"`max_loss={max_loss}` must be a positive number of dB")
    sensing = SensingOperator(read_kernels(kernels), Tiling(stride, origin, border, extra_tiles))
    if basis := find_basis(sensing):
        raise FewpixError(
            f"the kernels are the {basis.name} basis of an adaptive model, whose decoder takes "
            "a mask; adopt supports only fixed patterns, so use `fewpix train` or `fewpix fit`"
        )
    paths = find_images(samples)
    paths = paths[:: -(-len(paths) // MAX_SAMPLE_COUNT)]
    crop = np.s_[:MAX_SAMPLE_SIDE, :MAX_SAMPLE_SIDE]
    scenes = [read_scene(path, grey=True, bit_depth=bit_depth)[crop] for path in paths]
    measurements, originals = (
        list(map(sensing.forward, scenes)),
        list(map(quantise_to_uint8, scenes)),
    )
    graph = remove_output_clip(load_decoder(decoder, sensing, measurements[0]))

    # A white scene keeps the formats wide enough when every sample image is dim.
    white = sensing.forward(np.ones((4 * stride, 4 * stride), np.float32))
    crops = _crop_samples(measurements, sensing.tiling, _PEAK_CROP_SIDE)
    graph = equalise_graph(graph, [*crops, white], WHITE)
    reference = remove_formats(graph)
    images = list(map(Runtime(reference).decode_pixels, measurements))
    formats = _list_provided_formats(graph, sensing.peak)
    frames, window_count = [*measurements, white], _WINDOW_COUNT // len(measurements)
    quantiser = calibrate_quantiser(
        graph, frames, sensing.peak, bits or Bits(), formats, window_count
    )
    meter = _create_loss_meter(graph, sensing.tiling, measurements, images, originals)
    float_psnr = compute_mean_psnr(images, originals)

    @cache
    def measure_psnr(fixed: Graph) -> float:
        return compute_mean_psnr(map(Runtime(fixed).decode_pixels, measurements), originals)

    def measure_loss(fixed: Graph) -> float:
        """A QONNX decoder's own rounding is part of this loss, and no widening reduces that."""
        return 0 if formats else float_psnr - measure_psnr(fixed)

    fixed, layers = allocate_bits(quantiser, meter, max_loss, measure_loss)
    model = Model(name, sensing, fixed, reference)
    return Adoption(model, float_psnr, measure_psnr(fixed), len(scenes), tuple(layers))


def _crop_samples(
    measurements: Sequence[np.ndarray], tiling: Tiling, side: int
) -> list[np.ndarray]:
    """Return the tiles of a square of `side` pixels at a random position in each frame."""
    count, rng, crops = tiling.count_tiles((side, side))[0], np.random.default_rng(0), []
    for y in measurements:
        row, column = (rng.integers(max(length - count, 0) + 1) for length in y.shape[:2])
        crops.append(y[row : row + count, column : column + count])
    return crops


def _create_loss_meter(
    graph: Graph,
    tiling: Tiling,
    measurements: Sequence[np.ndarray],
    images: Sequence[np.ndarray],
    originals: Sequence[np.ndarray],
) -> LossMeter:
    """Return a meter on crops of as many samples as `_LOSS_MACS` permits."""
    macs_per_crop = 2 * len(graph.nodes) * graph.macs_per_pixel * _LOSS_CROP_SIDE**2
    count = max(int(_LOSS_MACS / (macs_per_crop or 1)), _MIN_LOSS_CROPS)
    subset = slice(None, None, max(len(measurements) // count, 1))
    psnrs = [
        compute_mean_psnr([x], [y]) for x, y in zip(images[subset], originals[subset], strict=True)
    ]
    crops = _crop_samples(measurements[subset], tiling, _LOSS_CROP_SIDE)
    return LossMeter(graph, crops, [WHITE**2 * 10 ** (-psnr / 10) for psnr in psnrs])


def _list_provided_formats(graph: Graph, peak: float) -> dict[str, FixedPointFormat]:
    """Return the formats of a QONNX decoder's activations, by node name.

    If it rounds the measurements at once, the input has that step, so they are rounded only once.
    """
    formats = {node.name: node.format for node in graph if node.format}
    match graph.get_consumers(graph.input):
        case [Add(format=FixedPointFormat() as first)]:
            bits = max(math.ceil(peak / first.step).bit_length() + 1, 2)
            if bits <= 16:
                formats[graph.input.name] = replace(first, bits=bits, signed=True, narrow=True)
    return formats
