"""The latest sample of each pattern, which one thread writes while another reads it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fewpix.core.errors import FewpixError


class Snapshot(NamedTuple):
    """The contents of a `RollingBuffer`.

    Attributes:
        samples: The complete measurements of the current frame, then the rest of the previous one.
        position: The number of `samples` that are of the current frame.
        sample_count: The number of samples that have arrived in all frames.
    """

    samples: np.ndarray
    position: int
    sample_count: int


class RollingBuffer:
    """Holds frames of `length` samples. The writer takes no lock, so the reader cannot delay it.

    `count_usable` maps a number of samples to the number that belong to complete measurements.
    """

    def __init__(self, length: int, count_usable: Callable[[int], int]) -> None:
        self.length, self._count_usable = length, count_usable
        self.clear()

    @property
    def sample_count(self) -> int:
        """The number of samples that have arrived."""
        return self._state[2]

    def clear(self) -> None:
        """Discard all samples."""
        # The previous frame, the current one and the sample count. Published samples never change.
        self._state: tuple[np.ndarray, np.ndarray, int] = np.empty(0), np.empty(0), 0

    def append_samples(self, samples: np.ndarray) -> None:
        """Store `samples`, (n, ...). Raise FewpixError unless they are finite and of one shape."""
        previous, current, count = self._state
        has_other_shape = count and samples.shape[1:] != current.shape[1:]
        if len(samples) and (has_other_shape or not np.isfinite(samples).all()):
            raise FewpixError(
                f"a sample from number {count} on is not finite, or has another shape than the "
                f"first: {samples.shape[1:]}"
            )
        while len(samples):
            if not (position := count % self.length):
                previous = current
                current = np.empty((self.length, *samples.shape[1:]), samples.dtype)
            stored, samples = samples[: self.length - position], samples[self.length - position :]
            if stored.dtype != current.dtype:
                current = current.astype(np.result_type(stored, current))
            current[position : position + len(stored)] = stored
            count += len(stored)
        self._state = previous, current, count

    def take_snapshot(self) -> Snapshot:
        """Return a copy of the latest samples. No measurement mixes two frames."""
        previous, current, count = self._state
        position = self._count_usable((count - 1) % self.length + 1) if count else 0
        parts = [current[:position], *([previous[position:]] if len(previous) else [])]
        return Snapshot(np.concatenate(parts), position, count)
