"""The values of the front end's registers and tables, and a bit-exact model of its arithmetic."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fewpix.board.front_end import registers as hw
from fewpix.board.front_end.registers import Mode, Register
from fewpix.board.front_end.wiring import FrontEndConfig
from fewpix.core.errors import FewpixError
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.manifest import Manifest

_MAX_MAGNITUDE = (1 << hw.WORD_BITS) - 1
# The largest gain needs this many significant bits to keep the error below one decoder input LSB.
_MIN_GAIN_BITS = 12


@dataclass(frozen=True, eq=False)
class Setup:
    """The complete hardware configuration of the front end for one pattern sequence.

    Attributes:
        registers: The value of each configuration register.
        lamp_reference: The lamp level, in ADC codes, to which exposures are normalised.
        tiles: One row (flat-field gain, base index in `kernels`) per tile, in raster order.
        kernels: Rows of (gain, offset, lower limit, upper limit): M for each distinct set of
            pattern scales. Both tables are empty if exposures are only recorded.
    """

    registers: dict[Register, int]
    lamp_reference: float
    tiles: np.ndarray
    kernels: np.ndarray

    @classmethod
    def for_recording(cls, manifest: Manifest, config: FrontEndConfig, clock_mhz: float) -> Setup:
        """Return the setup that records the exposures of any single-pixel patterns."""
        if manifest.layout.detector != "photodiode":
            raise FewpixError("the front end reads one photodiode; these patterns are for an array")
        return cls.for_exposures(manifest.exposure_count, config, clock_mhz)

    @classmethod
    def for_exposures(cls, frame_count: int, config: FrontEndConfig, clock_mhz: float) -> Setup:
        """Return the setup that records a sequence of `frame_count` SLM frames."""
        registers = config.compute_registers(clock_mhz)
        registers[Register.MODE] = int(config.mode | Mode.RAW)
        registers[Register.EXPOSURES] = frame_count
        return cls(registers, config.lamp_reference, np.empty((0, 2), int), np.empty((0, 4), int))

    @classmethod
    def for_decoding(
        cls,
        manifest: Manifest,
        config: FrontEndConfig,
        clock_mhz: float,
        calibration: Calibration | Levels,
        frac_bits: int,
    ) -> Setup:
        """Return the setup that also sends a decoder `round(measurement * 2**frac_bits)`.

        Raises:
            FewpixError: The patterns or the calibration exceed what the hardware can represent.
        """
        setup = cls.for_recording(manifest, config, clock_mhz)
        _check_pattern_order(manifest)
        calibration = _resolve_calibration(calibration, manifest)
        tiles, kernels, gain_unit = _build_tables(manifest, calibration, 2.0**frac_bits)
        # As in `Levels.compute_difference`, an analogue difference has no balance or dark level.
        levels = Levels() if config.subtracted else calibration.levels
        dark = (levels.dark[0] - levels.dark[1] / levels.balance) * 2**hw.EXPOSURE_FRAC
        if not (0.5 <= levels.balance <= 2 and abs(dark) < _MAX_MAGNITUDE):
            raise FewpixError(f"{levels} are not those of the front end's ADC; calibrate with it")
        exposure_unit = config.lamp_reference * 2**hw.EXPOSURE_FRAC
        registers = setup.registers | {
            Register.MODE: int(setup.mode | Mode.DECODE),
            Register.READINGS: manifest.sensing.kernel_count,
            Register.NEGATIVE_UNIT: round(exposure_unit),
            Register.POSITIVE_UNIT: round(exposure_unit / levels.balance),
            Register.DARK: round(dark),
            Register.GAIN_UNIT: gain_unit,
        }
        return replace(setup, registers=registers, tiles=tiles, kernels=kernels)

    @property
    def mode(self) -> Mode:
        """The MODE register."""
        return Mode(self.registers[Register.MODE])

    @property
    def beat_count(self) -> int:
        """The number of beats in one image's packet on the raw stream."""
        return self.registers[Register.EXPOSURES] // (2 if Mode.SUBTRACTED in self.mode else 1)

    @cached_property
    def writes(self) -> list[tuple[int, int]]:
        """The (register, value) writes. The first clears SETUP; the last sets it to a checksum."""
        writes = [(Register.SETUP, 0), *self.registers.items()]
        for address, (flat_gain, base_index) in enumerate(self.tiles.tolist()):
            word = flat_gain * hw.KERNELS + base_index
            writes += [(Register.LOAD_DATA, word), (Register.LOAD_COMMIT, address)]
        for address, (gain, offset, lower, upper) in enumerate(self.kernels.tolist()):
            sign_magnitude = (gain < 0) << hw.GAIN_BITS | abs(gain)
            high_bits = sign_magnitude << hw.OFFSET_BITS | offset % 2**hw.OFFSET_BITS
            chunks = high_bits >> 32, high_bits, lower << 16 | upper % 2**16
            writes += [(Register.LOAD_DATA, chunk) for chunk in chunks]
            writes.append((Register.LOAD_COMMIT, hw.KERNEL_TABLE_SELECT + address))
        words = [(int(register), value % 2**32) for register, value in writes]
        return [*words, (int(Register.SETUP), zlib.crc32(np.array(words, "<u4").tobytes()) | 1)]

    def normalise_exposures(self, detector: np.ndarray, lamp: np.ndarray) -> np.ndarray:
        """Convert sums of samples to mean ADC codes above the zero, at `lamp_reference`."""
        signal, divisor = self._remove_offsets(detector, lamp)
        return signal * self.lamp_reference / np.maximum(divisor, 1)

    def codes(self, detector: np.ndarray, lamp: np.ndarray) -> np.ndarray:
        """Return the quantised measurements that the hardware sends the decoder, bit for bit.

        Args:
            detector: The detector's sum of samples for each exposure of one image.
            lamp: The lamp monitor's sums, of the same shape.

        Returns:
            Integers of shape (tiles, M).
        """
        return self.clip_measurements(self.compute_unclipped(detector, lamp))

    def clip_measurements(self, quantised: np.ndarray) -> np.ndarray:
        """Clip `quantised`, of shape (tiles, M), to each kernel's limits."""
        return quantised.clip(*self._kernel_columns[2:])

    def compute_unclipped(self, detector: np.ndarray, lamp: np.ndarray) -> np.ndarray:
        """Return the result of `codes` before it is clipped to each kernel's limits."""
        registers, (gain, offset, _, _) = self.registers, self._kernel_columns
        units = [-registers[Register.NEGATIVE_UNIT], registers[Register.POSITIVE_UNIT]]
        signal, divisor = np.reshape(self._remove_offsets(detector, lamp), (2, *gain.shape, -1))
        pairs = multiply_divide(signal, np.array(units[-signal.shape[-1] :]), divisor)
        difference = pairs.sum(-1) + registers[Register.DARK]
        measurements = multiply_divide(difference, gain, registers[Register.GAIN_UNIT])
        measurements += offset << hw.READING_FRAC - hw.OFFSET_FRAC
        corrected = multiply_divide(measurements, self.tiles[:, :1], 1 << hw.FLAT_FRAC)
        return corrected + (1 << hw.READING_FRAC - 1) >> hw.READING_FRAC

    def _remove_offsets(self, detector: np.ndarray, lamp: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the detector's sums above ZERO, and the divisor that normalises each."""
        divisor = lamp * (Mode.LAMP in self.mode) + self.registers[Register.LAMP_BIAS]
        return detector - self.registers[Register.ZERO], divisor

    @cached_property
    def _kernel_columns(self) -> np.ndarray:
        """The kernel table's row for each measurement, with shape (4 columns, tiles, M)."""
        rows = self.tiles[:, 1:] + np.arange(self.registers[Register.READINGS])
        return np.moveaxis(self.kernels[rows], -1, 0)


def multiply_divide(value: np.ndarray, factor: np.ndarray, divisor: np.ndarray | int) -> np.ndarray:
    """Return `value * factor / divisor` for int64 arrays, as the serial hardware computes it.

    The magnitude is truncated, and saturates at WORD_BITS bits or when `divisor` is below 1.
    """
    quotient = np.minimum(np.abs(value), _MAX_MAGNITUDE) * np.abs(factor) // np.maximum(divisor, 1)
    magnitude = np.where(np.less(divisor, 1), _MAX_MAGNITUDE, np.minimum(quotient, _MAX_MAGNITUDE))
    return np.where((value < 0) != (factor < 0), -magnitude, magnitude)


def _check_pattern_order(manifest: Manifest) -> None:
    """Require the decoder's input order, because the front end has no frame buffer."""
    if manifest.purpose != "image":
        raise FewpixError("these are calibration frames; record them with no calibration")
    if manifest.multiplexing:
        raise FewpixError(
            "the front end does not decode a fixed model's multiplexed patterns; record them with "
            "no calibration, and import their exposures"
        )
    rows, columns = manifest.layout.rows.phases, manifest.layout.columns.phases
    kernels = range(manifest.sensing.kernel_count)
    expected = np.stack(np.meshgrid(rows, columns, kernels, indexing="ij"), -1).reshape(-1, 3)
    if not np.array_equal(manifest.pairs, expected):
        raise FewpixError(
            "the front end decodes frames in the order that `patterns` writes by default; record "
            "these with no calibration, and import their exposures"
        )


def _resolve_calibration(calibration: Calibration | Levels, manifest: Manifest) -> Calibration:
    """Extend `Levels` with unit gains, or check a `Calibration` against `manifest`."""
    sensing, size = manifest.sensing, manifest.size
    if isinstance(calibration, Levels):
        gain, flat = np.ones(sensing.kernel_count), np.ones(manifest.layout.tiles)
        return Calibration(sensing.identity, size, gain, 0 * gain, flat, levels=calibration)
    manifest.select_calibration(calibration)
    return calibration


def _build_tables(
    manifest: Manifest, calibration: Calibration, input_scale: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the tile table, the kernel table and GAIN_UNIT, for `input_scale` LSBs per unit."""
    kernel_count, flat = manifest.sensing.kernel_count, calibration.flat
    tile_scales = manifest.scales.reshape(-1, kernel_count)
    scales, scale_indices = np.unique(tile_scales, axis=0, return_inverse=True)
    if len(tile_scales) > hw.TILES or scales.size > hw.KERNELS:
        raise FewpixError(
            f"{len(tile_scales)} tiles and {scales.size} scales exceed the front end's {hw.TILES} "
            f"and {hw.KERNELS}; record these patterns with no calibration, and import the exposures"
        )
    # Only the product of the two gains matters, so the median flat-field gain moves to the kernels.
    median_flat = float(np.median(flat)) or 1.0
    flat_gain = np.rint(flat.ravel().astype(float) / median_flat * 2**hw.FLAT_FRAC)
    if not (flat_gain.min() >= 0 and flat_gain.max() < 2**hw.FLAT_BITS):
        raise FewpixError(
            f"flat-field gains must be from 0 to {2 ** (hw.FLAT_BITS - hw.FLAT_FRAC)} times their "
            f"median for the front end, and these range from {flat.min():.3g} to {flat.max():.3g}"
        )
    scale, frac_shift = median_flat * input_scale, hw.READING_FRAC - hw.EXPOSURE_FRAC
    gain = scales * calibration.gain / calibration.levels.white * scale * 2**frac_shift
    offset = np.rint(calibration.offset.astype(float) * scale * 2**hw.OFFSET_FRAC)
    max_gain, max_offset = np.abs(gain).max(), np.abs(offset).max()
    gain_unit = int(min((2**hw.GAIN_BITS - 1) / max_gain, _MAX_MAGNITUDE)) if max_gain else 0
    if gain_unit * max_gain < 2**_MIN_GAIN_BITS or max_offset >= 2 ** (hw.OFFSET_BITS - 1):
        raise FewpixError(
            "the calibration's gains or offsets are out of range for exposures in ADC codes; "
            "calibrate with exposures that the front end recorded"
        )
    limits = np.rint(np.multiply(manifest.sensing.limits, input_scale)).clip(-(2**15), 2**15 - 1)
    kernels = np.stack(np.broadcast_arrays(np.rint(gain * gain_unit), offset, *limits), -1)
    tiles = np.stack([flat_gain, scale_indices.ravel() * kernel_count], -1)
    return tiles.astype(np.int64), kernels.reshape(-1, 4).astype(np.int64), gain_unit
