"""Fitting of a decoder to custom kernels, or of a model to a bench, within a time limit."""

import math
import os
import time
import warnings
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import read_scene
from fewpix.model import Model, load
from fewpix.networks.bench_encoder import FIELD_SIZE, BenchEncoder
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.masks import find_basis
from fewpix.training.fitting.fitter import Fitter, get_patch_side
from fewpix.training.fitting.kernels import KernelSource, build_operator
from fewpix.training.fitting.masked_fitter import MaskedFitter
from fewpix.training.fitting.noise_model import NoisyEncoder
from fewpix.training.patches import PatchSampler, split_images

# Loading the images may take this fraction of the time limit, and at most this many seconds.
LOAD_TIME_FRACTION, MAX_LOAD_SECONDS = 0.1, 20
# The number of patches for the closed-form solutions, and the maximum validation image count.
SAMPLE_COUNT, MAX_VALIDATION_IMAGES = 128, 24


@dataclass(frozen=True)
class Fit:
    """The result of `fit`. PSNRs are means in dB on the validation images, as the bench measures.

    Attributes:
        model: The best decoder found, with its kernels. It has not been saved.
        start_psnr: The fixed-point PSNR of the provided model, or of the linear MMSE decoder.
        psnr: The fixed-point PSNR of `model`.
        images: The number of validation images.
        steps: The number of training steps.
    """

    model: Model
    start_psnr: float
    psnr: float
    images: int
    steps: int


def fit(
    data: PathLike,
    *,
    kernels: KernelSource | None = None,
    stride: int | None = None,
    origin: int | None = None,
    border: str | None = None,
    model: Model | PathLike | None = None,
    minutes: float = 5,
    snr: float | None = None,
    bench: Bench | PathLike | None = None,
    calibration: Calibration | PathLike | None = None,
    calibrate: bool = False,
    validation: PathLike | None = None,
    bit_depth: int | None = None,
    name: str = "fitted",
    since: float | None = None,
) -> Fit:
    """Fit a new decoder to `kernels`, or refit `model` to a bench, within a time limit.

    The kernels do not change. The result is the decoder with the highest validation PSNR, so it is
    never worse than the initial one. With no `snr`, `bench` or `calibration`, the measurements
    have white noise of 4 grey levels.

    Args:
        data: A directory of training images.
        kernels: An array (M, height, width) or its file; or a capture or its file, which also
            defines the tiling.
        stride: The distance between tiles in pixels. It is required with an array of kernels.
        origin: The overhang of a kernel above and left of its tile. The default centres it.
        border: The border mode: by default `"reflect"` if the kernels overlap, else `"zero"`.
        model: A model, its name or its file, instead of `kernels`. It keeps its structure.
        minutes: The time limit.
        snr: Train with white noise this many dB below the RMS of the measurements.
        bench: Train on the uncalibrated measurements of this virtual bench, preset or file.
        calibration: Train for the bench that this calibration or its file describes.
        calibrate: Calibrate `bench` first, and use that as `calibration`.
        validation: A directory of validation images. By default some of `data` are held out.
        bit_depth: The number of significant bits in 16-bit images that do not declare it.
        name: The name of the resulting model.
        since: The `time.monotonic()` value from which `minutes` counts. The default is now.

    Returns:
        The model and its scores.

    Raises:
        FewpixError: The arguments conflict or are out of range, or the kernels are too large.
    """
    if not 0 < minutes < math.inf or not -20 <= (snr or 0) <= 200:
        raise FewpixError("`minutes=` must be above 0, and the SNR from -20 to 200 dB")
    if calibrate and (bench is None or calibration is not None):
        raise FewpixError("`calibrate=True` needs a `bench=`, and replaces `calibration=`")
    if snr is not None and bench is not None:
        raise FewpixError("a bench defines the noise; give `snr=` or `bench=`, not both")
    deadline = (time.monotonic() if since is None else since) + 60 * minutes
    pretrained = load(model) if isinstance(model, str | os.PathLike) else model
    if kernels is not None and pretrained is None:
        sensing = build_operator(kernels, stride, origin, border)
        if find_basis(sensing):
            raise FewpixError("these are the kernels of an adaptive model; refit it with `model=`")
    elif pretrained and all(value is None for value in (kernels, stride, origin, border)):
        sensing = pretrained.sensing
    else:
        raise FewpixError("give either `kernels=` and their tiling, or a `model=` to refit")
    bench = None if bench is None else load_bench(bench)
    calibration = None if calibration is None else Calibration.load(calibration)
    if calibration:
        calibration.check_compatible(sensing, calibration.size, bench.detector if bench else None)
    paths, held_out = split_images(data, validation)
    if calibrate and bench:
        calibration = calibrate_bench(bench, sensing, FIELD_SIZE)

    with torch.random.fork_rng():
        torch.manual_seed(0)
        timeout = min(LOAD_TIME_FRACTION * 60 * minutes, MAX_LOAD_SECONDS)
        patches, scenes = _load_images(paths, held_out, timeout, bit_depth)
        side_length, rng = get_patch_side(sensing, 128), np.random.default_rng(0)
        samples = torch.from_numpy(patches.sample_batch(SAMPLE_COUNT, side_length, rng))
        encoder = (
            BenchEncoder(sensing, bench)
            if bench and not calibration
            else NoisyEncoder(sensing, samples, snr, calibration)
        )
        fitter_class = MaskedFitter if pretrained and pretrained.is_adaptive else Fitter
        fitter = fitter_class(encoder.eval(), patches, samples, scenes, pretrained)
        fitter.run_until(deadline)
    if not fitter.step_count:
        warnings.warn("there was no time to train; increase `minutes=`", stacklevel=2)
    psnr, fixed, reference, policy = fitter.best
    fitted = Model(name, sensing, fixed, reference, policy=policy)
    return Fit(fitted, fitter.candidates[0].psnr, psnr, len(fitter.scenes), fitter.step_count)


def _load_images(
    paths: list[Path], held_out: list[Path], timeout: float, bit_depth: int | None
) -> tuple[PatchSampler, list[np.ndarray]]:
    """Load training images and central crops of `held_out` for `timeout` seconds.

    At least one of each is loaded, and the validation images take at most half of the time.
    """
    if not held_out:
        paths, held_out = paths[:-1] or paths, paths[-1:]
    deadline, scenes = time.monotonic() + timeout, []
    for path in held_out[:MAX_VALIDATION_IMAGES]:
        scene = read_scene(path, grey=True, bit_depth=bit_depth)
        top, left = np.subtract(scene.shape, FIELD_SIZE).clip(0) // 2
        scenes.append(scene[top : top + FIELD_SIZE[0], left : left + FIELD_SIZE[1]].copy())
        if time.monotonic() > deadline - timeout / 2:
            break
    order = np.random.default_rng(0).permutation(len(paths))
    indices = takewhile(lambda index: index == order[0] or time.monotonic() < deadline, order)
    return PatchSampler((paths[index] for index in indices), bit_depth), scenes
