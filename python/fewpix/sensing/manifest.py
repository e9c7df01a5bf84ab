"""The manifest of a pattern directory, which maps its exposures to measurements."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, check_version, read_archive, write_archive
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.layout import Axis, DetectorLayout
from fewpix.sensing.multiplexing import Multiplexing
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.sensing.slm import Slm

# Version 2 adds `request`, and version 3 `groups` or a whole-image `basis`. Other manifests, and
# the kernels file, are written as version 1.
VERSION, _REQUEST_VERSION, _BASE_VERSION = 3, 2, 1
FORMAT = "fewpix-patterns"
MANIFEST_FILE = "manifest.json"
KERNELS_FILE = "kernels.npz"
# The key under which a frame's pair index is stored, by the purpose of the patterns.
_PAIR_INDEX_KEYS = {"image": "kernel", "calibration": "level"}
_REQUEST_PAIR_INDEX_KEY = "slot"


@dataclass(frozen=True, eq=False)
class Manifest:
    """The sequence of frames for one image. Frames are paired, with the negative one first.

    Attributes:
        purpose: "image" or "calibration".
        model: The name of the model that `sensing` belongs to.
        sensing: The operator that the frames implement.
        size: The image's (height, width).
        layout: The detector's geometry.
        pairs: (pairs, 3): the row phase, the column phase and the pair index, which is a kernel
            index, a grey level for calibration frames, or a slot for a request. They are in display
            order, unless `multiplexing` combines them.
        scales: (tile rows, tile columns, M); (tile rows, tile columns, 1) for calibration frames;
            or (n,) for a request. A measurement is its scale times the pair's difference in open
            pixels of white.
        table: The look-up table of the stored frames, or None if they are binary or not stored.
        calibration: The calibration that the frames were written with, if it is compatible with
            `sensing` and `size`.
        request: (n, 3): the tile row, tile column and kernel index of each measurement, or None if
            every tile displays every kernel.
        round_index: The number of rounds of the scan that precede `request`.
        scan_settings: The settings of that scan, as a JSON object.
        multiplexing: The groups of `pairs` that share frames, or None.
    """

    purpose: str
    model: str
    sensing: SensingOperator
    size: Size
    layout: DetectorLayout
    pairs: np.ndarray
    scales: np.ndarray
    table: Sequence[int] | None = None
    calibration: Calibration | None = None
    request: np.ndarray | None = None
    round_index: int = 0
    scan_settings: Mapping[str, Any] = field(default_factory=dict)
    multiplexing: Multiplexing | None = None

    @property
    def exposure_count(self) -> int:
        """The number of exposures, two for each pair."""
        return 2 * len(self.pairs)

    @property
    def max_group_size(self) -> int:
        """The largest number of multiplexed tiles in one frame, which is 1 without multiplexing."""
        return self.multiplexing.max_group_size if self.multiplexing else 1

    def select_calibration(self, calibration: Calibration | None) -> Calibration | None:
        """Return `calibration` or else `self.calibration`. Raise FewpixError if incompatible."""
        calibration = calibration or self.calibration
        if calibration:
            calibration.check_compatible(self.sensing, self.size, self.layout.detector)
            calibration.check_table(self.table)
        return calibration

    def sum_by_tile(self, values: np.ndarray) -> Iterator[tuple[Size, np.ndarray, np.ndarray]]:
        """Sum `values`, (pairs, ..., cell rows, cell columns), over the cells of each tile.

        Yields:
            The tile's (row, column), the pair indices of its phase, and the sums (pairs, ...).
        """
        phases = defaultdict(list)
        for index, (row, column, _) in enumerate(self.pairs.tolist()):
            phases[row, column].append(index)
        for phase, indices in phases.items():
            selected, pair_indices = values[indices], self.pairs[indices, 2]
            for tile in self.layout.list_lit_tiles(phase):
                cells = self.layout.get_tile_cells(tile)
                yield tile, pair_indices, selected[(..., *cells)].sum((-2, -1))

    @cached_property
    def request_pairs(self) -> np.ndarray:
        """(n,): the number of the pair that measures each row of `request`."""
        assert self.request is not None
        return self.layout.assign_pairs(self.request)[1]

    @cached_property
    def indices(self) -> np.ndarray:
        """(n, 3): the tile row, tile column and kernel index of each element of `scales`."""
        return np.argwhere(np.ones(self.scales.shape)) if self.request is None else self.request

    def sum_by_measurement(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, (pairs, cell rows, cell columns), over the cells of each measurement.

        The result has the shape of `scales`. `values` are variances, or flags such as saturation:
        a multiplexed measurement has the mean of its group, divided by the group's size.
        """
        if self.multiplexing:
            values = self.multiplexing.propagate_variances(values)
        return self._sum_cells(values)

    def _sum_cells(self, values: np.ndarray) -> np.ndarray:
        """Return `sum_by_measurement` of `values` that are in the order of `pairs`."""
        sums = np.zeros(self.scales.shape)
        if self.request is None:
            for tile, kernel_indices, tile_sums in self.sum_by_tile(values):
                sums[tile][kernel_indices] = tile_sums
            return sums
        top, bottom = np.array(self.layout.rows.cells)[self.request[:, 0]].T
        left, right = np.array(self.layout.columns.cells)[self.request[:, 1]].T
        for down, across in np.ndindex((bottom - top).max(), (right - left).max()):
            rows, columns = top + down, left + across
            valid = (rows < bottom) & (columns < right)
            sums[valid] += values[self.request_pairs[valid], rows[valid], columns[valid]]
        return sums

    def compute_measurements(self, differences: np.ndarray) -> np.ndarray:
        """Return the measurements, of the shape of `scales`, without a calibration's gains.

        `differences`, (pairs, cell rows, cell columns), is from `Levels.compute_difference`.
        """
        if self.multiplexing:
            differences = self.multiplexing.demultiplex(differences)
        return np.asarray(self._sum_cells(differences) * self.scales)

    def save(
        self, directory: Path, slm: Slm, files: Sequence[str], extra_keys: Mapping[str, Any]
    ) -> None:
        """Write the manifest and the kernels to `directory`. `files` names each frame, in order."""
        header, arrays = {"sensing": self.sensing.to_header()}, self.sensing.to_arrays()
        write_archive(directory / KERNELS_FILE, "kernels", _BASE_VERSION, header, arrays)
        version = _BASE_VERSION
        if self.request is not None:
            version = _REQUEST_VERSION
            request = {"request": self.request.tolist(), "pairs": self.request_pairs.tolist()}
            scan = {"round": self.round_index, "settings": self.scan_settings}
            extra_keys = {**extra_keys, **scan, **request}
        if self.multiplexing:
            groups = [members.tolist() for members in self.multiplexing.members]
            version, extra_keys = VERSION, {**extra_keys, "groups": groups}
        frames = ({**pair, "sign": sign} for pair in self._describe_pairs() for sign in (-1, 1))
        record = {
            "format": FORMAT,
            "version": version,
            "purpose": self.purpose,
            "model": self.model,
            "kernels": self.sensing.identity,
            "size": self.size,
            "detector": self.layout.detector,
            "rows": self.layout.rows.to_dict(),
            "columns": self.layout.columns.to_dict(),
            "slm": slm.to_dict(),
            **extra_keys,
            **({"calibration": self.calibration.to_dict()} if self.calibration else {}),
            "scales": self.scales.tolist(),
            "frames": [{"file": file, **frame} for file, frame in zip(files, frames, strict=True)],
        }
        (directory / MANIFEST_FILE).write_text(json.dumps(record) + "\n", encoding="utf-8")

    def _describe_pairs(self) -> list[dict[str, Any]]:
        """Return the keys that both frames of each pair have in the manifest, in display order."""
        if self.multiplexing:
            sizes = enumerate(map(len, self.multiplexing.members))
            return [{"group": index, "row": row} for index, size in sizes for row in range(size)]
        key = _PAIR_INDEX_KEYS[self.purpose] if self.request is None else _REQUEST_PAIR_INDEX_KEY
        return [{"phase": [row, column], key: index} for row, column, index in self.pairs.tolist()]


