"""The options that describe how a detector's recording is stored."""

from collections.abc import MutableMapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike

LAYOUTS = ("rows", "columns", "halves")
# Options that contradict each other.
_EXCLUSIVE_OPTIONS = (
    ("positive_first", "negative_first"),
    ("unpaired", "positive_first"),
    ("unpaired", "negative_first"),
    ("unpaired", "subtracted"),
    ("variable", "raw_dtype"),
    ("column", "spectra"),
)


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordingFormat:
    """The file format, the time order and the spectral axis of a recording.

    Attributes:
        column: The column of a table, or the channel of a raw binary file, counted from 1.
        variable: The array of a `.mat` or `.npz` file, or the `group/channel` of a TDMS file.
        raw_dtype: The NumPy type of the samples of a raw binary file, such as "int16" or ">u2".
        raw_offset: The number of header bytes in a raw binary file.
        raw_channels: The number of interleaved channels or bands in a raw binary file.
        layout: "rows" or "columns" for a matrix that is in time order along those, or "halves" if
            the first exposures of all pairs precede the second ones.
        samples: The number of consecutive values in each exposure, which are averaged.
        skip: The number of leading samples of each exposure to exclude from its average.
        start: The number of samples to discard before the first exposure. If it is set, any samples
            after the last exposure are also discarded.
        repeats: The total number of runs of all patterns, which are consecutive, along an axis or
            in several files. By default each file is one run.
        positive_first: Whether each pair starts with its positive exposure.
        negative_first: Whether each pair starts with its negative exposure, which is the default
            for a pattern directory.
        subtracted: Whether there is one value per pair: positive minus negative.
        unpaired: Whether only the positive frame of each pair was recorded.
        partial: Whether a short recording is an interrupted run, even if its values do not show it.
        spectra: Whether the last axis is the band. Wavelengths imply this, as do 6 or more columns.
        wavelengths: The bands' wavelengths in nm: an array, a file, a variable of the recording's
            file, or "header" for the first row of its table.
        wavelength_range: The (lowest, highest) wavelength of the bands to keep, inclusive.
        average_bands: Whether the bands are averaged into one image.
    """

    column: int | None = None
    variable: str | None = None
    raw_dtype: str | None = None
    raw_offset: int | None = None
    raw_channels: int | None = None
    layout: str | None = None
    samples: int = 1
    skip: int = 0
    start: int | None = None
    repeats: int | None = None
    positive_first: bool = False
    negative_first: bool = False
    subtracted: bool = False
    unpaired: bool = False
    partial: bool = False
    spectra: bool = False
    wavelengths: np.ndarray | PathLike | None = None
    wavelength_range: tuple[float, float] | None = None
    average_bands: bool = False

    def __post_init__(self) -> None:
        if not 0 <= (skip := self.skip) < self.samples:
            raise FewpixError(f"`skip={skip}` must be from 0 and below `samples={self.samples}`")
        for name in ("start", "raw_offset"):
            if (getattr(self, name) or 0) < 0:
                raise FewpixError(f"`{name}={getattr(self, name)}` must not be negative")
        for name in ("column", "repeats", "raw_channels"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise FewpixError(f"`{name}={value}` must be at least 1")
        if self.layout not in (None, *LAYOUTS):
            raise FewpixError(f"`layout=` must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        if self.layout == "halves" and (self.subtracted or self.unpaired):
            name = "subtracted" if self.subtracted else "unpaired"
            raise FewpixError(f'`layout="halves"` needs both exposures; omit `{name}=True`')
        if (self.raw_offset or self.raw_channels) and not self.raw_dtype:
            raise FewpixError("`raw_offset=` and `raw_channels=` need `raw_dtype=`")
        for first, second in _EXCLUSIVE_OPTIONS:
            if getattr(self, first) and getattr(self, second):
                raise FewpixError(f"give `{first}=` or `{second}=`, not both")

    @classmethod
    def pop_from(cls, options: MutableMapping[str, Any]) -> RecordingFormat:
        """Remove the keys of `options` that are fields of this class, and return their format."""
        return cls(**{x.name: options.pop(x.name) for x in fields(cls) if x.name in options})

    def list_specified_options(self) -> list[str]:
        """Return the names of the fields that differ from their defaults.

        >>> RecordingFormat(samples=4, start=0).list_specified_options()
        ['samples', 'start']
        """
        defaults: dict[str, Any] = {field.name: field.default for field in fields(self)}
        return [name for name, x in defaults.items() if not np.array_equal(getattr(self, name), x)]

    @property
    def repeat_count(self) -> int:
        """`repeats`, or 1 by default."""
        return self.repeats or 1

    @property
    def declares_spectra(self) -> bool:
        """Whether an option implies that the last axis of the recording is the band."""
        has_wavelengths = self.wavelengths is not None or self.wavelength_range is not None
        return self.spectra or self.average_bands or has_wavelengths

    @property
    def declares_pairs(self) -> bool:
        """Whether an option states that each measurement has two exposures."""
        return (self.positive_first or self.negative_first) and not self.subtracted
