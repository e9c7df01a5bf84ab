"""Helpers that measure a scene with a model and reconstruct it."""

from functools import cache
from statistics import fmean

import fewpix
from fewpix.metrics import compute_psnr

load_shipped = cache(fewpix.load)


def reconstruct_scene(model, scene, on="fixed"):
    """Return the reconstruction of noise-free measurements. `model` may be a shipped name."""
    model = load_shipped(model) if isinstance(model, str) else model
    return model.reconstruct(model.measure(scene), on)


def compute_model_psnr(model, *scenes, on="fixed"):
    """Return the mean PSNR of `reconstruct_scene` over `scenes`."""
    return fmean(compute_psnr(reconstruct_scene(model, scene, on), scene) for scene in scenes)
