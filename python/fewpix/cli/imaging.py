"""The commands `measure`, `reconstruct` and `evaluate`."""

import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

import fewpix
from fewpix.cli import basis_options, options
from fewpix.cli.output import (
    format_capture,
    format_frame_count,
    format_scan,
    format_table,
    print_result,
    print_warning,
)
from fewpix.cli.recording import add_format_options
from fewpix.core.errors import FewpixError

if TYPE_CHECKING:
    from fewpix.sensing.capture import Capture
    from fewpix.sensing.clip import Clip
    from fewpix.sensing.scan import Scan
    from fewpix.whole_image.capture import WholeImageCapture
    from fewpix.workflows.reconstruct import DecodeSummary

_BASELINES = click.Choice(["inverse", "mmse", "tv"])
_DIM_LEVEL = 32  # An 8-bit image that peaks below this has visibly few grey levels.
_PSNR_TOLERANCE = 0.5  # A scan that ends more dB than this below its target gets a warning.
_resampled_size = options.build_size_option("With --basis, resample the image's centre to this.")


def _get_explicit_value(name: str) -> Any:
    """Return the value of the current command's option `name`, or None if it is the default."""
    context = click.get_current_context()
    is_default = context.get_parameter_source(name) is click.core.ParameterSource.DEFAULT
    return None if is_default else context.params[name]


@click.command("measure")
@click.argument("image")
@options.model
@basis_options.add_basis_options
@_resampled_size
@options.add_scan_options
@options.independent_frames
@click.option(
    "--previews", metavar="DIRECTORY", help="Write each round's image and error map there."
)
@options.target
@options.board
@options.ip
@options.noise
@options.bench
@options.calibration
@options.chroma
@options.fps
@options.bit_depth
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the noise.")
@options.build_output_option("CAPTURE.npz", "The capture to write.")
@options.as_json
def measure_scene(
    image: str, model: str, fps: float | None, output: str, as_json: bool, **settings: Any
) -> None:
    """Simulate the measurements of an image or a video, by a model's patterns or a --basis.

    A video is MP4, GIF, a TIFF stack or a directory of frames. An adaptive model decodes between
    its rounds, on the target --on.
    """
    from fewpix.io.video import has_image_suffix, read_image_or_video
    from fewpix.optics.measurement import get_sampling_label
    from fewpix.workflows.measure import pop_basis_options
    from fewpix.workflows.previews import list_previews, open_previews

    inputs = image, model, *map(settings.get, ("bench", "calibration", "board", "order"))
    previews = settings.pop("previews")
    replaced = [str(Path(previews, name)) for name in list_previews(previews)] if previews else []
    for path in (output, *replaced):
        options.check_distinct_output(path, *inputs)
    if has_image_suffix(output):
        raise FewpixError(f"a capture contains measurements, not an image; end {output} in .npz")
    scene = read_image_or_video(image, fps, bit_depth=settings.pop("bit_depth"))
    unused = {name: _get_explicit_value(name) for name in ("model", "on", "chroma", "previews")}
    patterns = pop_basis_options(basis := settings.pop("basis"), settings, **unused)
    if basis:
        patterns |= {name: settings[name] for name in ("noise", "seed", "bench", "calibration")}
        return _measure_basis(scene, basis, output, as_json, patterns)
    loaded = fewpix.load(model)
    is_video = isinstance(scene, fewpix.Video)
    if previews and (is_video or not loaded.is_adaptive):
        raise FewpixError("`previews=` needs an adaptive model and a still image")
    if loaded.is_adaptive:
        options.check_writable(output)
    record: dict[str, Any] = {
        "sampling": get_sampling_label(loaded.is_adaptive, settings["uniform"])
    }
    with open_previews(previews) if previews else nullcontext() as write_previews:

        def record_round(scan: Scan) -> None:
            record["rounds"] = max(record.get("rounds", 0), scan.round_count)
            if not (is_video or settings["uniform"]):
                record["estimated_psnr"] = scan.estimated_psnr
            if write_previews:
                write_previews(scan)

        result = loaded.measure(scene, on_round=loaded.is_adaptive and record_round, **settings)
        capture, prefix = _save_measurements(result, output, record)
    text = f"{output}: {prefix}{format_capture(capture)}{format_scan(record)}"
    print_result(as_json, record, text)
    if record.get("estimated_psnr", math.inf) < (settings["target_psnr"] or 0) - _PSNR_TOLERANCE:
        print_warning("the scan reached its ratio or its round count before `target_psnr=`")


