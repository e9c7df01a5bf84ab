"""Writing patterns to a directory as SLM frames, and estimating their number and size."""

import io
import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, list_files, open_atomic
from fewpix.optics.basis_manifest import INDICES_FILE, BasisManifest, read_basis_record
from fewpix.optics.basis_patterns import BasisPatterns, WholeImagePatterns
from fewpix.sensing.band_correction import check_calibration
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.manifest import FORMAT, KERNELS_FILE, MANIFEST_FILE, PatternDirectory
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.slm import PLANES, Slm, pack_bit_planes

type AnyPatterns = Patterns | WholeImagePatterns

FORMATS = ("png", "bmp")
_FRAME_DIRECTORY, _PACKED_DIRECTORY = "frames", "packed"
_DISK_BLOCK_BYTES = 4096
# The number of frames from which the size of the files is extrapolated.
_SAMPLE_COUNT = 8
# Only a DMD exceeds this frame rate, and it displays a grey frame as a sequence of bit planes.
_MAX_GREY_HZ, _GREY_BIT_PLANES = 2000, 8


@dataclass(frozen=True)
class Cost:
    """The resources that a set of patterns requires.

    Attributes:
        rate: The sampling ratio, border tiles included.
        exposures: The number of exposures.
        binary: Whether every frame is binary.
        disk_bytes: The estimated size of the frame files.
    """

    rate: float
    exposures: int
    binary: bool
    disk_bytes: int

    def count_bit_planes(self, speed_hz: float) -> int:
        """Return the number of SLM frames per exposure, at a frame rate of `speed_hz`."""
        return 1 if self.binary or speed_hz <= _MAX_GREY_HZ else _GREY_BIT_PLANES


