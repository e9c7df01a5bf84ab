"""The inputs of a training run, which the trainers of all families share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fewpix.model import Model
from fewpix.optics.bench import Bench
from fewpix.training.loop import PhaseRunner
from fewpix.training.loss import Loss
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Recipe


class Run(NamedTuple):
    """The inputs of a training run. `benches` and `losses` have one entry for each phase.

    `run_phase` takes a trainer and the index of its phase, and resumes from any checkpoint.
    """

    recipe: Recipe
    pretrained: list[Model]
    benches: list[Bench | None]
    losses: list[Loss]
    patches: PatchSampler
    run_phase: Callable[[PhaseRunner[Any], int], None]
