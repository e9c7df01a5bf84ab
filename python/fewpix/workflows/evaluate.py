"""Measuring a model's reconstruction quality on images or a video, by simulation."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tqdm import tqdm

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import convert_to_scene, find_images, quantise_to_uint8, read_pixels
from fewpix.io.video import Video, read_image_or_video
from fewpix.metrics import compute_psnr, compute_ssim
from fewpix.model import DecodeResult, Model, load
from fewpix.optics.basis_calibration import calibrate_basis_bench
from fewpix.optics.bench import Bench
from fewpix.optics.measurement import SCAN_OPTIONS, TARGET_OPTIONS, get_sampling_label
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.clip import Clip
from fewpix.sensing.operator import Size
from fewpix.sensing.scan import Scan
from fewpix.whole_image.capture import DEFAULT_MODEL
from fewpix.workflows.baseline import baseline
from fewpix.workflows.measure import measure, pop_basis_options, resample_scene

_MEAN_KEYS = "psnr", "ssim", "rate", "readings_per_pixel", "rounds"


@dataclass(frozen=True)
class Score:
    """The quality of one reconstructed image.

    Attributes:
        name: The image's relative path, or the frame's number.
        psnr: PSNR in dB.
        ssim: SSIM, or None for an image smaller than its 11x11 window.
        rate: The sampling ratio, with border tiles. A colour pixel counts as three values.
        readings_per_pixel: Measurements per pixel.
        rounds: The number of rounds of an adaptive model's scan, or None for fixed patterns.
    """

    name: str
    psnr: float
    ssim: float | None
    rate: float
    readings_per_pixel: float
    rounds: int | None = None


@dataclass(frozen=True)
class Evaluation:
    """The scores of one decoder on a set of images. Each property is their mean.

    Attributes:
        model: The name of the model or the baseline.
        target: The target that decoded the images.
        images: The score of each image or frame.
        baselines: The evaluations of the baselines on the same captures.
        sampling: "fixed" for fixed patterns; for an adaptive model, "adaptive" or "uniform".
    """

    model: str
    target: str
    images: tuple[Score, ...]
    baselines: tuple[Evaluation, ...] = ()
    sampling: str = "fixed"

    @property
    def psnr(self) -> float:
        """The mean PSNR in dB."""
        return fmean(score.psnr for score in self.images)

    @property
    def ssim(self) -> float | None:
        """The mean SSIM of the images that have one."""
        values = [score.ssim for score in self.images if score.ssim is not None]
        return fmean(values) if values else None

    @property
    def rate(self) -> float:
        """The mean sampling ratio."""
        return fmean(score.rate for score in self.images)

    @property
    def readings_per_pixel(self) -> float:
        """The mean number of measurements per pixel."""
        return fmean(score.readings_per_pixel for score in self.images)

    @property
    def rounds(self) -> float | None:
        """The mean number of rounds, or None for fixed patterns."""
        counts = [score.rounds for score in self.images if score.rounds is not None]
        return fmean(counts) if counts else None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `fewpix evaluate --json` prints."""
        means = {key: getattr(self, key) for key in _MEAN_KEYS}
        return means | asdict(self) | {"baselines": list(map(Evaluation.to_dict, self.baselines))}


