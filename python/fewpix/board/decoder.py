"""The driver of the decoder IP, which reconstructs images from captures on the FPGA."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from fewpix.board.design import Design, Weights, get_weights_path
from fewpix.board.dma import check_timeout
from fewpix.board.errors import BoardError, MismatchError
from fewpix.board.overlay import program_overlay
from fewpix.board.registers import MAX_HEIGHT, Register, Status
from fewpix.board.transport import DmaTransport, Packet
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture, is_whole_image_file, load_tile_capture, read_capture
from fewpix.sensing.clip import Clip
from fewpix.sensing.normalisation import (
    DecoderFrame,
    DecoderInput,
    NormalisedCapture,
    validate_dtype,
)
from fewpix.sensing.operator import Size, validate_size
from fewpix.sensing.policy import SamplingPolicy
from fewpix.sensing.scan import Scan
from fewpix.sensing.video_filter import TemporalDecoder
from fewpix.sensing.video_scan import VideoScan
from fewpix.sensing.walsh_image import WalshImage

Frame = Capture | np.ndarray | PathLike
_ScanType = TypeVar("_ScanType", bound=Scan)


class Decoder:
    """Program the board with a design, and decode captures on it. It is not thread-safe.

    Use it as a context manager, or call `close`, to free the DMA buffers.

    Args:
        folder: The design directory that `fewpix synth` wrote.
        model: The initial model, as for `load`. By default, the one in the bitstream.
        timeout: The timeout of each wait for the hardware, in seconds. By default, 1 s plus
            1,000 clock cycles per pixel.

    Attributes:
        design: The content of `design.json`.
        weights: The loaded weights.
        overlay: The `pynq.Overlay`.
        clock_mhz: The actual fabric clock frequency.
        clipped: The number of measurements of the latest image that were out of range.

    Raises:
        NoBoardError: There is no pynq, no board or no loadable bitstream.
        MismatchError: The bitstream, `design.json`, the weights or the clock do not match.
    """

    def __init__(
        self,
        folder: PathLike = ".",
        model: Weights | PathLike | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        check_timeout(timeout)
        self.directory, self.design = Path(folder).absolute(), Design.load(folder)
        if self.design.is_video:
            raise FewpixError(
                f"{folder} has a video output, for a VDMA or a video pipeline; the driver needs a "
                "design that was built without `video=True`"
            )
        self.weights = self._resolve_weights(model or Path(self.design.model).name)
        self.clipped = 0
        self.overlay, self.clock_mhz = program_overlay(self.directory, self.design)
        self.transport = DmaTransport(self.overlay, self.design, timeout)
        self._mmio = self.overlay.fewpix.mmio
        self.prepare_hardware()

    def __enter__(self) -> Decoder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Discard any frames in flight and free the DMA buffers. The bitstream stays loaded."""
        self.transport.close()

    @property
    def models(self) -> list[str]:
        """The names that `load` accepts: the models with weights for this design."""
        paths = get_weights_path(self.directory, "*").parent.glob("*.npz")
        identity = self.design.identity
        return sorted(path.stem for path in paths if Weights.load(path).design == identity)

    def load(self, model: Weights | PathLike) -> None:
        """Load another model's weights, without a new bitstream. This ends any open stream.

        Args:
            model: One of `models`, a weights file, or a `Weights`.

        Raises:
            MismatchError: The weights are for another design, or this is a Vitis build.
        """
        weights = self._resolve_weights(model)
        self.transport.make_idle()
        self._upload_weights(weights)
        self.weights = weights

    def reconstruct(
        self,
        frame: Frame,
        size: Size | None = None,
        calibration: Calibration | PathLike | None = None,
        dtype: DTypeLike = np.uint8,
    ) -> np.ndarray:
        """Reconstruct one image.

        Args:
            frame: A `Capture`, a capture file, or measurements of shape (tile rows, tile
                columns, M), with a leading axis of 3 for colour. A `hadamard` model also takes the
                capture file of whole-image Hadamard patterns.
            size: The image's (height, width), for an array of measurements. By default, the
                full size of its tile grid.
            calibration: A `Calibration` or its file, which overrides the capture's.
            dtype: uint8, uint16, or float32 for the unclipped scene in the measurements' units,
                where 1 is white.

        Returns:
            A new array of shape (height, width) or (height, width, 3).

        Raises:
            MismatchError: The frame does not match the weights, or exceeds the design's limits.
            BoardError: The hardware failed. The driver has already reset it.
        """
        (image,) = self.stream([frame], size, calibration, dtype)
        return image

    def stream(
        self,
        frames: Iterable[Frame],
        size: Size | None = None,
        calibration: Calibration | PathLike | None = None,
        dtype: DTypeLike = np.uint8,
    ) -> Iterator[np.ndarray]:
        """Yield the image of each of `frames`, in order. The size may change with any frame.

        The next frame is sent while the current one is decoded, so `frames` is read one element
        ahead. A dim frame is decoded twice, which suspends that overlap. Any later call on this
        decoder ends the stream. The other arguments and the errors are those of `reconstruct`.

        The frames of a temporal `Clip` are decoded one at a time, each with those before it.
        """
        if isinstance(frames, Capture | str | os.PathLike):
            raise FewpixError("`stream` takes an iterable of frames; give one to `reconstruct`")
        override = None if calibration is None else Calibration.load(calibration)
        image_dtype, is_exhausted = validate_dtype(dtype), False
        if isinstance(frames, Clip) and frames.temporal:
            temporal = TemporalDecoder(self._get_policy(), self.reconstruct)
            captures = (self.validate_capture(frame, size) for frame in frames)
            for capture in (frame.apply_calibration(override) for frame in captures):
                image = temporal.decode_frame(capture, image_dtype)
                self.clipped = sum(plane.clip_to_limits()[1] for plane in capture.planes)
                yield image
            return
        prepared = (self._prepare_frame(frame, size, override, image_dtype) for frame in frames)
        in_flight: deque[DecoderFrame] = deque()

        def generate_inputs() -> Iterator[DecoderInput]:
            """Yield inputs up to a frame whose second pass depends on the output of its first."""
            nonlocal is_exhausted
            for frame in prepared:
                in_flight.append(frame)
                yield from frame.inputs
                # The transport reads one input ahead, so this runs before `submit_outputs` ends.
                if frame.is_metering:
                    return
            is_exhausted = True

        while not is_exhausted:
            with closing(self.decode_inputs(generate_inputs())) as outputs:
                for output in outputs:
                    frame = in_flight.popleft()
                    frame.submit_outputs(chain([output], outputs))
                    if frame.inputs:
                        frame.submit_outputs(list(self.decode_inputs(frame.inputs)))
                    self.clipped = frame.clipped
                    yield frame.image

    def start_scan(
        self, size: Size | Capture | PathLike, ratio: float | None = None, **options: Any
    ) -> Scan:
        """Start an adaptive scan, whose rounds the IP decodes. The policy runs on the processor.

        The arguments are those of `Model.start_scan`, without `on`, `board` and `ip`.

        Raises:
            MismatchError: The model is not adaptive, or the size exceeds the design's limits.
        """
        return self._create_scan(Scan, size, ratio, **options)

    def start_video_scan(self, size: Size, ratio: float | None = None, **options: Any) -> VideoScan:
        """Start the adaptive scan of a video. The arguments are those of `start_scan`."""
        return self._create_scan(VideoScan, size, ratio, **options)

    def check_scan_size(self, size: Size) -> None:
        """Raise MismatchError unless the model is adaptive, and the IP decodes a scan of `size`."""
        self._get_policy()
        # Between rounds, a scan decodes its whole tile grid.
        tiling = self.weights.sensing.tiling
        self.check_frame_size(tiling.get_full_size(tiling.count_tiles(validate_size(size))))

    def decode_inputs(self, inputs: Iterable[DecoderInput]) -> Generator[np.ndarray, None, None]:
        """Yield the IP's uint8 output for each of `inputs`, which must be normalised already.

        The measurements of `inputs` are quantised in place.
        """
        self.prepare_hardware()
        return self.transport.stream_packets(map(self._build_packet, inputs))

    def prepare_hardware(self) -> None:
        """End any open stream, and leave the IP idle with `weights` loaded."""
        self.transport.make_idle()
        # This also restores the weights after an interrupted load.
        if self._mmio.read(Register.WEIGHTS) != self.weights.identity:
            self._upload_weights(self.weights)

    def validate_capture(self, frame: Frame, size: Size | None = None) -> Capture:
        """Return `frame` as a `Capture`. Raise MismatchError unless this decoder can decode it."""
        sensing, model, design = self.weights.sensing, self.weights.model, self.design
        if isinstance(frame, str | os.PathLike):
            frame = read_capture(frame)
        if not isinstance(frame, Capture):
            frame = Capture.from_measurements(frame, sensing, size or design.fixed_size, model)
        try:
            frame.check_compatible(sensing, model, size)
        except FewpixError as error:
            raise MismatchError(str(error)) from error
        self.check_frame_size(frame.size)
        if design.fixed_size and frame.chroma_block not in (None, 1):
            raise MismatchError("a Vitis build decodes one frame size, and the chroma is smaller")
        return frame

    def check_frame_size(self, size: Size) -> None:
        """Raise MismatchError unless the IP and its DMA accept a frame of `size`."""
        (height, width), design = size, self.design
        if design.fixed_size and design.fixed_size != size:
            message = "this Vitis build decodes only {}x{} frames, not {}x{}"
            raise MismatchError(message.format(*design.fixed_size, height, width))
        if width > design.max_width:
            raise MismatchError(
                f"the frame width {width} exceeds this design's maximum of {design.max_width}; "
                f"build one with `fewpix synth --max-width {width}`"
            )
        max_bytes = self.transport.dma.max_transfer_bytes
        transfer_bytes = max(height * width, 2 * self.weights.count_input_values(size))
        if height > MAX_HEIGHT or transfer_bytes > max_bytes:
            raise MismatchError(
                f"a {height}x{width} frame is too large: the limits are {MAX_HEIGHT} rows, and "
                f"{max_bytes} bytes in one transfer of this design's DMA"
            )

    def _prepare_frame(
        self, frame: Any, size: Size | None, calibration: Calibration | None, dtype: np.dtype
    ) -> DecoderFrame:
        """Return the decoding of `frame`. Raise MismatchError unless this decoder can decode it."""
        if not is_whole_image_file(frame):
            capture = self.validate_capture(frame, size).apply_calibration(calibration)
            return NormalisedCapture(capture, dtype)
        if not (self.weights.basis and self.weights.basis.name == "walsh"):
            raise MismatchError(
                f"whole-image patterns need the design of a model with Walsh kernels, such as "
                f"`fewpix synth -m hadamard-fast`, not that of {self.weights.model}"
            )
        image = WalshImage(frame, dtype, calibration)
        if size and tuple(size) != image.size:
            raise MismatchError("the capture is {}x{}, not {}x{}".format(*image.size, *size))
        self.check_frame_size(image.size)
        return image

    def _get_policy(self) -> SamplingPolicy:
        """Return the loaded model's policy. Raise MismatchError if it has none."""
        if not self.weights.policy:
            raise MismatchError(
                f"{self.weights.model} has no sampling policy; this needs the design of an "
                "adaptive model, such as `fewpix synth -m adaptive-fast`"
            )
        return self.weights.policy

    def _create_scan(
        self,
        scan_type: type[_ScanType],
        size: Size | Capture | PathLike,
        ratio: float | None,
        calibration: Calibration | PathLike | None = None,
        **options: Any,
    ) -> _ScanType:
        source = load_tile_capture(size) if isinstance(size, str | os.PathLike) else size
        self.check_scan_size(source.size if isinstance(source, Capture) else source)
        options["calibration"] = None if calibration is None else Calibration.load(calibration)
        arguments = self.weights.sensing, self._get_policy(), self.reconstruct, source, ratio
        return cast(_ScanType, scan_type.start(*arguments, model=self.weights.model, **options))

    def _resolve_weights(self, model: Weights | PathLike) -> Weights:
        """Return the weights that `model` names, after checking that they match the design."""
        if not isinstance(model, Weights):
            bundled = get_weights_path(self.directory, str(model))
            path = bundled if bundled.stem == model and bundled.is_file() else Path(model)
            if not path.is_file():
                raise MismatchError(
                    f"{os.fspath(model)!r} is neither a weights file nor a model that this "
                    f"directory has weights for: {', '.join(self.models) or 'it has none'}"
                )
            model = Weights.load(path)
        if bool(model.basis) != self.design.is_masked:
            kinds = "fixed-pattern", "adaptive"
            raise MismatchError(
                f"this design decodes only {kinds[self.design.is_masked]} models, unlike the "
                f"{kinds[bool(model.basis)]} model {model.model}; run `fewpix synth` for that model"
            )
        if model.design != self.design.identity:
            raise MismatchError(
                f"the weights of {model.model} were packed for design {model.design:08x}, and "
                f"this is {self.design.identity:08x}; run `fewpix weights` for this directory"
            )
        if model.writes.shape[1:] != (2,) or not np.isin(model.writes[:, 0], list(Register)).all():
            raise MismatchError(f"the weights of {model.model} address unknown registers")
        return model

    def _upload_weights(self, weights: Weights) -> None:
        """Write `weights` if the design allows that, and verify the WEIGHTS register."""
        if is_loadable := self.design.has_loadable_weights:
            self._mmio.write(Register.STATUS, int(Status.REFUSED))
            for register, value in weights.writes.tolist():
                self._mmio.write(register, value)
            if self._mmio.read(Register.STATUS) & Status.REFUSED:
                raise BoardError(f"the decoder refused part of the weights of {weights.model}")
        if (loaded_identity := self._mmio.read(Register.WEIGHTS)) != weights.identity:
            reason = "" if is_loadable else "; a Vitis build loads no others"
            raise MismatchError(
                f"the decoder holds weights {loaded_identity:08x}, not those of {weights.model} "
                f"({weights.identity:08x}){reason}"
            )

    def _build_packet(self, plane: DecoderInput) -> Packet:
        """Quantise `plane.y` in place to the int16 range. The IP saturates to its input width."""
        y = plane.y
        y *= np.float32(2.0**self.weights.measurement_frac_bits)
        return Packet(np.rint(y, out=y).clip(-(2**15), 2**15 - 1, out=y).ravel(), plane.size)