@dataclass(frozen=True, eq=False)
class PatternDirectory:
    """A directory that `write_patterns` wrote. `files` lists its frames in display order."""

    manifest: Manifest
    slm: Slm
    files: tuple[Path, ...]

    @classmethod
    def load(cls, directory: PathLike) -> PatternDirectory:
        """Read the manifest in `directory`. Raise FewpixError if it is missing or invalid."""
        path = Path(directory, MANIFEST_FILE)
        if not path.is_file():
            raise FewpixError(f"{directory} has no {MANIFEST_FILE}; give a directory of patterns")
        try:
            record = json.loads(path.read_bytes())
            if record["format"] != FORMAT:
                raise ValueError(f"its format is {record['format']!r}")
            check_version(path, "patterns", record["version"], VERSION)
            if "basis" in record:
                raise FewpixError(f"{directory} has whole-image patterns; give a model's patterns")
            slm = Slm.from_dict(record["slm"])
            table = None if "packed" in record else slm.table
            manifest = _parse_manifest(record, path.with_name(KERNELS_FILE), table)
            files = [Path(frame["file"]) for frame in record["frames"]]
            if any(file.is_absolute() or ".." in file.parts for file in files):
                raise ValueError("it lists frames outside its directory")
            slm = slm.resolve_geometry(manifest.size)
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise FewpixError(f"{path} is damaged or not a fewpix manifest: {error!r}") from error
        return cls(manifest, slm, tuple(Path(directory, file) for file in files))


