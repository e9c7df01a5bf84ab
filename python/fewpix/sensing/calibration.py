"""The measured parameters of an optical bench, and the corrections that they define."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, read_archive, write_archive
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Size
from fewpix.sensing.slm import LEVELS, validate_table

VERSION = 2
# The maximum differences between an acquisition and a calibration: the RMS transmittance over all
# grey levels, the relative white level, the balance, and the dark offset in open pixels.
_TABLE_TOLERANCE, _WHITE_TOLERANCE, _BALANCE_TOLERANCE, _DARK_TOLERANCE = 0.01, 0.02, 0.002, 0.02


@dataclass(frozen=True)
class Levels:
    """The detector's gain and offsets, which convert exposures to measurements.

    Attributes:
        white: The signal of one open pixel of a white scene in a negative exposure, in the
            detector's units. It is negative if the amplifier inverts.
        balance: The gain of a positive exposure relative to a negative one.
        dark: One cell's value with the SLM closed, in the negative and the positive exposure.

    >>> Levels(white=2, dark=(10, 10)).compute_difference(np.array([[12, 18]])).tolist()
    [3.0]
    """

    white: float = 1.0
    balance: float = 1.0
    dark: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        negative, positive = self.dark
        is_finite = np.isfinite([self.white, self.balance, negative, positive]).all()
        if not (is_finite and self.white and self.balance > 0):
            raise FewpixError(f"levels must be finite, white not 0 and balance above 0: {self}")
        object.__setattr__(self, "dark", (float(negative), float(positive)))

    def __str__(self) -> str:
        dark = "{:.4g} and {:.4g}".format(*self.dark)
        return f"white {self.white:.5g}, balance {self.balance:.4f}, dark {dark}"

    @property
    def dark_offset(self) -> float:
        """The contribution of the dark levels to a pair's difference, in the detector's units."""
        return self.dark[1] / self.balance - self.dark[0]

    def compute_difference(self, pairs: np.ndarray) -> np.ndarray:
        """Return `((positive - dark[1]) / balance - (negative - dark[0])) / white`.

        Args:
            pairs: (pairs, 2, ...) exposures, the negative first, or (pairs, 1, ...) differences,
                which are only divided by `white`.

        Returns:
            (pairs, ...), in open pixels of a white scene.
        """
        if pairs.shape[1] == 1:
            return pairs[:, 0] / self.white
        negative, positive = pairs[:, 0] - self.dark[0], pairs[:, 1] - self.dark[1]
        return (positive / self.balance - negative) / self.white

    def to_dict(self) -> dict[str, Any]:
        """Return the levels by their keys in a file."""
        return {"white": self.white, "balance": self.balance, "dark": self.dark}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Levels:
        """Return the levels that `to_dict` serialised. Other keys of `record` are ignored."""
        return cls(record["white"], record["balance"], record["dark"])


@dataclass(frozen=True)
class ScanProgress:
    """The state, other than its measurements, from which a scan on a bench continues.

    Attributes:
        round_count: The number of rounds that were imported.
        saturated: The (tile row, tile column, kernel) of each measurement that was left out.
        settings: The fields of the scan's `ScanSettings`, as a JSON object.
    """

    round_count: int = 0
    saturated: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object for a capture's header."""
        return {"rounds": self.round_count, "saturated": self.saturated, "settings": self.settings}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> ScanProgress:
        """Return the progress that `to_dict` serialised."""
        saturated = tuple((int(r), int(c), int(kernel)) for r, c, kernel in record["saturated"])
        return cls(int(record["rounds"]), saturated, dict(record["settings"]))