def estimate_cost(patterns: AnyPatterns, slm: Slm | None = None, format: str = "png") -> Cost:
    """Return the cost of `patterns`. The file size is extrapolated from eight frames."""
    patterns, display = _adapt_to_slm(patterns, slm)
    samples: Iterable[np.ndarray] = islice(patterns.iterate_frames(), _SAMPLE_COUNT)
    if isinstance(patterns, WholeImagePatterns):
        # The first frames are the coarsest, and would underestimate the size.
        indices = np.linspace(0, patterns.exposure_count - 1, _SAMPLE_COUNT, dtype=int)
        samples = (patterns.render_frames(index)[0] for index in indices[:, None])
    sizes = (len(_encode_frame(display.to_drive_levels(frame), format)) for frame in samples)
    blocks = [-(-size // _DISK_BLOCK_BYTES) for size in sizes]
    exposures, binary = patterns.exposure_count, patterns.binary
    file_count = exposures * (1 + 3 * binary / len(PLANES))
    disk_bytes = int(np.mean(blocks) * _DISK_BLOCK_BYTES * file_count)
    return Cost(patterns.sampling_ratio, exposures, binary, disk_bytes)


def write_patterns(
    patterns: AnyPatterns,
    folder: PathLike,
    slm: Slm | None = None,
    format: str = "png",
    calibration: Calibration | PathLike | None = None,
) -> None:
    """Write the SLM frames of `patterns` and their manifest to a directory, atomically.

    Binary frames are also written packed, 24 to an RGB frame.

    Args:
        patterns: A model's patterns, or whole-image patterns such as `BasisPatterns`.
        folder: The output directory. It must be new, empty, or contain only earlier patterns,
            which are replaced.
        slm: The SLM's geometry and look-up table. The default has the size of the image.
        format: "png" or "bmp".
        calibration: Provides the look-up table. If it is for these kernels, this size and this
            detector, it is also stored in the manifest, and from there in each capture.

    Raises:
        FewpixError: The image does not fit on the SLM, `slm.table` contradicts `calibration`,
            `folder` contains other files, or the disk has too little free space.
    """
    slm, corrections = prepare_display(patterns, slm, calibration)
    cost = estimate_cost(patterns, slm, format)
    previous_files = _list_pattern_files(Path(folder))
    _check_output_directory(Path(folder), previous_files, cost.disk_bytes)
    patterns, display = _adapt_to_slm(patterns, slm)
    with open_atomic(folder, previous_files) as directory:
        _write_frames(patterns, display, directory, format)
        files, packed_files = _generate_file_names(cost.exposures, cost.binary, format)
        if isinstance(patterns, WholeImagePatterns):
            keys = {
                "file_format": format,
                **({"packed": {"planes": PLANES}} if cost.binary else {}),
            }
            BasisManifest(patterns, **corrections).save(directory, slm, keys)
        else:
            keys = (
                {"packed": {"files": list(packed_files), "planes": PLANES}} if cost.binary else {}
            )
            manifest = replace(patterns.build_manifest(), **corrections)
            manifest.save(directory, slm, list(files), keys)


def list_frame_files(directory: PathLike) -> list[Path]:
    """Return the frames of any pattern directory, in display order.

    Raises:
        FewpixError: The manifest is missing or invalid.
    """
    if (record := read_basis_record(directory)) is None:
        return list(PatternDirectory.load(directory).files)
    count, format = BasisManifest.load(directory).patterns.exposure_count, record.get("file_format")
    _check_format(format)
    return [Path(directory, name) for name in _generate_file_names(count, False, str(format))[0]]


def prepare_display(
    patterns: AnyPatterns, slm: Slm | None, calibration: Calibration | PathLike | None
) -> tuple[Slm, dict[str, Any]]:
    """Return the SLM that displays `patterns`, and the manifest's `table` and `calibration`.

    The arguments and the errors are those of `write_patterns`.
    """
    if slm is None and isinstance(patterns, BasisPatterns):
        slm = Slm(magnification=patterns.magnification)
    slm, compatible = (slm or Slm()).resolve_geometry(patterns.size), None
    if calibration is not None:
        calibration = Calibration.load(calibration)
        if slm.table != Slm().table:
            calibration.check_table(slm.table)
        slm = replace(slm, table=calibration.table.tolist())
        compatible = None if find_calibration_mismatch(patterns, calibration) else calibration
    return slm, {"table": None if patterns.binary else slm.table, "calibration": compatible}


def find_calibration_mismatch(patterns: AnyPatterns, calibration: Calibration) -> str | None:
    """Return why only the look-up table of `calibration` applies to `patterns`, or else None."""
    try:
        if isinstance(patterns, WholeImagePatterns):
            check_calibration(calibration, patterns.size)
        else:
            calibration.check_compatible(patterns.sensing, patterns.size, patterns.layout.detector)
    except FewpixError as error:
        return str(error)
    return None


def _adapt_to_slm(patterns: AnyPatterns, slm: Slm | None) -> tuple[AnyPatterns, Slm]:
    """Return the result of `WholeImagePatterns.adapt_to_slm` for any `patterns`."""
    if isinstance(patterns, WholeImagePatterns):
        return patterns.adapt_to_slm(slm)
    return patterns, (slm or Slm()).resolve_geometry(patterns.size)


def _write_frames(patterns: AnyPatterns, display: Slm, directory: Path, format: str) -> None:
    """Write each frame to the new `directory`, and binary frames also as packed bit planes."""
    count, binary = patterns.exposure_count, patterns.binary
    files, packed_files = _generate_file_names(count, binary, format)
    for name in (_FRAME_DIRECTORY, _PACKED_DIRECTORY)[: 1 + binary]:
        (directory / name).mkdir(parents=True)
    frames = patterns.iterate_frames()
    progress = tqdm(frames, total=count, unit="frame", delay=1, leave=False, disable=None)
    for group in batched(progress, len(PLANES), strict=False):
        for frame in group:
            data = _encode_frame(display.to_drive_levels(frame), format)
            (directory / next(files)).write_bytes(data)
        if binary:
            data = _encode_frame(display.embed_frame(pack_bit_planes(group)), format)
            (directory / next(packed_files)).write_bytes(data)


def _generate_file_names(count: int, binary: bool, format: str) -> tuple[Iterator[str], ...]:
    """Return the zero-padded, numbered names of `count` frames, and those of the packed frames."""

    def generate_names(directory: str, count: int) -> Iterator[str]:
        digit_count = max(len(str(count)), 6)
        return (f"{directory}/{index:0{digit_count}}.{format}" for index in range(count))

    packed_count = -(-count // len(PLANES)) if binary else 0
    return generate_names(_FRAME_DIRECTORY, count), generate_names(_PACKED_DIRECTORY, packed_count)


def _check_format(format: object) -> None:
    if format not in FORMATS:
        raise FewpixError(f"frames are written as {' or '.join(FORMATS)}, not {format!r}")


def _encode_frame(frame: np.ndarray, format: str) -> bytes:
    """Return the bytes of an image file of `frame`."""
    _check_format(format)
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, format, compress_level=1)
    return buffer.getvalue()


def _list_pattern_files(directory: Path) -> set[str]:
    """Return the files that `write_patterns` wrote to `directory`, according to its manifest."""
    try:
        record = json.loads((directory / MANIFEST_FILE).read_bytes())
        if "frames" in record:
            names = [KERNELS_FILE, *(frame["file"] for frame in record["frames"])]
            names += record.get("packed", {}).get("files", ())
        else:
            count = BasisManifest.load(directory).patterns.exposure_count
            generators = _generate_file_names(count, "packed" in record, record["file_format"])
            names = [*chain(*generators), *[INDICES_FILE] * bool(record["basis"])]
        is_manifest = record["format"] == FORMAT
        return {MANIFEST_FILE, *names}.intersection(list_files(directory) if is_manifest else ())
    except FewpixError, OSError, ValueError, KeyError, TypeError, AttributeError:
        return set()


def _check_output_directory(directory: Path, previous_files: set[str], byte_count: int) -> None:
    """Raise FewpixError unless `directory` has only `previous_files`, and `byte_count` free bytes.

    Any other file may be a recording of the earlier patterns, which cannot be decoded without them.
    """
    if directory.is_file():
        raise FewpixError(f"{directory} is a file; give a directory for the patterns")
    if others := set(list_files(directory)) - previous_files:
        raise FewpixError(f"{directory} holds {min(others)}; write the patterns to a new directory")
    absolute = directory.resolve()
    free = shutil.disk_usage(next(filter(Path.exists, (absolute, *absolute.parents)))).free
    if byte_count > free:
        raise FewpixError(f"the frames need about {byte_count >> 20} MiB; {free >> 20} MiB is free")
