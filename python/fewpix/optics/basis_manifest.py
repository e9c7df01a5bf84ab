"""The manifest of a directory of whole-image patterns, whose size is independent of their count."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, check_version
from fewpix.core.npy_stream import map_npy
from fewpix.optics.basis_calibration_patterns import BasisCalibrationPatterns
from fewpix.optics.basis_patterns import BasisPatterns, WholeImagePatterns
from fewpix.sensing.band_correction import check_calibration
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.manifest import FORMAT, MANIFEST_FILE
from fewpix.sensing.slm import Slm
from fewpix.whole_image.operator import BasisOperator

VERSION = 3
INDICES_FILE = "indices.npy"
# Only a manifest of whole-image patterns has this key.
_BASIS_KEY = "basis"
_SCHEME_KEYS = ("steps", "pairs", "dither", "magnification")


@dataclass(frozen=True, eq=False)
class BasisManifest:
    """Whole-image patterns, and the settings with which they are displayed.

    Attributes:
        patterns: The frames.
        table: The SLM's look-up table, or None for binary frames, which it does not affect.
        calibration: The calibration that is copied into each capture.
    """

    patterns: WholeImagePatterns
    table: Sequence[int] | None = None
    calibration: Calibration | None = None

    @property
    def purpose(self) -> str:
        """The purpose of the frames: "image" or "calibration"."""
        return self.patterns.purpose

    def select_calibration(self, calibration: Calibration | None) -> Calibration | None:
        """Return `calibration` or else `self.calibration`. Raise FewpixError if incompatible."""
        calibration = calibration or self.calibration
        if calibration:
            check_calibration(calibration, self.patterns.size)
            calibration.check_table(self.table)
        return calibration

    def save(self, directory: Path, slm: Slm, extra_keys: Mapping[str, Any]) -> None:
        """Write the manifest, with `extra_keys`, and the patterns' indices to `directory`."""
        patterns = self.patterns
        record = {"format": FORMAT, "version": VERSION, "purpose": patterns.purpose}
        record |= {_BASIS_KEY: None, "size": patterns.size}
        if isinstance(patterns, BasisPatterns):
            operator = patterns.operator
            np.save(directory / INDICES_FILE, operator.to_arrays()["indices"])
            record |= {_BASIS_KEY: operator.basis, "order": operator.order}
            record |= {"levels": operator.levels, "measurements": operator.measurement_count}
            record |= {"identity": operator.identity}
            record |= {key: getattr(patterns, key) for key in _SCHEME_KEYS}
        record |= {"exposures": patterns.exposure_count, **extra_keys, "slm": slm.to_dict()}
        if self.calibration:
            record["calibration"] = self.calibration.to_dict()
        (directory / MANIFEST_FILE).write_text(json.dumps(record) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, directory: PathLike) -> BasisManifest:
        """Read the manifest in `directory`. Raise FewpixError if it is missing or invalid."""
        path = Path(directory, MANIFEST_FILE)
        if (record := read_basis_record(directory)) is None:
            raise FewpixError(f"{directory} has no {MANIFEST_FILE} of whole-image patterns")
        try:
            check_version(path, "patterns", record["version"], VERSION)
            patterns = _parse_patterns(record, path.with_name(INDICES_FILE))
            if patterns.exposure_count != record["exposures"]:
                raise ValueError(f"its patterns have {patterns.exposure_count} exposures")
            table = None if patterns.binary else Slm.from_dict(record["slm"]).table
            calibration = record.get("calibration")
            return cls(patterns, table, calibration and Calibration.from_dict(calibration))
        except (ValueError, KeyError, TypeError, IndexError) as error:
            raise FewpixError(f"{path} is damaged or not a fewpix manifest: {error!r}") from error


def read_basis_record(directory: PathLike) -> dict[str, Any] | None:
    """Return the JSON object of the manifest in `directory`, if it is of whole-image patterns."""
    try:
        record = json.loads(Path(directory, MANIFEST_FILE).read_bytes())
        return dict(record) if record["format"] == FORMAT and _BASIS_KEY in record else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def is_whole_image(patterns: object) -> bool:
    """Return whether `patterns` are whole-image patterns, their manifest or their directory."""
    if isinstance(patterns, str | os.PathLike):
        return read_basis_record(patterns) is not None
    return isinstance(patterns, WholeImagePatterns | BasisManifest)


def resolve_manifest(patterns: WholeImagePatterns | BasisManifest | PathLike) -> BasisManifest:
    """Return the manifest of a pattern directory or of `patterns`, or a manifest unchanged."""
    if isinstance(patterns, WholeImagePatterns):
        return BasisManifest(patterns)
    return patterns if isinstance(patterns, BasisManifest) else BasisManifest.load(patterns)


def _parse_patterns(record: dict[str, Any], indices_path: Path) -> WholeImagePatterns:
    """Return the patterns of the JSON object `record`. Raise ValueError if it is inconsistent."""
    if record["purpose"] == "calibration":
        return BasisCalibrationPatterns(tuple(record["size"]))
    operator = BasisOperator.from_stored(record, {"indices": np.array(map_npy(indices_path))})
    if operator.identity != record["identity"]:
        raise ValueError(f"{indices_path.name} contains other patterns")
    return BasisPatterns(operator, **{key: record[key] for key in _SCHEME_KEYS})
