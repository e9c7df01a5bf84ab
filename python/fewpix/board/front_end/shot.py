"""The result of one acquisition by the front end, and the validation of its exposures."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fewpix.board.errors import BoardError
from fewpix.board.front_end.registers import Mode, Register
from fewpix.board.front_end.setup import Setup
from fewpix.board.front_end.wiring import unpack_raw_words
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import Manifest


@dataclass(frozen=True, eq=False)
class Shot:
    """One image acquired by the front end, with its exposures.

    Attributes:
        image: uint8 of shape (height, width), or None if the exposures were not decoded.
        exposures: The mean ADC code above `zero` of each exposure, normalised to the lamp, in the
            manifest's order. With `subtracted`, there is one for each pair of patterns.
        lamp: The lamp monitor's mean ADC code during each exposure.
        saturated: The indices of the saturated exposures.
        clipped: The number of measurements that were clipped to their limits.
    """

    image: np.ndarray | None = field(repr=False)
    exposures: np.ndarray = field(repr=False)
    lamp: np.ndarray = field(repr=False)
    saturated: tuple[int, ...]
    clipped: int = 0

    def describe_saturation(self) -> str:
        """Return the message for a shot whose `saturated` is not empty."""
        return (
            f"{len(self.saturated)} of {len(self.exposures)} exposures are saturated, the first at "
            f"index {self.saturated[0]}; dim the light or lower the amplifier's gain"
        )

    def save(self, path: PathLike) -> None:
        """Write `exposures` for `fewpix import` or `fewpix calibrate`.

        Raises:
            FewpixError: `path` does not end in `.npy`, or already exists.
        """
        if Path(path).suffix != ".npy":
            raise FewpixError(f"the exposures are stored as a NumPy array; end {path} in .npy")
        if Path(path).exists():
            raise FewpixError(f"{path} exists; give another name")
        with open_atomic(path) as file:
            np.save(file, self.exposures)


class LightError(BoardError):
    """The exposures are saturated or far out of range, or the lamp is too dim.

    Attributes:
        shot: The `Shot` with those exposures, and no image.
    """

    def __init__(self, message: str, shot: Shot) -> None:
        super().__init__(message)
        self.shot = replace(shot, image=None)


def unpack_shot(raw: np.ndarray, setup: Setup) -> Shot:
    """Return the shot, with no image, of the raw words (exposures, 2) that `setup` acquired.

    Raises:
        LightError: The lamp is too dim.
    """
    detector, lamp, saturated = unpack_raw_words(raw)
    samples, lamp_bias = setup.registers[Register.SAMPLES], setup.registers[Register.LAMP_BIAS]
    exposures = setup.normalise_exposures(detector, lamp)
    shot = Shot(None, exposures, lamp / samples, tuple(saturated.tolist()))
    # The arithmetic has headroom to compensate for a lamp at half its reference level.
    if Mode.LAMP in setup.mode and (lamp.min() + lamp_bias) / samples < setup.lamp_reference / 2:
        level = f"{shot.lamp.min():.0f} at exposure {lamp.argmin()}"
        raise LightError(f"the lamp read {level}, less than half the level of `lamp`", shot)
    return shot


def check_measurement_range(capture: Capture, shot: Shot) -> None:
    """Raise LightError if the calibrated `capture` of `shot` is far outside its kernels' limits."""
    try:
        capture.clip_to_limits()
    except FewpixError as error:
        remedy = "check the SLM's synchronisation, and calibrate with this light and this wiring"
        raise LightError(f"the measurements are far out of range; {remedy}", shot) from error


def validate_frame(
    raw: np.ndarray, image: np.ndarray | None, setup: Setup, manifest: Manifest, frac_bits: int
) -> Shot:
    """Return the shot for one packet of the raw stream, or raise LightError if it is invalid.

    Args:
        raw: The packet, as uint32 of shape (exposures, 2).
        image: The decoder's output, or None if the exposures were only recorded.
        setup: The configuration that acquired them.
        manifest: The description of the patterns.
        frac_bits: The fractional bits of the decoder's input.
    """
    shot = replace(unpack_shot(raw, setup), image=image)
    if image is None:
        return shot
    if shot.saturated:
        raise LightError(shot.describe_saturation(), shot)
    quantised = setup.compute_unclipped(*unpack_raw_words(raw)[:2])
    y = quantised.reshape(manifest.scales.shape) * 2.0**-frac_bits
    check_measurement_range(Capture(y, manifest.size, manifest.sensing), shot)
    return replace(shot, clipped=int(np.sum(quantised != setup.clip_measurements(quantised))))
