"""Comparing models, bases, sampling ratios and multiplexing on one bench, by simulation."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from numbers import Integral, Real
from typing import Any

from tqdm import tqdm

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.model_file import shipped
from fewpix.model import Model, load
from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.pattern_export import Cost
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture
from fewpix.sensing.multiplexing import get_group_limit
from fewpix.sensing.operator import Size, validate_size
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.scan_settings import ScanSettings
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.workflows.compare_inputs import (
    apply_calibration_noise,
    apply_capture_noise,
    load_scenes,
)
from fewpix.workflows.compare_ranking import Comparison, Trial
from fewpix.workflows.compare_simulation import Candidate, Outcome, Simulator

_DEFAULT_RATIOS = 0.04, 0.1, 0.25
# The fraction of a time budget for exposures. The rest is for the computation between rounds.
_EXPOSURE_FRACTION = 0.97
# By default the scenes have about this many pixels in total, and there are at most this many.
_SCENE_PIXELS, _MAX_SCENES = 2**15, 4
# Fourier frames are simulated one by one, so they are a default only up to this many pixels.
_MAX_FOURIER_PIXELS = 128**2
# The group sizes that are also tried if the detector has a range, or the lamp flickers.
_INTERMEDIATE_GROUP_SIZES = 4, 16


def compare(
    size: Size = (64, 64),
    images: PathLike | None = None,
    *,
    bench: Bench | PathLike = "ideal",
    calibration: Calibration | PathLike | None = None,
    capture: Capture | WholeImageCapture | PathLike | None = None,
    speed: float | None = None,
    dmd: bool = False,
    models: Sequence[PathLike] = (),
    bases: Sequence[str] = (),
    ratios: Sequence[float] = (),
    multiplex: Sequence[bool | int] = (),
    max_seconds: float | None = None,
    target_psnr: float | None = None,
    image_count: int | None = None,
) -> Comparison:
    """Simulate the ways to measure a scene on one bench, and recommend one.

    Args:
        size: The image's (height, width).
        images: An image or a directory; by default four sample photographs. Each is converted to
            grey, cropped centrally and resized to `size`.
        bench: A virtual bench, a preset or a bench file. It is calibrated for each candidate, and
            its shift is ignored.
        calibration: A real bench's calibration. Its noise replaces that of `bench`, as read noise.
        capture: The same for a capture that records its noise.
        speed: The SLM's frame rate in Hz; by default that of `bench`.
        dmd: Whether the SLM displays only binary frames. A `speed` above 2 kHz implies that.
        models: Shipped names or model files. By default, unless there are `bases`, the best shipped
            models for this SLM, and the Hadamard and Fourier bases.
        bases: Whole-image bases: "hadamard", "fourier" or "haar".
        ratios: The sampling ratios; by default 0.04, 0.1, 0.25, and that which fills `max_seconds`.
        multiplex: The values of `multiplex` to try for each model; by default False and True.
        max_seconds: Recommend the highest PSNR within this time for a frame.
        target_psnr: Recommend the shortest time that reaches this PSNR, in dB.
        image_count: The maximum number of images; by default 4, and fewer above 90x90 pixels.

    Raises:
        FewpixError: An argument is invalid, or no candidate can be measured on this bench.

    Example:
        >>> result = compare((32, 32), bench=Bench(read_noise=4), models=["dmd-10"], image_count=1)
        >>> result.recommended.command
        'fewpix patterns --size 32x32 -m dmd-10 --multiplex --speed 60 -o patterns'
    """
    size = validate_size(size)
    _check_limits(ratios, multiplex, image_count, max_seconds=max_seconds, target_psnr=target_psnr)
    bench = _configure_bench(bench, calibration, capture, speed)
    is_binary = dmd or Cost(0, 0, binary=False, disk_bytes=0).count_bit_planes(bench.speed) > 1
    default_count = min(max(_SCENE_PIXELS // math.prod(size), 1), _MAX_SCENES)
    scenes = load_scenes(images, size, image_count or default_count)
    ratios = ratios or _list_default_ratios(size, bench, max_seconds)
    if not (models or bases):
        models, bases = _list_default_sources(size, bench, ratios, is_binary)
    loaded = {str(name): load(name) for name in models}
    multiplex = multiplex or _list_default_multiplexing(size, bench)
    candidates = list(dict.fromkeys(_list_candidates(loaded, bases, ratios, multiplex, is_binary)))
    simulator, trials, skipped = Simulator(bench, scenes), list[Trial](), dict[str, str]()
    for candidate in tqdm(candidates, unit="candidate", delay=1, leave=False, disable=None):
        try:
            outcome = _simulate_candidate(simulator, candidate, loaded, is_binary)
        except FewpixError as error:
            skipped[str(candidate)] = str(error)
        else:
            trials.append(Trial.from_outcome(candidate, outcome, size, bench))
    if not trials:
        raise FewpixError(
            "no candidate can be measured; {}: {}".format(*next(iter(skipped.items())))
        )
    trials.sort(key=lambda trial: (round(trial.rate, 2), -trial.psnr))
    return Comparison(tuple(trials), skipped, size, bench, len(scenes), max_seconds, target_psnr)


def _check_limits(
    ratios: Sequence[float], multiplex: Sequence[bool | int], image_count: int | None, **limits: Any
) -> None:
    """Raise FewpixError unless the arguments of `compare` are in range."""
    for ratio in ratios:
        ScanSettings(ratio)
    for value in multiplex:
        get_group_limit(value)
    if image_count is not None and not (isinstance(image_count, Integral) and image_count >= 1):
        raise FewpixError(f"`image_count=` must be an integer from 1, not {image_count!r}")
    for name, limit in limits.items():
        if limit is not None and not (isinstance(limit, Real) and 0 < float(limit) < math.inf):
            raise FewpixError(f"`{name}=` must be a number above 0, not {limit!r}")


def _configure_bench(
    source: Bench | PathLike,
    calibration: Calibration | PathLike | None,
    capture: Capture | WholeImageCapture | PathLike | None,
    speed: float | None,
) -> Bench:
    """Return the bench for these arguments of `compare`."""
    # A shift only moves the image, so it must not count as an error.
    bench = replace(load_bench(source), shift_down=0.0, shift_right=0.0)
    if calibration is not None and capture is not None:
        raise FewpixError("give the noise as `calibration=` or as `capture=`, not both")
    if calibration is not None:
        bench = apply_calibration_noise(bench, Calibration.load(calibration))
    if capture is not None:
        loaded = Capture.load(capture) if isinstance(capture, str | os.PathLike) else capture
        bench = apply_capture_noise(bench, loaded)
    return bench if speed is None else replace(bench, speed=speed)


def _list_default_ratios(size: Size, bench: Bench, max_seconds: float | None) -> list[float]:
    """Return the default ratios, and that at which a photodiode's pairs take `max_seconds`."""
    if max_seconds is None or bench.detector != "photodiode":
        return list(_DEFAULT_RATIOS)
    pair_count = _EXPOSURE_FRACTION * max_seconds * bench.speed / 2
    ratio = math.floor(min(pair_count / math.prod(size), 1) * 1e4) / 1e4
    return sorted({*_DEFAULT_RATIOS, ratio} - {0})