@dataclass(frozen=True)
class Acquisition:
    """The settings with which a capture's measurements were computed from exposures.

    Attributes:
        detector: "photodiode" or "array".
        levels: The detector levels that were applied.
        table: The SLM's look-up table, or None for binary frames, which it does not affect.
        white_estimated: Whether `levels.white` was estimated from the scene's brightness.
        progress: The state of the scan, if an adaptive model's exposures were imported.
        multiplex: The largest number of tiles that one multiplexed exposure illuminates.
    """

    detector: str
    levels: Levels
    table: Sequence[int] | None = field(default=None, repr=False)
    white_estimated: bool = False
    progress: ScanProgress | None = None
    multiplex: int = 1

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object for a capture's header."""
        table = None if self.table is None else list(map(int, self.table))
        record = {"detector": self.detector, "table": table, **self.levels.to_dict()}
        progress = {"scan": self.progress.to_dict()} if self.progress else {}
        multiplex = {"multiplex": self.multiplex} if self.multiplex > 1 else {}
        return record | {"white_estimated": self.white_estimated, **progress, **multiplex}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Acquisition:
        """Return the acquisition that `to_dict` serialised."""
        levels = Levels.from_dict(record)
        progress = ScanProgress.from_dict(record["scan"]) if "scan" in record else None
        settings = record["detector"], levels, record["table"], record["white_estimated"]
        return cls(*settings, progress, max(int(record.get("multiplex", 1)), 1))