def _measure_basis(scene: Any, basis: str, output: str, as_json: bool, settings: Any) -> None:
    """Measure the still `scene` with the keywords `settings` of `fewpix.measure`, and report it."""
    if isinstance(scene, fewpix.Video):
        raise FewpixError("`basis=` measures a still image, not a video")
    capture = fewpix.measure(scene, basis, **settings)
    record = {"sampling": "fixed", "basis": basis, "order": capture.operator.order}
    _save_measurements(capture, output, record)
    print_result(as_json, record, f"{output}: {_format_whole_image(capture)}")


def _format_whole_image(capture: WholeImageCapture) -> str:
    """Return the measurement count, size, sampling ratio and patterns of `capture`."""
    count = capture.measurement_count
    return f"{count} measurements of {capture}, {capture.rate:.2%}, with {capture.operator}"


def _save_measurements(
    result: Capture | Clip, output: str, record: dict[str, Any]
) -> tuple[Capture, str]:
    """Save `result` and describe it in `record`. Return its first frame, and a clip's length."""
    from fewpix.sensing.clip import Clip

    if not isinstance(result, Clip):
        result.save(output)
        capture, counts, fps, prefix = result, [result.measurement_count], None, ""
    else:
        from tqdm import tqdm

        def count_frames(frames: Iterable[Capture]) -> Iterator[Capture]:
            for frame in tqdm(frames, unit="frame", delay=1, leave=False, disable=None):
                counts.append(frame.measurement_count)
                yield frame

        counts, fps = [], result.fps
        replace(result, frames=count_frames(result)).save(output)
        capture = next(iter(Clip.load(output)))
        prefix = f"{format_frame_count(len(counts), fps)}, "
        prefix += (
            "each " if len(set(counts)) == 1 else f"{sum(counts)} measurements; the first has "
        )
    scale = fmean(counts) / counts[0] if counts[0] else 1
    record |= {"output": output, "height": capture.size[0], "width": capture.size[1], "fps": fps}
    record |= {"frames": len(counts), "readings": sum(counts), "rate": capture.rate * scale}
    record["readings_per_pixel"] = capture.readings_per_pixel * scale
    return capture, prefix


@click.command("reconstruct")
@click.argument("captures", metavar="CAPTURE...", nargs=-1, required=True)
@click.option(
    "-m", "--model", help="A shipped name or a file.  [default: the capture's, or whole-best]"
)
@click.option(
    "--on",
    metavar="TARGET",
    help="fixed, float, hls, rtl, sim-board or board.  [default: fixed; whole-image: float]",
)
@options.board
@options.ip
@options.build_size_option("The image size of bare measurements.  [default: the whole tile grid]")
@options.calibration
@click.option("--baseline", type=_BASELINES, help="Decode from the patterns, without a model.")
@click.option(
    "--noise",
    type=click.FloatRange(0),
    help="The noise in grey levels, for all but a fixed-pattern model.  [default: the capture's]",
)
@options.fps
@click.option(
    "--dtype",
    type=click.Choice(["uint8", "uint16", "float32"]),
    help="The pixel type. float32 is in the measurements' units, unclipped.  [default: uint8]",
)
@basis_options.add_pattern_options
@add_format_options
@options.build_output_option(
    "OUT.png",
    "PNG, TIFF or .npy; for a cube also .hdr; for a video MP4, GIF, TIFF, .npy or a directory.",
)
@options.as_json
def reconstruct_capture(
    captures: tuple[str, ...], output: str, as_json: bool, **settings: Any
) -> None:
    """Decode a capture, or bare measurements, into an image, a cube or a video.

    Bare measurements need their patterns: a model's, a --basis, or any --kernels. A directory of a
    model's measurement files is the frames of a video. Several files are repeated runs.
    """
    from fewpix.io.measurement_files import list_frame_files
    from fewpix.workflows.reconstruct import reconstruct_file

    paths = [
        x for path in captures for x in (list_frame_files(path) if Path(path).is_dir() else [path])
    ]
    names = "model", "calibration", "board", "kernels", "order", "wavelengths"
    order_file = (settings["order"] or "").partition(":")[2]
    options.check_distinct_output(output, *paths, *map(settings.get, names), order_file)
    summary = reconstruct_file(
        captures[0] if len(captures) == 1 else [*captures], output, **settings
    )
    result = summary.worst_frame
    assert result
    print_result(as_json, *_describe_decoding(summary, output))
    is_dim = result.image.dtype == "uint8" and summary.peak < _DIM_LEVEL
    if is_dim and not summary.files and result.capture.y.any():
        print_warning(
            f"the image peaks at grey level {summary.peak:g} of 255; --dtype uint16 or float32 "
            "keeps the levels of a dim scene"
        )
    if not result.explicable:
        print_warning(
            f"the measurement residual is {result.misfit:.0f} grey levels; check the measurements' "
            "order, signs and scale, the calibration and the illumination"
        )