def _list_default_sources(
    size: Size, bench: Bench, ratios: Sequence[float], is_binary: bool
) -> tuple[list[str], list[str]]:
    """Return the shipped models and the bases that suit the SLM and the detector."""
    names = (f"{'dmd' if is_binary else 'best'}-{round(100 * ratio)}" for ratio in ratios)
    models = [name for name in names if name in shipped()] + ["hadamard-best"]
    models += [] if is_binary else ["adaptive-best"]
    if bench.detector != "photodiode":
        return models, []
    bases = ["hadamard"] if all(length.bit_count() == 1 for length in size) else []
    has_fourier = not is_binary and math.prod(size) <= _MAX_FOURIER_PIXELS
    return models, bases + ["fourier"] * has_fourier


def _list_default_multiplexing(size: Size, bench: Bench) -> list[bool | int]:
    tile_count = math.prod(-(-length // TILE_SIDE) for length in size)
    if bench.detector != "photodiode" or tile_count == 1:
        return [False]
    sizes = _INTERMEDIATE_GROUP_SIZES if bench.adc_bits or bench.flicker else ()
    return [False, *(count for count in sizes if count < tile_count), True]


def _list_candidates(
    models: dict[str, Model],
    bases: Sequence[str],
    ratios: Sequence[float],
    multiplex: Sequence[bool | int],
    is_binary: bool,
) -> Iterator[Candidate]:
    for (name, model), value in product(models.items(), multiplex):
        value = get_group_limit(value) > 1 and value
        if not model.is_adaptive:
            yield Candidate(name, "fixed", None, value)
            continue
        for sampling, ratio in product(("uniform", "adaptive"), ratios):
            yield Candidate(name, sampling, ratio, value)
    for basis, ratio in product(bases, ratios):
        yield Candidate(basis, "basis", ratio, dither=is_binary and basis == "fourier")


def _simulate_candidate(
    simulator: Simulator, candidate: Candidate, models: dict[str, Model], is_binary: bool
) -> Outcome:
    """Return the outcome of `candidate`. Raise FewpixError if the bench cannot measure it."""
    size, detector = simulator.size, simulator.bench.detector
    if candidate.sampling == "basis":
        return simulator.simulate_basis(
            BasisPatterns.create(candidate.name, size, candidate.ratio, dither=candidate.dither)
        )
    model = models[candidate.name]
    patterns = Patterns(model.sensing, size, detector, multiplex=candidate.multiplex)
    if is_binary and not patterns.binary:
        raise FewpixError("its patterns are grey, and a DMD is binary")
    if model.is_adaptive:
        return simulator.simulate_scans(model, candidate)
    return simulator.simulate_fixed(model, patterns, candidate.multiplex)
