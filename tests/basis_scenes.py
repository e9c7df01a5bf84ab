"""Scenes and exposures for the tests of whole-image patterns."""

import numpy as np
from scipy.ndimage import gaussian_filter

from fewpix import BasisPatterns

# The basis and the options of each form of undithered frames.
SCHEMES = {
    "hadamard": ("hadamard", {}),
    "hadamard-unpaired": ("hadamard", {"pairs": False}),
    "haar": ("haar", {}),
    "haar-2-levels": ("haar", {"levels": 2}),
    "haar-unpaired": ("haar", {"pairs": False}),
    "four-step": ("fourier", {}),
    "three-step": ("fourier", {"steps": 3}),
    "fourier-unpaired": ("fourier", {"pairs": False}),
}
GROUPED_SCHEMES = [name for name in SCHEMES if "unpaired" not in name]


def create_scene(size=(16, 32), seed=0):
    """Return a smooth random scene from 0.05 to 0.95."""
    noise = gaussian_filter(np.random.default_rng(seed).random(size), 1.5)
    return 0.05 + 0.9 * (noise - noise.min()) / np.ptp(noise)


SCENE = create_scene()


def create_patterns(scheme, ratio=0.5, size=SCENE.shape):
    basis, options = SCHEMES[scheme]
    return BasisPatterns.create(basis, size, ratio, **options)


def expose_frames(frames, scene=SCENE):
    """Return the light that each frame passes from `scene`, (H, W) or (H, W, bands)."""
    return np.tensordot(np.array(list(frames)) / 255, scene, 2)


def compute_error(capture, scene=SCENE):
    """Return the RMS error of the measurements over their patterns' norms, in grey levels."""
    operator = capture.operator
    errors = capture.bands - operator.forward(np.moveaxis(np.atleast_3d(scene), 2, 0))
    return 255 * np.sqrt(np.square(errors / operator.norms).mean())