def _describe_decoding(summary: DecodeSummary, output: str) -> tuple[dict[str, Any], str]:
    """Return the JSON record and the text that report `summary`."""
    from fewpix.whole_image.reconstruction import WholeImageReconstruction

    assert summary.worst_frame
    result, name, target = summary.worst_frame, summary.decoder_name, summary.target
    frame, residual, cycles = result.capture, result.misfit, summary.cycle_count
    height, width = frame.size
    pixel_count = summary.frame_count * height * width
    record = {"output": output, "model": name, "misfit": residual, "target": target}
    record |= {"height": height, "width": width, "pixels": pixel_count, "rate": frame.rate}
    record |= {"clipped": summary.clipped_count, "frames": summary.frame_count, "fps": summary.fps}
    length = f"{format_frame_count(summary.frame_count, summary.fps)}, " * summary.is_video
    description, notes = f"{length}{frame}", []
    if isinstance(result, WholeImageReconstruction):
        capture, files = result.capture, list(map(str, summary.files))
        record |= {"readings": capture.measurement_count, "patterns": str(capture.operator)}
        record |= {"bands": capture.band_count, "white": result.white, "files": files or [output]}
        description, pixel_count = _format_whole_image(capture), pixel_count * capture.band_count
        if result.dtype.kind == "u" and result.white != 1 and not files:
            notes.append(f"white is {result.white:.4g} in the measurements' units")
        if len(files) > 1:
            notes.append(f"wrote {', '.join(files)}")
    if summary.clipped_count:
        notes.append(f"{summary.clipped_count} measurements were clipped")
    if cycles:
        record |= {"cycles": cycles, "cycles_per_pixel": cycles / pixel_count}
        notes.append(f"{cycles} cycles, {cycles / pixel_count:.2f} per pixel")
    text = f"{output}: {description}, by {name} on {target}; "
    return record, "; ".join(
        [f"{text}measurement residual: {residual:.1f} grey levels RMS", *notes]
    )


@click.command("evaluate")
@click.argument("path", metavar="DIRECTORY_OR_FILE")
@options.model
@basis_options.add_basis_options
@_resampled_size
@options.add_scan_options
@options.independent_frames
@options.target
@options.board
@options.ip
@options.noise
@options.bench
@options.calibration
@options.chroma
@options.bit_depth
@click.option("--calibrate", is_flag=True, help="Calibrate the bench for each image size first.")
@click.option("--baseline", "baselines", type=_BASELINES, multiple=True, help="Also score this.")
@click.option("--video", "is_video", is_flag=True, help="A directory is the frames of one video.")
@options.as_json
def evaluate_model(path: str, model: str, is_video: bool, as_json: bool, **settings: Any) -> None:
    """Report PSNR and SSIM for an image, each image under a directory, or each frame of a video."""
    source = fewpix.Video.load(path, bit_depth=settings["bit_depth"]) if is_video else path
    if settings["basis"]:
        model, settings["on"] = _get_explicit_value("model"), _get_explicit_value("on")
    result = fewpix.evaluate(model, source, **settings)
    scores = (*result.images, result)
    columns = [
        ["image", *(score.name for score in result.images), "mean"],
        ["dB", *(f"{score.psnr:.2f}" for score in scores)],
        ["SSIM", *("-" if score.ssim is None else f"{score.ssim:.4f}" for score in scores)],
        ["ratio", *(f"{score.rate:.2%}" for score in scores)],
    ]
    if settings["basis"]:
        columns[1][0] = f"{result.model} dB"
    if result.readings_per_pixel != result.rate:
        columns.append(["per pixel", *(f"{score.readings_per_pixel:.3f}" for score in scores)])
    if result.rounds is not None:
        columns[1][0] = f"{result.sampling} dB"
        columns.append(["rounds", *(f"{score.rounds:.3g}" for score in scores)])
    for baseline in result.baselines:
        values = (f"{score.psnr:.2f}" for score in (*baseline.images, baseline))
        columns.append([f"{baseline.model} dB", *values])
    print_result(
        as_json, result.to_dict(), format_table(list(map(list, zip(*columns, strict=True))))
    )
