"""The model: a sensing operator, and the neural decoder of its measurements."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from fewpix.baselines.reconstruction import Reconstruction
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.core.npy_stream import ReiterableFrames
from fewpix.graph.decoder_spec import DecoderSpec, check_graph_matches_operator
from fewpix.graph.export import export_qonnx
from fewpix.graph.ir import Graph
from fewpix.graph.model_file import read_model_file, shipped, write_model_file
from fewpix.inference.projected import ProjectedDecoder
from fewpix.inference.runtime import Runtime
from fewpix.io.measurement_files import MeasurementSource, convert_to_capture, open_measurements
from fewpix.io.video import Video, read_image_or_video
from fewpix.optics.measurement import MeasurementSimulator
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture, is_whole_image_file, load_tile_capture
from fewpix.sensing.clip import Clip
from fewpix.sensing.normalisation import validate_dtype
from fewpix.sensing.operator import Size
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.policy import SamplingPolicy
from fewpix.sensing.request import RequestPatterns
from fewpix.sensing.scan import Scan
from fewpix.sensing.video_scan import VideoScan
from fewpix.targets.dispatch import check_target, decode_captures
from fewpix.targets.job import Request
from fewpix.targets.temporal import decode_temporal_frames
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.reconstruction import WholeImageReconstruction

type DecodeResult = Reconstruction | WholeImageReconstruction


@dataclass(frozen=True, eq=False)
class Model(DecoderSpec):
    """The patterns that an SLM shows, and the decoder of their measurements.

    Attributes:
        name: The model's name, which its captures record.
        sensing: The sensing operator. Its `kernels` are float32 (M, height, width).
        decoder: The fixed-point graph, which every target except `float` runs.
        reference: The float graph from which `decoder` was quantised.
        recipe: The text of the training recipe, if there was one.
        policy: The sampling policy of an adaptive model, or None for fixed patterns.
    """

    reference: Graph = field(repr=False)
    recipe: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_graph_matches_operator(self.reference, self.sensing)

    @property
    def rate(self) -> float:
        """The sampling ratio: measurements per pixel of a large image.

        An adaptive model measures at any ratio up to this, which is 1.
        """
        return self.sensing.get_sampling_ratio()

    @cached_property
    def fixed_runtime(self) -> Runtime:
        """The CPU runtime of `decoder`."""
        return Runtime(self.decoder)

    @cached_property
    def float_runtime(self) -> Runtime:
        """The CPU runtime of `reference`."""
        return Runtime(self.reference)

    @cached_property
    def projected_decoder(self) -> ProjectedDecoder:
        """The float decoder of an adaptive model, for any linear measurements."""
        self._require_policy("a whole-image capture")
        return ProjectedDecoder(self.reference)

    def patterns(
        self,
        size: Size,
        detector: str = "photodiode",
        *,
        indices: np.ndarray | None = None,
        ratio: float | None = None,
        multiplex: bool | int | None = None,
        order: str | None = None,
    ) -> Patterns:
        """Return the SLM patterns that measure one image.

        Args:
            size: The image's (height, width) in pixels.
            detector: "photodiode", which measures one tile at a time, or "array".
            indices: For an adaptive model, one round's result of `Scan.request_indices`.
            ratio: For an adaptive model, the sampling ratio of a uniform scan, which has one round.
            multiplex: Light up to this many tiles at once under Hadamard signs; True is all tiles.
            order: "raster", the default, or "coarse-to-fine", for a run that may stop early.

        Raises:
            FewpixError: An adaptive model is not given exactly one of `indices` and `ratio`, or a
                fixed-pattern model is given either.

        Example:
            >>> load("fast-10").patterns((64, 64)).exposure_count
            832
        """
        options: dict[str, Any] = {"multiplex": multiplex, "order": order}
        if indices is None and ratio is None and not self.is_adaptive:
            return Patterns(self.sensing, size, detector, self.name, **options)
        self._require_policy("`indices=`" if ratio is None else "`ratio=`")
        if (indices is None) == (ratio is None):
            raise FewpixError(
                f"the patterns of {self.name} depend on the scene; give either `ratio=` for a "
                "uniform scan, or the indices of one round of a scan"
            )
        if indices is None:
            indices = self.start_scan(size, ratio, uniform=True).request_indices()
        return RequestPatterns(
            self.sensing, size, np.asarray(indices), detector, self.name, **options
        )

    def start_scan(
        self,
        size: Size | Capture | PathLike,
        ratio: float | None = None,
        *,
        on: str = "fixed",
        board: str | None = None,
        ip: PathLike | None = None,
        calibration: Calibration | PathLike | None = None,
        **options: Any,
    ) -> Scan:
        """Start an adaptive acquisition, whose measurements the caller provides round by round.

        Args:
            size: The image's (height, width); or a capture, or its path, to resume.
            ratio: The maximum number of measurements per pixel, above 0 and up to 1. By default it
                is 0.1 or, with `target_psnr`, 1.
            on: The target that decodes between rounds. It, `board` and `ip` are as for `stream`.
            calibration: The calibration that corrects the measurements.
            **options: `uniform=True` gives every tile the same kernels, in one round. `rounds` is
                the maximum number of rounds, by default 20. `target_psnr` stops the scan at that
                estimated PSNR in dB. `roi` is a box (top, left, height, width), or a weight for
                each pixel. `noise` is that of a measurement, in grey levels. `colour=True` measures
                red, green and blue, and `chroma=N` luma, and chroma in pixels of N x N.
                `multiplex` is as for `patterns`.

        Raises:
            FewpixError: The model has fixed patterns, or an argument is invalid.

        Example:
            >>> load("adaptive-fast").start_scan((32, 48), ratio=0.1).request_indices()[:2].tolist()
            [[0, 0, 0], [0, 1, 0]]
        """
        return self._create_scan(Scan, size, ratio, on, board, ip, calibration, **options)

    def start_video_scan(
        self, size: Size | Capture | PathLike, ratio: float | None = None, **options: Any
    ) -> VideoScan:
        """Start the adaptive acquisition of a video, in which each frame builds on the last.

        The arguments are those of `start_scan`, and apply to each frame. By default the first frame
        has 20 rounds, and each later one 8.
        """
        return self._create_scan(VideoScan, size, ratio, **options)

    @overload
    def measure(
        self, image: np.ndarray, noise: float = 0, seed: int = 0, **options: Any
    ) -> Capture: ...
    @overload
    def measure(
        self, image: Video | PathLike, noise: float = 0, seed: int = 0, **options: Any
    ) -> Capture | Clip: ...
    def measure(
        self, image: np.ndarray | Video | PathLike, noise: float = 0, seed: int = 0, **options: Any
    ) -> Capture | Clip:
        """Simulate the measurements of an image or a video.

        Args:
            image: An array (height, width) or (height, width, 3) of uint8, uint16 or floats from 0
                to 1; a `Video`; or the path of either.
            noise: The standard deviation of white noise on each measurement, in grey levels times
                its kernel's L2 norm.
            seed: The seed of all noise.
            **options: `chroma=N` measures colour as luma, and chroma in pixels of N x N. `bench` is
                a `Bench`, a preset or a TOML file, and `calibration` corrects that bench.
                `bit_depth` is the number of significant bits in a 16-bit file that declares none.
                `multiplex` is as for `patterns`.
                An adaptive model runs a scan, with `ratio`, `uniform`, `rounds`, `target_psnr`,
                `roi`, `on`, `board` and `ip` of `start_scan`, and calls `on_round(scan)` after each
                round. For a video that is a `start_video_scan`, unless `uniform=True` or
                `independent_frames=True`.

        Returns:
            A capture or, for a video, a clip whose frames are measured on demand.

        Example:
            >>> load("fast-10").measure(np.zeros((48, 64))).y.shape
            (3, 4, 26)
        """
        bit_depth = options.pop("bit_depth", None)
        is_independent = options.pop("independent_frames", False) or options.get("uniform")
        if isinstance(image, str | os.PathLike):
            image = read_image_or_video(image, bit_depth=bit_depth)
        is_temporal = self.is_adaptive and isinstance(image, Video) and not is_independent
        start_scan = self.start_video_scan if is_temporal else self.start_scan
        simulator = MeasurementSimulator.from_options(
            self.sensing, self.name, noise, start_scan if self.is_adaptive else None, **options
        )
        if isinstance(scene := image, Video):
            frames = ReiterableFrames(partial(simulator.generate_captures, scene, seed))
            return Clip(frames, scene.fps, is_temporal)
        return next(simulator.generate_captures([scene], seed))

    @overload
    def reconstruct(
        self,
        capture: Capture | WholeImageCapture | np.ndarray,
        on: str | None = None,
        **options: Any,
    ) -> np.ndarray: ...
    @overload
    def reconstruct(
        self, capture: Clip | PathLike, on: str | None = None, **options: Any
    ) -> np.ndarray | Video: ...
    def reconstruct(
        self,
        capture: MeasurementSource | WholeImageCapture | Clip,
        on: str | None = None,
        **options: Any,
    ) -> np.ndarray | Video:
        """Decode measurements into an image or a video.

        Args:
            capture: A capture of tiles or of the whole image, a clip, bare measurements (tile rows,
                tile columns, M), or a path. An adaptive model's bare measurements are NaN, or else
                0, where not measured.
            on: The target, as for `stream`.
            **options: The keywords of `stream`.

        Returns:
            An image (height, width) or (height, width, 3), a cube (height, width, bands) or, for a
            clip, a video whose frames are decoded on demand.

        Example:
            >>> model = load("fast-10")
            >>> image = model.reconstruct(model.measure(np.full((32, 32), 0.02)), dtype="float32")
            >>> round(float(image.mean()), 3)
            0.02
        """
        if isinstance(capture, str | os.PathLike) and not is_whole_image_file(capture):
            capture = open_measurements(capture, self.sensing, self.name, options.get("size"))
        if isinstance(clip := capture, Clip):
            images = ReiterableFrames(
                lambda: (result.image for result in self.stream(clip, on, **options))
            )
            return Video(images, clip.fps)
        return self.decode(clip, on, **options).image

    def decode(
        self, capture: MeasurementSource | WholeImageCapture, on: str | None = None, **options: Any
    ) -> DecodeResult:
        """Decode one image as `reconstruct` does, and return its residual and cycle count too."""
        if isinstance(capture, Clip):
            raise FewpixError("`decode` takes a still; give a clip to `stream` or `reconstruct`")
        (result,) = self.stream([capture], on, **options)
        return result

    def stream(
        self,
        captures: Iterable[MeasurementSource | WholeImageCapture]
        | Capture
        | WholeImageCapture
        | PathLike,
        on: str | None = None,
        *,
        size: Size | None = None,
        board: str | None = None,
        ip: PathLike | None = None,
        calibration: Calibration | PathLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> Iterator[DecodeResult]:
        """Decode a sequence of captures lazily, in order.

        Args:
            captures: A clip, its path, or any iterable of captures or bare measurements. Each frame
                of a `temporal` clip is decoded with those before it.
            on: The target: "fixed", "float", "hls", "rtl", "sim-board" or "board". The default is
                "fixed" for tiles, and "float" for whole-image patterns. Of those, only Hadamard
                runs on the other targets, with a `hadamard` model.
            size: The (height, width) of bare measurements; by default the whole tile grid.
            board: The board for which a hardware target compiles its design.
            ip: A design directory from `synth`, which a hardware target runs instead.
            calibration: Replaces the calibration that a capture carries.
            dtype: uint8, uint16, or float32, which is in the measurements' units and unclipped. The
                default is uint8, or float32 for a cube.

        Raises:
            FewpixError: A capture has other kernels or out-of-range measurements, or the target
                cannot run.
        """
        if isinstance(captures, str | os.PathLike) and not is_whole_image_file(captures):
            captures = open_measurements(captures, self.sensing, self.name, size)
        if isinstance(captures, Capture | WholeImageCapture | str | os.PathLike):
            captures = [captures]
        check_target("fixed" if on is None else on)
        tile_dtype = validate_dtype(np.uint8 if dtype is None else dtype)
        override = None if calibration is None else Calibration.load(calibration)
        is_temporal = isinstance(captures, Clip) and captures.temporal
        decode_tiles = decode_temporal_frames if is_temporal else decode_captures

        def decode_group(is_whole_image: bool, group: Iterable[Any]) -> Iterator[DecodeResult]:
            if is_whole_image:
                return self._stream_whole_image(group, on, size, board, ip, override, dtype)
            frames = (convert_to_capture(x, self.sensing, self.name, size) for x in group)
            calibrated = (frame.apply_calibration(override) for frame in frames)
            return decode_tiles(self, calibrated, on or "fixed", board, ip, tile_dtype)

        sources = (
            Capture.load(cast(PathLike, x)) if is_whole_image_file(x) else x for x in captures
        )
        groups = groupby(sources, lambda source: isinstance(source, WholeImageCapture))
        return (result for key, group in groups for result in decode_group(key, group))

    def export(self, path: PathLike, size: Size | None = None) -> None:
        """Write the fixed-point decoder as QONNX, for images of `size` (by default 512x512)."""
        export_qonnx(self.decoder, self.sensing.tiling, path, size)

    def save(self, path: PathLike) -> None:
        """Write the model to a `.fewpix` file."""
        write_model_file(path, self, self.reference, self.recipe)

    def _stream_whole_image(
        self,
        captures: Iterable[WholeImageCapture],
        on: str | None,
        size: Size | None,
        board: str | None,
        ip: PathLike | None,
        calibration: Calibration | None,
        dtype: DTypeLike | None,
    ) -> Iterator[WholeImageReconstruction]:
        """Decode whole-image captures, for the arguments of `stream`."""
        # This loads SciPy's solvers, which a model of tiles does not need.
        from fewpix.targets.whole_image import decode_as_tiles, decode_by_projection

        captures = (x.require_size(size).attach_calibration(calibration) for x in captures)
        if on in (None, "float") and ip is None:
            return decode_by_projection(self.projected_decoder, captures, dtype)
        return decode_as_tiles(Request(self, board, ip), captures, on or "float", dtype)

    def _create_scan[ScanType: Scan](
        self,
        scan_type: type[ScanType],
        size: Size | Capture | PathLike,
        ratio: float | None,
        on: str = "fixed",
        board: str | None = None,
        ip: PathLike | None = None,
        calibration: Calibration | PathLike | None = None,
        **options: Any,
    ) -> ScanType:
        """Return a new scan of `scan_type`, for the arguments of `start_scan`."""
        policy = self._require_policy("a scan")
        check_target(on)
        source = load_tile_capture(size) if isinstance(size, str | os.PathLike) else size
        if calibration is not None:
            options["calibration"] = Calibration.load(calibration)
        decode = partial(self.reconstruct, on=on, board=board, ip=ip)
        options["model"] = self.name
        return cast(
            ScanType, scan_type.start(self.sensing, policy, decode, source, ratio, **options)
        )

    def _require_policy(self, feature: str) -> SamplingPolicy:
        """Return `policy`. Raise FewpixError, naming the `feature` that needs it, if it is None."""
        if self.policy is None:
            raise FewpixError(
                f"{self.name} has fixed patterns, at a ratio of {self.rate:.2%}; {feature} needs "
                'an adaptive model, such as `model="adaptive-fast"`'
            )
        return self.policy


def load(model: PathLike) -> Model:
    """Load a shipped model by its name, or a `.fewpix` file by its path.

    Example:
        >>> load("fast-10").rate
        0.1015625
    """
    spec, reference, recipe = read_model_file(model)
    return Model(spec.name, spec.sensing, spec.decoder, reference, recipe, policy=spec.policy)


def find_model_for_capture(capture: Capture) -> Model:
    """Return the shipped model that `capture` names, or else the first that has its kernels."""
    # The names of the fixed-pattern models end in their ratio.
    ranks = {name: name[-1].isdigit() == bool(capture.basis) for name in shipped()}
    for name in sorted(ranks, key=lambda name: (name != capture.model, ranks[name])):
        if (model := load(name)).sensing.identity == capture.sensing.identity:
            return model
    raise FewpixError(
        f"no shipped model has the kernels of this capture ({capture.model or 'unnamed'}, "
        f'{capture.sensing.identity}); decode it with `baseline="mmse"`, with `model=` and '
        "its model file, or with a model from `fewpix fit --kernels CAPTURE`"
    )