def evaluate(
    model: Model | PathLike | None,
    folder: Video | PathLike,
    on: str | None = None,
    noise: float = 0,
    *,
    chroma: int | None = None,
    bench: Bench | PathLike | None = None,
    calibration: Calibration | PathLike | None = None,
    calibrate: bool = False,
    baselines: Sequence[str] = (),
    bit_depth: int | None = None,
    independent_frames: bool = False,
    basis: str | None = None,
    **options: Any,
) -> Evaluation:
    """Measure and reconstruct each image, and compare it with the original.

    Args:
        model: A model, a shipped name or a model file. With `basis`, None is `whole-best`.
        folder: A directory, searched recursively; one image; or a video or its path.
        on: The target, as for `Model.stream`.
        noise: As for `Model.measure`, and so are `chroma`, `bench`, `calibration` and `bit_depth`.
        calibrate: Calibrate `bench` for each image size.
        baselines: The baselines to evaluate on the same captures: "inverse", "mmse" and "tv".
        independent_frames: Scan each frame of a video as a still, without those before it.
        basis: Measure with these whole-image patterns, and `ratio`, `order`, `levels` and `size` of
            `fewpix.measure`. `model` is then any adaptive model.
        **options: The keywords of `Model.stream` and, for an adaptive model, those of
            `Model.start_scan`: `ratio`, `uniform`, `rounds`, `target_psnr`, `roi` and `multiplex`.
            The whole image is scored, whatever `roi` is.

    Example:
        >>> evaluate("fast-10", Video([np.zeros((32, 32))])).rate
        0.1015625
    """
    if model is None and basis is None:
        raise FewpixError("give `model=` or `basis=`")
    model = model if isinstance(model, Model) else load(model or DEFAULT_MODEL)
    on = on or ("float" if basis else "fixed")
    basis_options = pop_basis_options(basis, options, chroma=chroma)
    if calibrate and (bench is None or calibration is not None):
        raise FewpixError("`calibrate=True` needs `bench=`, and excludes `calibration=`")

    @cache
    def get_calibration(size: Size) -> Calibration | None:
        if calibrate and bench is not None:
            if basis:
                return calibrate_basis_bench(bench, size)
            return calibrate_bench(bench, model.sensing, size, model.name)
        return None if calibration is None else Calibration.load(calibration)

    scan_options = {name: options.pop(name) for name in SCAN_OPTIONS if name in options}
    scan_options |= {name: options.get(name) for name in TARGET_OPTIONS} | {"on": on}
    scenes, scene_count = _open_scenes(folder, bit_depth)
    # A target may consume several captures before it yields the first image.
    pending: deque[tuple[str, np.ndarray, list[np.ndarray], int | None]] = deque()
    is_independent = basis or independent_frames or scan_options.get("uniform")
    is_temporal = model.is_adaptive and scene_count is None and not is_independent
    scans: list[Scan] = []
    scan_options |= {"on_round": model.is_adaptive and scans.append}

    def measure_scene(scene: np.ndarray | Video, size: Size, seed: int) -> Any:
        corrections: dict[str, Any] = {"bench": bench, "calibration": get_calibration(size)}
        if basis and isinstance(scene, np.ndarray):
            return measure(scene, basis, noise=noise, seed=seed, **basis_options, **corrections)
        return model.measure(scene, noise, seed, chroma=chroma, **scan_options, **corrections)

    def generate_captures() -> Iterator[Any]:
        video_frames: deque[np.ndarray] = deque()
        for seed, (name, pixels) in enumerate(scenes):
            if resampled_size := basis_options.get("size"):
                pixels = resample_scene(pixels, resampled_size)
            if not is_temporal:
                capture = measure_scene(pixels, pixels.shape[:2], seed)
            else:
                # The clip is lazy: each capture takes one frame from `video_frames`.
                video_frames.append(pixels)
                if seed == 0:
                    video = Video(video_frames.popleft() for _ in count())
                    clip_frames = iter(measure_scene(video, pixels.shape[:2], seed))
                capture = next(clip_frames)
            baseline_images = [
                baseline(capture, method, None if basis else noise).image for method in baselines
            ]
            original = quantise_to_uint8(convert_to_scene(pixels))
            pending.append((name, original, baseline_images, len(scans) or None))
            scans.clear()
            yield capture

    def score_images(result: DecodeResult) -> Iterator[Score]:
        name, original, baseline_images, rounds = pending.popleft()
        for image in (result.image, *baseline_images):
            quality = compute_psnr(image, original), compute_ssim(image, original)
            ratios = result.capture.rate, result.capture.readings_per_pixel
            yield Score(name, *quality, *ratios, rounds)

    if is_temporal:
        results = model.stream(Clip(generate_captures(), temporal=True), on, **options)
    elif model.is_adaptive and not basis:
        # A scan needs the target between its rounds, so no stream may hold it open.
        results = (model.decode(capture, on, **options) for capture in generate_captures())
    else:
        results = model.stream(generate_captures(), on, **options)
    progress = tqdm(results, total=scene_count, unit="image", delay=1, leave=False, disable=None)
    scores, *baseline_scores = zip(
        *(list(score_images(result)) for result in progress), strict=True
    )
    sampling = get_sampling_label(
        model.is_adaptive and not basis, bool(scan_options.get("uniform"))
    )
    pairs = zip(baselines, baseline_scores, strict=True)
    evaluations = tuple(Evaluation(name, "float", x, sampling=sampling) for name, x in pairs)
    return Evaluation(model.name, on, scores, evaluations, sampling)


def _open_scenes(
    source: Video | PathLike, bit_depth: int | None = None
) -> tuple[Iterable[tuple[str, np.ndarray]], int | None]:
    """Return the name and pixels of each image or frame, and their count, or None for a video."""
    if isinstance(source, Video):
        return ((f"frame {number}", frame) for number, frame in enumerate(source, 1)), None
    if not Path(source).is_file():
        paths = find_images(source)
        names = (path.relative_to(source).as_posix() for path in paths)
        images = (read_pixels(path, bit_depth=bit_depth) for path in paths)
        return zip(names, images, strict=True), len(paths)
    scene = read_image_or_video(source, bit_depth=bit_depth)
    return _open_scenes(scene) if isinstance(scene, Video) else ([(Path(source).name, scene)], 1)