@dataclass(frozen=True, eq=False)
class Calibration:
    """The corrections of one bench, for one sensing operator and one image size.

    Each of three corrections is applied at one step only. `table` drives the SLM, `levels` converts
    exposures to measurements, and a decoder receives
    `flat[r, c] * (gain[m] * y[r, c, m] + offset[m])`.

    A calibration for whole-image patterns has the `kernels` "whole-image", one `gain`, and `flat`
    on a coarse grid. These, the blur and the shift are applied to the decoded image.

    Attributes:
        kernels: The identity of the sensing operator.
        size: The image's (height, width).
        gain: (M,) per-kernel gains, which also compensate for the attenuation by `blur`.
        offset: (M,) per-kernel offsets.
        flat: (tile rows, tile columns) flat-field gains.
        table: The SLM's look-up table: 256 drive levels.
        levels: The detector's gain and offsets.
        detector: "photodiode" or "array", or None if `levels` was not measured.
        gamma: The exponent that best fits the SLM's response.
        noise: The RMS residual after correction, in grey levels times a kernel's norm. It excludes
            the gains that compensate for `blur`.
        model: The name of the model whose kernels were used.
        blur: The standard deviation of the Gaussian point spread, in pixels.
        shift: The scene's displacement (down, right), in pixels. Only a refitted decoder corrects
            the shift, and the part of the blur that `gain` does not.
    """

    kernels: str
    size: Size
    gain: np.ndarray = field(repr=False)
    offset: np.ndarray = field(repr=False)
    flat: np.ndarray = field(repr=False)
    table: np.ndarray = field(default_factory=LEVELS.copy, repr=False)
    levels: Levels = Levels()
    detector: str | None = None
    gamma: float = 1.0
    noise: float = 0.0
    model: str = ""
    blur: float = 0.0
    shift: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        for name, axis_count in (("gain", 1), ("offset", 1), ("flat", 2)):
            array = np.asarray(getattr(self, name), np.float32)
            if array.ndim != axis_count or not np.isfinite(array).all():
                raise FewpixError(f"a calibration's {name} must be {axis_count}-D and finite")
            object.__setattr__(self, name, array)
        object.__setattr__(self, "table", validate_table(self.table))

    def check_compatible(
        self, sensing: SensingOperator, size: Size, detector: str | None = None
    ) -> None:
        """Raise FewpixError unless this calibration is for `sensing`, `size` and `detector`."""
        if self.kernels != sensing.identity:
            raise FewpixError(
                f"the calibration is for the kernels of {self.model or 'another model'} "
                f"({self.kernels}), not these ({sensing.identity})"
            )
        self.check_size(size)
        if detector and self.detector not in (None, detector):
            raise FewpixError(f"the calibration is for the {self.detector}, not the {detector}")
        expected = (*sensing.tiling.count_tiles(size), sensing.kernel_count, sensing.kernel_count)
        if self.flat.shape + self.gain.shape + self.offset.shape != expected:
            raise FewpixError("the calibration does not have a gain for each tile and each kernel")

    def check_size(self, size: Size) -> None:
        """Raise FewpixError unless this calibration is for images of `size`."""
        if tuple(size) != tuple(self.size):
            raise FewpixError(
                f"the calibration is for {self.size[0]}x{self.size[1]} images, not {size[0]}x"
                f"{size[1]}; calibrate at that size"
            )

    def check_table(self, table: Sequence[int] | None) -> None:
        """Raise FewpixError unless the look-up `table` linearises the calibrated SLM's response."""
        if table is None or self.detector is None:
            return
        drive_levels, index = np.unique(self.table, return_inverse=True)
        response = np.bincount(index, LEVELS) / np.bincount(index) / SLM_LEVELS
        error = np.interp(table, drive_levels, response) - response[index]
        if np.sqrt(np.square(error).mean()) > _TABLE_TOLERANCE:
            raise FewpixError(
                f"the patterns were not written with the look-up table of this calibration (gamma "
                f"{self.gamma:.2f}), and no later step can correct that; write the patterns with "
                "`calibration=` and record the exposures again"
            )

    def get_scale(self, acquisition: Acquisition | None) -> float:
        """Return the factor that converts a capture's measurements to this calibration's units.

        Raises:
            FewpixError: `acquisition` has another look-up table or other detector levels.
        """
        if acquisition is None:
            return 1.0
        actual, expected = acquisition.levels, self.levels
        if self.detector is None:
            return actual.white if acquisition.white_estimated else 1.0
        self.check_table(acquisition.table)
        scale = actual.white / expected.white
        if (
            (abs(scale - 1) > _WHITE_TOLERANCE and not acquisition.white_estimated)
            or abs(actual.balance - expected.balance) > _BALANCE_TOLERANCE
            or abs((actual.dark_offset - expected.dark_offset) / expected.white) > _DARK_TOLERANCE
        ):
            raise FewpixError(
                f"the detector levels ({actual}) contradict the calibration ({expected}); import "
                "the exposures with that calibration, and without `white=` and `balance=`"
            )
        return scale if acquisition.white_estimated else 1.0

    def get_noise(self, acquisition: Acquisition | None) -> float:
        """Return `noise` for a capture of `acquisition`, whose multiplexing averages exposures."""
        return self.noise / float(np.sqrt(acquisition.multiplex if acquisition else 1))

    def get_summary(self) -> dict[str, Any]:
        """Return all fields except the arrays, by their keys in a file."""
        summary: dict[str, Any] = {"model": self.model, "kernels": self.kernels, "size": self.size}
        summary |= {"detector": self.detector, "gamma": self.gamma, "noise": self.noise}
        return summary | {"blur": self.blur, "shift": self.shift} | self.levels.to_dict()

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object for a manifest or a capture's header."""
        return self.get_summary() | {key: x.tolist() for key, x in self._to_arrays().items()}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Calibration:
        """Return the calibration that `to_dict` serialised. Format 1 has no `blur` or `shift`."""
        (height, width), (down, right) = record["size"], record.get("shift", (0, 0))
        return cls(
            kernels=str(record["kernels"]),
            size=(height, width),
            levels=Levels.from_dict(record),
            detector=record["detector"],
            gamma=float(record["gamma"]),
            noise=float(record["noise"]),
            model=str(record["model"]),
            blur=float(record.get("blur", 0)),
            shift=(float(down), float(right)),
            **{key: record[key] for key in ("gain", "offset", "flat", "table")},
        )

    def save(self, path: PathLike) -> None:
        """Write a calibration file to `path`, atomically."""
        write_archive(path, "calibration", VERSION, self.get_summary(), self._to_arrays())

    @classmethod
    def load(cls, source: Calibration | PathLike) -> Calibration:
        """Read the calibration file `source`. A `Calibration` is returned unchanged."""
        if isinstance(source, Calibration):
            return source
        with read_archive(source, "calibration", VERSION) as (header, arrays):
            return cls.from_dict(header | dict(arrays))

    def _to_arrays(self) -> dict[str, np.ndarray]:
        return {"gain": self.gain, "offset": self.offset, "flat": self.flat, "table": self.table}