def _parse_manifest(
    record: dict[str, Any], kernels_path: Path, table: Sequence[int] | None
) -> Manifest:
    """Return the manifest in the JSON object `record`. Raise ValueError if it is inconsistent."""
    with read_archive(kernels_path, "kernels", _BASE_VERSION) as (header, arrays):
        sensing = SensingOperator.from_stored(header["sensing"], arrays)
    if sensing.identity != record["kernels"]:
        raise ValueError(f"{kernels_path.name} contains other kernels")
    rows, columns = Axis.from_dict(record["rows"]), Axis.from_dict(record["columns"])
    layout, (height, width) = DetectorLayout(record["detector"], rows, columns), record["size"]
    purpose, request = record["purpose"], record.get("request")
    if request is not None:
        request = layout.validate_request(request, sensing.kernel_count)
    scales = np.array(record["scales"], np.float64)
    depth = sensing.kernel_count if purpose == "image" else 1
    if scales.shape != ((*layout.tiles, depth) if request is None else (len(request),)):
        raise ValueError(f"its scales have shape {scales.shape}")
    if request is None:
        expected = np.array([(*phase, i) for phase in layout.list_phases() for i in range(depth)])
    else:
        expected, pair_numbers = layout.assign_pairs(request)
    multiplexing = _parse_groups(record, len(expected)) if "groups" in record else None
    index_key = _PAIR_INDEX_KEYS[purpose] if request is None else _REQUEST_PAIR_INDEX_KEY
    pairs = expected if multiplexing else _parse_pairs(record["frames"], index_key)
    if request is not None:
        if not all(map(np.array_equal, (expected, pair_numbers), (pairs, record["pairs"]))):
            raise ValueError("its frames are not in the order of its request")
    elif purpose == "image" and sorted(pairs.tolist()) != expected.tolist():
        raise ValueError("it does not list each kernel once in each phase")
    model, size, calibration = str(record["model"]), (height, width), record.get("calibration")
    calibration = calibration and Calibration.from_dict(calibration)
    fields = purpose, model, sensing, size, layout, pairs, scales, table, calibration
    scan = int(record.get("round", 0)), dict(record.get("settings", {}))
    return Manifest(*fields, request, *scan, multiplexing)


def _parse_pairs(records: list[dict[str, Any]], index_key: str) -> np.ndarray:
    """Return `Manifest.pairs` for the `records` of frames that are not multiplexed."""
    frames = np.array([(*x["phase"], x[index_key], x["sign"]) for x in records])
    pairs = frames[::2, :3]
    if (frames[1::2, :3] != pairs).any() or (frames[:, 3].reshape(-1, 2) != (-1, 1)).any():
        raise ValueError("its frames are not in pairs, the negative one first")
    return pairs


def _parse_groups(record: dict[str, Any], pair_count: int) -> Multiplexing:
    """Return the groups of the manifest `record`, whose frames must be in their order."""
    if (record["purpose"], record["detector"]) != ("image", "photodiode"):
        raise ValueError("only the image patterns of a photodiode have groups")
    sizes = enumerate(map(len, record["groups"]))
    expected = [(i, row, sign) for i, size in sizes for row in range(size) for sign in (-1, 1)]
    if [(x["group"], x["row"], x["sign"]) for x in record["frames"]] != expected:
        raise ValueError("its frames are not in the order of its groups")
    return Multiplexing.from_lists(record["groups"], pair_count)
