"""The frames that a live view repeats, and the model that decodes their exposures."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.model import Model, find_model_for_capture, load
from fewpix.optics.basis_manifest import BasisManifest, is_whole_image
from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.pattern_export import prepare_display
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import Manifest, PatternDirectory
from fewpix.sensing.operator import Size
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.slm import Slm
from fewpix.whole_image.capture import DEFAULT_MODEL

DEFAULT_SIZE, DEFAULT_RATIO = (32, 32), 0.25


@dataclass(frozen=True, eq=False)
class PatternSequence:
    """The patterns of one image.

    Attributes:
        manifest: Their description.
        model: Their decoder.
        patterns: Their frames, or None if another program displays them.
        slm: The SLM that displays `patterns`.
    """

    manifest: Manifest | BasisManifest
    model: Model
    patterns: Patterns | BasisPatterns | None = None
    slm: Slm | None = None

    def __post_init__(self) -> None:
        if self.manifest.purpose != "image":
            raise FewpixError("these are calibration frames, which give no image")
        if self.basis_patterns and not self.model.is_adaptive:
            raise FewpixError(
                f"whole-image patterns need an adaptive model, not {self.model.name}; omit `model=`"
            )

    def __str__(self) -> str:
        if isinstance(self.manifest, BasisManifest):
            return str(self.manifest.patterns)
        return "{} at {}x{}".format(self.model.name, *self.manifest.size)

    @property
    def basis_patterns(self) -> BasisPatterns | None:
        """The whole-image patterns, or None for a model's tiles."""
        patterns = self.manifest.patterns if isinstance(self.manifest, BasisManifest) else None
        return patterns if isinstance(patterns, BasisPatterns) else None

    @property
    def exposure_count(self) -> int:
        """The number of exposures of one image."""
        if isinstance(self.manifest, BasisManifest):
            return self.manifest.patterns.exposure_count
        return 2 * len(self.manifest.pairs)

    def count_usable_exposures(self, count: int) -> int:
        """Return how many of the first `count` exposures belong to complete measurements."""
        patterns = self.basis_patterns
        return patterns.count_usable_exposures(count) if patterns else count - count % 2

    def iterate_drive_levels(self) -> Iterator[np.ndarray]:
        """Yield each frame as the SLM displays it."""
        assert self.patterns and self.slm
        if isinstance(self.patterns, BasisPatterns):
            return self.patterns.iterate_drive_levels(self.slm)
        return map(self.slm.to_drive_levels, self.patterns.iterate_frames())


def create_sequence(
    model: Model | None,
    slm: Slm | None,
    calibration: Calibration | PathLike | None,
    *,
    basis: str | None = None,
    size: Size = DEFAULT_SIZE,
    ratio: float | None = None,
    detector: str = "photodiode",
    **options: Any,
) -> PatternSequence:
    """Return the sequence for the arguments of `live`."""
    patterns: Patterns | BasisPatterns
    if basis or not model:
        _refuse_options(options, ("multiplex",), "needs a model's patterns")
        if detector != "photodiode":
            raise FewpixError(f"whole-image patterns need a photodiode; {detector} needs `model=`")
        patterns = BasisPatterns.create(
            basis or "hadamard", size, ratio or DEFAULT_RATIO, **options
        )
        slm, corrections = prepare_display(patterns, slm, calibration)
        patterns = patterns.adapt_to_slm(slm)[0]
        manifest = BasisManifest(patterns, **corrections)
        return PatternSequence(manifest, model or load(DEFAULT_MODEL), patterns, slm)
    _refuse_options(options, ("levels", "steps", "dither"), "needs `basis=`")
    ratio = ratio or (DEFAULT_RATIO if model.is_adaptive else None)
    options.setdefault("order", "coarse-to-fine")
    patterns = model.patterns(size, detector, ratio=ratio, **options)
    slm, corrections = prepare_display(patterns, slm, calibration)
    return PatternSequence(replace(patterns.build_manifest(), **corrections), model, patterns, slm)


def load_sequence(
    directory: PathLike, model: Model | None, calibration: Calibration | PathLike | None
) -> PatternSequence:
    """Return the sequence of a pattern directory. `calibration` replaces the one that it stores."""
    manifest: Manifest | BasisManifest
    if is_whole_image(directory):
        manifest, model = BasisManifest.load(directory), model or load(DEFAULT_MODEL)
    else:
        manifest = PatternDirectory.load(directory).manifest
        if manifest.round_index:
            raise FewpixError(f"{directory} is a later round of a scan, which gives no image")
        y = np.zeros((*manifest.layout.tiles, manifest.sensing.kernel_count))
        capture = Capture(y, manifest.size, manifest.sensing, manifest.model)
        model = model or find_model_for_capture(capture)
        capture.check_compatible(model.sensing, model.name)
    if calibration is not None:
        selected = manifest.select_calibration(Calibration.load(calibration))
        manifest = replace(manifest, calibration=selected)
    return PatternSequence(manifest, model)


def _refuse_options(options: dict[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in options.keys() & names:
        raise FewpixError(f"`{name}=` {reason}")
