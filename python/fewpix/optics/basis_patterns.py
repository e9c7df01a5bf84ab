"""The SLM frames of Hadamard, Fourier and Haar patterns, which cover the whole image."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from fewpix.core.errors import FewpixError
from fewpix.optics.haar_supports import label_supports, subtract_support_sums
from fewpix.sensing.operator import SLM_LEVELS, Size, validate_size
from fewpix.sensing.slm import MAX_FRAME_PIXELS, Slm
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.orders import OrderSource
from fewpix.whole_image.transforms import FourierTransform

# The weights of a cosine and its sine in each frame of three-step phase shifting.
THREE_STEP_WEIGHTS = np.array([[1, 0], [-0.5, math.sqrt(0.75)], [-0.5, -math.sqrt(0.75)]])
# Without pairs, this many frames precede the patterns: alternately all off and all on. Their noise
# is common to every measurement, so they are repeated.
_REFERENCE_COUNT = 8
# The number of pixels that are rendered at once, which bounds the working memory.
_BATCH_PIXELS = 2**18
# The number of frames from which the error of dithering is estimated.
_DITHER_SAMPLE_COUNT = 24


class WholeImagePatterns(ABC):
    """A sequence of frames for one detector that receives the light of the whole image."""

    purpose: ClassVar[str]

    @property
    @abstractmethod
    def size(self) -> Size:
        """The image's (height, width)."""

    @property
    @abstractmethod
    def exposure_count(self) -> int:
        """The number of frames, which equals the number of exposures."""

    @property
    @abstractmethod
    def sampling_ratio(self) -> float:
        """The number of real measurements per pixel."""

    @property
    @abstractmethod
    def binary(self) -> bool:
        """Whether every pixel of every frame is fully open or fully closed, as on a DMD."""

    @abstractmethod
    def render_frames(self, exposures: np.ndarray) -> np.ndarray:
        """Return the uint8 frames, (n, *`frame_size`), that have the indices `exposures`."""

    @property
    def frame_size(self) -> Size:
        """The (height, width) of a frame, which exceeds `size` only if it is dithered."""
        return self.size

    @property
    def min_exposure_count(self) -> int:
        """The number of exposures from which a recording can be used."""
        return self.exposure_count

    def adapt_to_slm(self, slm: Slm | None) -> tuple[Self, Slm]:
        """Return these patterns for display on `slm`, and the SLM that embeds their frames."""
        return self, (slm or Slm()).resolve_geometry(self.size)

    def count_usable_exposures(self, count: int) -> int:
        """Return how many of the first `count` exposures belong to complete pairs."""
        return count - count % 2

    def iterate_batches(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield the frames from index `start` up to `stop`, in stacks of bounded memory."""
        stop = self.exposure_count if stop is None else stop
        step = max(_BATCH_PIXELS // math.prod(self.frame_size), 1)
        for first in range(start, stop, step):
            yield self.render_frames(np.arange(first, min(first + step, stop)))

    def iterate_frames(self, start: int = 0) -> Iterator[np.ndarray]:
        """Yield each uint8 frame of `frame_size` in display order, from index `start` on."""
        for frames in self.iterate_batches(start):
            yield from frames

    def iterate_drive_levels(self, slm: Slm | None, start: int = 0) -> Iterator[np.ndarray]:
        """Yield each frame as `slm` displays it: magnified, positioned and through its table."""
        patterns, display = self.adapt_to_slm(slm)
        return map(display.to_drive_levels, patterns.iterate_frames(start))


@dataclass(frozen=True, eq=False)
class BasisPatterns(WholeImagePatterns):
    """The frames that measure the signed patterns P of a `BasisOperator`.

    A Hadamard or Fourier pattern is displayed as (1 - P) / 2 and then (1 + P) / 2, and a Haar
    pattern as its negative part and then its positive part. The measurement is their difference.
    The two pairs of a cosine and its sine are the four steps of phase shifting.

    Attributes:
        operator: The patterns and their order.
        steps: The Fourier frames per frequency: 4, the default, or 3.
        pairs: If false, only the second frame of each pair is displayed, after four repetitions of
            an all-off and an all-on frame.
        dither: Whether Fourier frames are made binary by Floyd-Steinberg error diffusion.
        magnification: The side length of an image pixel in a dithered frame. An `Slm` overrides it.

    Raises:
        FewpixError: An attribute does not apply to the basis, or contradicts another.

    >>> patterns = BasisPatterns.create("fourier", (20, 30), ratio=0.25, steps=3)
    >>> patterns.operator.measurement_count, patterns.exposure_count
    (150, 226)
    """

    purpose = "image"
    operator: BasisOperator
    steps: int | None = None
    pairs: bool = True
    dither: bool = False
    magnification: int = 1

    def __post_init__(self) -> None:
        basis = self.operator.basis
        if basis != "fourier" and (self.steps is not None or self.dither):
            name = "dither=True" if self.dither else "steps="
            raise FewpixError(f'`{name}` needs `basis="fourier"`; {basis} frames are binary')
        if self.steps not in (None, 3, 4):
            raise FewpixError(f"`steps=` is 3 or 4, not {self.steps}")
        if self.steps and not self.pairs:
            raise FewpixError("`pairs=False` has two frames for each frequency; omit `steps=`")
        Slm(magnification=self.magnification)
        validate_size(self.frame_size, MAX_FRAME_PIXELS)
        if basis == "haar" and not self.pairs:
            zeros = np.zeros((self.operator.measurement_count, 1))
            if np.isnan(subtract_support_sums(self.operator, zeros)).any():
                raise FewpixError(
                    "`pairs=False` needs all coarser Haar patterns that overlap each pattern, and "
                    "this order omits some; use the default `order=`"
                )

    def __str__(self) -> str:
        return f"{self.operator} at {self.size[0]}x{self.size[1]}"

    @classmethod
    def create(
        cls,
        basis: str,
        size: Size,
        ratio: float | None = None,
        order: OrderSource = None,
        levels: int | None = None,
        **options: Any,
    ) -> Self:
        """Return the frames of `BasisOperator.create`. `options` are the other attributes."""
        return cls(BasisOperator.create(basis, size, ratio, order, levels), **options)

    @property
    def size(self) -> Size:
        """The image's (height, width)."""
        return self.operator.size

    @property
    def frame_size(self) -> Size:
        """The (height, width) of a frame, which exceeds `size` only if it is dithered."""
        scale = self.magnification if self.dither else 1
        return self.size[0] * scale, self.size[1] * scale

    @property
    def exposure_count(self) -> int:
        """The number of frames, which equals the number of exposures."""
        return int(self.frame_stops[-1])

    @property
    def min_exposure_count(self) -> int:
        """The number of exposures that give the first measurement."""
        return int(self.frame_stops[0])

    @property
    def reference_count(self) -> int:
        """The number of frames, alternately all off and all on, before the first pattern."""
        return 0 if self.pairs else _REFERENCE_COUNT

    @property
    def sampling_ratio(self) -> float:
        """The number of real measurements per pixel."""
        return self.operator.measurement_count / math.prod(self.size)

    @property
    def binary(self) -> bool:
        """Whether every pixel of every frame is fully open or fully closed, as on a DMD."""
        return self.operator.basis != "fourier" or self.dither

    @property
    def is_differential(self) -> bool:
        """Whether the frames are alternately the negative and the positive one of a pair."""
        return self.pairs and self.steps != 3

    @cached_property
    def frame_counts(self) -> np.ndarray:
        """The number of frames of each measurement, (M,).

        With three steps, a cosine that its sine follows has 3, and that sine has 0.
        """
        indices, transform = self.operator.indices, self.operator.transform
        counts = np.full(len(indices), 2 if self.pairs else 1)
        if self.steps == 3 and isinstance(transform, FourierTransform):
            is_conjugate = transform.conjugate_indices.ravel()[indices[:-1]] == indices[1:]
            cosines = np.flatnonzero(is_conjugate & (indices[:-1] < indices[1:]))
            counts[cosines], counts[cosines + 1] = 3, 0
        return counts

    @cached_property
    def frame_stops(self) -> np.ndarray:
        """The number of exposures after which each measurement is complete, (M,)."""
        return self.reference_count + self.frame_counts.cumsum()

    @cached_property
    def support_labels(self) -> np.ndarray:
        """(M,) integers, equal for the measurements whose frames cover the same pixels."""
        if self.operator.basis == "haar":
            return label_supports(self.operator)
        return np.zeros(self.operator.measurement_count, np.int64)

    @cached_property
    def dither_errors(self) -> np.ndarray:
        """The dithered less the grey transmittance of evenly spaced frames, float32 (n, H, W)."""
        grey, (height, width) = replace(self, dither=False), self.size
        samples = np.linspace(self.reference_count, self.exposure_count - 1, _DITHER_SAMPLE_COUNT)
        errors = np.empty((len(samples), height, width), np.float32)
        for error, index in zip(errors, samples.astype(int)[:, None], strict=True):
            blocks = self.render_frames(index).reshape(
                height, self.frame_size[0] // height, width, -1
            )
            error[:] = blocks.mean((1, 3)) - grey.render_frames(index)[0]
        return errors / SLM_LEVELS

    def adapt_to_slm(self, slm: Slm | None) -> tuple[Self, Slm]:
        """Return these patterns for display on `slm`, and the SLM that embeds their frames."""
        slm = (slm or Slm(magnification=self.magnification)).resolve_geometry(self.size)
        if not self.dither:
            return self, slm
        return replace(self, magnification=slm.magnification), replace(slm, magnification=1)

    def count_usable_exposures(self, count: int) -> int:
        """Return how many of the first `count` exposures belong to complete measurements."""
        index = np.searchsorted(self.frame_stops, count, "right")
        return int(self.frame_stops[index - 1]) if index else 0

    def locate_frames(self, exposures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the measurement of each of `exposures`, and the frame's position among its frames.

        The position of a reference frame is negative.
        """
        measurements = np.searchsorted(self.frame_stops, exposures, "right")
        starts = self.frame_stops[measurements] - self.frame_counts[measurements]
        return measurements, exposures - starts

    def render_frames(self, exposures: np.ndarray) -> np.ndarray:
        """Return the uint8 frames, (n, *`frame_size`), that have the indices `exposures`."""
        measurements, positions = self.locate_frames(exposures)
        is_negative = (self.frame_counts[measurements] == 2) & (positions == 0)
        if self.operator.basis == "fourier":
            frames = self._render_fringes(measurements, positions)
            # Exact complements keep the sum of each pair constant.
            frames[is_negative] = SLM_LEVELS - frames[is_negative]
        else:
            distinct, inverse = np.unique(measurements, return_inverse=True)
            signs = self.operator.render_patterns(distinct).astype(np.int8)[inverse]
            is_open = signs == np.where(is_negative, -1, 1).astype(np.int8)[:, None, None]
            frames = is_open.view(np.uint8) * np.uint8(SLM_LEVELS)
        is_reference = positions < 0
        frames[is_reference] = (exposures[is_reference] % 2 * SLM_LEVELS)[:, None, None]
        return frames

    def _render_fringes(self, measurements: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the positive Fourier frames of `measurements`, or their three-step frames."""
        is_triple = self.frame_counts[measurements] == 3
        keys = np.stack([measurements, positions * is_triple], 1)
        keys, inverse = np.unique(keys, axis=0, return_inverse=True)
        frames = _quantise_frames(_compute_fringes(self.operator, *keys.T))
        if self.dither:
            frames = np.stack([_dither_frame(frame, self.frame_size) for frame in frames])
        return frames[inverse]


def _compute_fringes(
    operator: BasisOperator, measurements: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Return (1 + P) / 2 of each of `measurements`, delayed by `steps` thirds of its period."""
    transform, indices = operator.transform, operator.indices[measurements]
    assert isinstance(transform, FourierTransform)
    conjugates = transform.conjugate_indices.ravel()[indices]
    frequencies = np.divmod(np.minimum(indices, conjugates), operator.size[1])
    rows, columns = (
        2 * np.pi * (np.outer(frequency, np.arange(length)) % length) / length
        for frequency, length in zip(frequencies, operator.size, strict=True)
    )
    rows = rows - 2 * np.pi * (steps / 3 + (conjugates < indices) / 4)[:, None]
    # The cosine of a sum of two phases has rank 2.
    left = np.stack([np.ones(rows.shape), np.cos(rows), -np.sin(rows)], 2) / 2
    return np.asarray(
        left @ np.stack([np.ones(columns.shape), np.cos(columns), np.sin(columns)], 1)
    )


def _quantise_frames(transmittances: np.ndarray) -> np.ndarray:
    """Round (n, H, W) values from 0 to 1 to grey levels, and carry each error to the next pixel.

    A fringe has few distinct values, so independent errors would leak the scene's mean.
    """
    sums = (SLM_LEVELS * transmittances).reshape(len(transmittances), -1).cumsum(1)
    # The offset is not 0.5, at which floating-point error would decide the frequent ties.
    levels = np.diff(np.floor(sums + 0.4971), prepend=0)
    return levels.clip(0, SLM_LEVELS).astype(np.uint8).reshape(transmittances.shape)


def _dither_frame(frame: np.ndarray, size: Size) -> np.ndarray:
    """Return the grey `frame`, magnified to `size`, with only the levels 0 and 255."""
    image = Image.fromarray(frame).resize(size[::-1], Image.Resampling.NEAREST)
    return np.asarray(image.convert("1", dither=Image.Dither.FLOYDSTEINBERG).convert("L"))
