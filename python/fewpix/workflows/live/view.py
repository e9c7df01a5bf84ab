"""The live view's loop. Acquisition has the calling thread, which device libraries may require."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import check_image_name, write_image
from fewpix.io.recording_format import RecordingFormat
from fewpix.model import Model, load
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.camera import Region
from fewpix.optics.saturation import check_full_scale
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.slm import Slm
from fewpix.workflows.compare_inputs import load_scenes
from fewpix.workflows.live.buffer import RollingBuffer
from fewpix.workflows.live.dashboard import Dashboard
from fewpix.workflows.live.follow import FILE_OPTIONS, stream_file
from fewpix.workflows.live.monitor import LiveStatus, Monitor
from fewpix.workflows.live.page import serve_page
from fewpix.workflows.live.sequence import PatternSequence, create_sequence, load_sequence
from fewpix.workflows.live.sources import SampleStream, stream_bench, stream_device

# The least number of seconds between two updates of the view.
_UPDATE_INTERVAL = 0.08
# The seconds for which the decoder's thread may keep the interpreter lock from the acquisition.
_SWITCH_INTERVAL = 2e-5
# The fields of `RecordingFormat` that describe a stream of samples.
_STREAM_OPTIONS = {"samples", "skip", "positive_first", "negative_first", "subtracted", "unpaired"}
_STREAM_OPTIONS |= {"spectra", *FILE_OPTIONS}


def live(
    *,
    bench: Bench | PathLike | None = None,
    scene: PathLike | None = None,
    speed: float | None = None,
    device: Any = None,
    follow: PathLike | None = None,
    patterns: PathLike | None = None,
    model: Model | PathLike | None = None,
    slm: Slm | None = None,
    calibration: Calibration | PathLike | None = None,
    full_scale: float | None = None,
    region: Region | None = None,
    frames: int | None = None,
    output: PathLike | None = None,
    port: int | None = None,
    on_serve: Callable[[str], object] | None = None,
    on_update: Callable[[LiveStatus], object] | None = None,
    **options: Any,
) -> LiveStatus:
    """Show the image as measurements arrive, frame after frame, until Ctrl-C or `frames` frames.

    Each new measurement replaces that of the frame before. A thread decodes the latest ones, and
    skips whatever it has no time for.

    Args:
        bench: The virtual bench, the source without `device` or `follow`; by default "lab".
        scene: Its image file; by default a sample photograph.
        speed: Its exposures per second; by default the bench's.
        device: An object or module with a `display` and a `detector`, as for `acquire`, or with a
            function `expose(frame)`; that pair or that function; or the Python file or the
            "module:name" of one. Its `close` function, if it has one, is called at the end.
        follow: A text, raw or `.npy` recording that another program is writing.
        patterns: The pattern directory of `follow`.
        model: The model whose patterns are displayed or, with a basis, which decodes them.
        slm: The geometry and the look-up table of the SLM.
        calibration: As for `write_patterns`.
        full_scale: As for `Exposures.read`, as is `region`.
        frames: The number of frames after which to stop.
        output: An image file, which each update of the view replaces atomically.
        port: The port on 127.0.0.1 on which to serve the view; 0 is any free one.
        on_serve: Is called with the page's URL.
        on_update: Is called with each `LiveStatus`, in the decoder's thread.
        **options: `basis`, `size`, `ratio`, `order`, `levels`, `steps` and `dither`, as for
            `BasisPatterns.create`: by default Hadamard at 32x32 and 0.25. For a model, `detector`
            and `multiplex`. For `follow`, the fields of `RecordingFormat` that suit a stream.

    Returns:
        The status of the last measurements.

    Raises:
        FewpixError: An argument is invalid, the device fails, or `frames` frames give no image.

    Example:
        >>> status = live(bench="ideal", speed=1e6, size=(16, 16), frames=2)
        >>> status.frames, status.image.shape
        (2, (16, 16))
    """
    recording = RecordingFormat.pop_from(options)
    bench_options = {"bench": bench, "scene": scene, "speed": speed}
    _check_sources(device, follow, patterns, bench_options, recording, options | {"slm": slm})
    check_full_scale(full_scale)
    if frames is not None and frames < 1:
        raise FewpixError(f"`frames=` must be at least 1, not {frames}")
    if output is not None:
        check_image_name(output, np.dtype(np.uint8))
    model = model if model is None or isinstance(model, Model) else load(model)
    if follow is not None and patterns is not None:
        sequence = load_sequence(patterns, model, calibration)
        stream = stream_file(Path(follow), recording)
    elif device is not None:
        sequence = create_sequence(model, slm, calibration, **options)
        stream = stream_device(sequence, device)
    else:
        bench = load_bench(bench or "lab")
        detector = options.pop("detector", bench.detector)
        bench = replace(bench, speed=bench.speed if speed is None else speed, detector=detector)
        sequence = create_sequence(model, slm, calibration, detector=detector, **options)
        assert sequence.patterns
        pixels = load_scenes(scene, sequence.patterns.size, 1)[0] / 255
        stream, full_scale = stream_bench(sequence, bench, pixels), full_scale or bench.full_scale
    buffer = _create_buffer(sequence, recording)
    names = set(recording.list_specified_options()) - set(FILE_OPTIONS)
    read_options = {name: getattr(recording, name) for name in names}
    read_options |= {"full_scale": full_scale, "region": region}
    monitor = Monitor(sequence, buffer.length, read_options)
    with _open_outputs(str(sequence), output, port, on_serve, on_update) as publish_status:

        def update_view() -> None:
            publish_status(monitor.update_status(buffer.take_snapshot()))

        is_complete = _run_threads(stream, buffer, frames, update_view)
    if is_complete and monitor.status.image is None:
        raise FewpixError(monitor.status.message)
    return monitor.status


def _check_sources(
    device: Any,
    follow: PathLike | None,
    patterns: PathLike | None,
    bench_options: dict[str, Any],
    recording: RecordingFormat,
    pattern_options: dict[str, Any],
) -> None:
    """Raise FewpixError unless the arguments of `live` select one source, and all apply to it."""
    sources = [name for name, x in (("device", device), ("follow", follow)) if x is not None]
    sources += [name for name, value in bench_options.items() if value is not None][:1]
    if len(sources) > 1:
        raise FewpixError(f"give `{sources[0]}=` or `{sources[1]}=`, not both")
    if (follow is None) != (patterns is None):
        raise FewpixError("`follow=` and `patterns=`, the directory of its frames, need each other")
    for name, value in pattern_options.items():
        if follow is not None and value is not None:
            raise FewpixError(f"`patterns=` determines the frames; omit `{name}=`")
    for name in recording.list_specified_options():
        if name not in _STREAM_OPTIONS:
            raise FewpixError(f"`{name}=` does not apply to a live view")
        if follow is None and name != "spectra":
            raise FewpixError(f"`{name}=` needs `follow=`")


def _create_buffer(sequence: PatternSequence, recording: RecordingFormat) -> RollingBuffer:
    patterns = sequence.basis_patterns
    has_pairs = not patterns or patterns.is_differential
    is_halved = has_pairs and (recording.subtracted or recording.unpaired)
    samples_per_exposure = Fraction(recording.samples, 1 + is_halved)

    def count_usable(sample_count: int) -> int:
        exposure_count = sequence.count_usable_exposures(sample_count // samples_per_exposure)
        return int(exposure_count * samples_per_exposure)

    return RollingBuffer(int(sequence.exposure_count * samples_per_exposure), count_usable)


@contextmanager
def _open_outputs(
    title: str,
    output: PathLike | None,
    port: int | None,
    on_serve: Callable[[str], object] | None,
    on_update: Callable[[LiveStatus], object] | None,
) -> Iterator[Callable[[LiveStatus], None]]:
    """Yield a function that sends a status to the outputs that the arguments of `live` select."""
    dashboard = Dashboard(title)
    with ExitStack() as stack:
        server = None if port is None else stack.enter_context(serve_page(port))

        def publish_status(status: LiveStatus) -> None:
            if server or output is not None:
                picture = dashboard.render_status(status)
                if server:
                    server.picture = picture
                if output is not None:
                    write_image(output, picture)
            if on_update:
                on_update(status)

        if server and on_serve:
            on_serve(server.url)
        yield publish_status


def _run_threads(
    stream: SampleStream, buffer: RollingBuffer, frames: int | None, update: Callable[[], None]
) -> bool:
    """Fill `buffer` while a thread calls `update`, and once more at the end.

    Returns:
        True after `frames` frames, and False after Ctrl-C.
    """
    stop_event, limit = Event(), frames and frames * buffer.length

    def update_until_stopped() -> None:
        while not stop_event.is_set():
            start = time.monotonic()
            update()
            stop_event.wait(start + _UPDATE_INTERVAL - time.monotonic())
        update()

    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "the run stopped early")
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL)
        worker = stack.enter_context(ThreadPoolExecutor(1)).submit(update_until_stopped)
        stack.callback(stop_event.set)
        with suppress(KeyboardInterrupt), closing(stream):
            for samples in stream:
                if samples is None:
                    buffer.clear()
                else:
                    buffer.append_samples(samples[: limit and limit - buffer.sample_count])
                if worker.done() or buffer.sample_count == limit:
                    break
    worker.result()
    return buffer.sample_count == limit
