"""Recipes: TOML files that specify a network and its training schedule.

Field names and aliases are file keys. Models embed their recipe, so the keys must not change.
"""

from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from fewpix.config import read_toml, validate_config
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.masked_quantisation import MASKED_BITS
from fewpix.graph.quantiser import Bits
from fewpix.networks.vgg import DEFAULT_WEIGHTS
from fewpix.sensing.basis import KERNEL_COUNT
from fewpix.training.patches import DOWNSCALE

# The basis of each family that has a masked decoder and a sampling policy.
MASKED_FAMILIES = {"adaptive": "lapped", "hadamard": "walsh"}


class Phase(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """One optimiser run. Learning rates are constant for half of it, then fall linearly to zero.

    Attributes:
        steps: The number of optimiser steps.
        batch: The number of patches per step, over all processes.
        patch: A patch's side length in pixels.
        shrink: The largest factor by which photographs are downscaled, for variety and detail.
        striped: The fraction of patches with synthetic stripes.
        whole_image: The fraction of a masked decoder's batches that are measured by whole-image
            patterns: a Hadamard, Fourier or Haar basis, or random ones.
        quantised: Quantisation-aware training of the fixed-point decoder, with fixed kernels.
        noise: The upper bound on each patch's random level of white noise, in grey levels.
        noisy_share: The fraction of patches that get noise.
        bench: A virtual bench, as a preset or a file, that takes the measurements. It fixes the
            kernels.
        ragged: The fraction of batches whose patch size is not a multiple of the stride.
        filter_rate: The learning rate of the ordinary convolutions.
        kernel_rate: The learning rate of the kernels and the transposed convolutions.
        other_rate: The learning rate of the biases and other vectors.
        filter_limit: A bound on the weights of the ordinary convolutions, so that outliers do not
            enlarge the quantisation step.
        layer_rates: Factors on the learning rates of the decoder's weights, by layer name.
        weight_decay: The weight decay of the ordinary convolutions.
        optimiser: `"muon"` updates only the ordinary convolutions, and Adam the other parameters.
            `"soap"` and `"adam"` also update the kernels.
        drop_every: Divide the learning rates by ten at this interval, instead of the linear decay.
        loss: The mean over patches of the squared error (`"mse"`) or of its logarithm (`"log"`).
        perceptual: Add the same loss on the features of this VGG layer.
        pixel_weight: The weight of the pixel loss.
        flat_weight: The weight of the peak error on uniform patches, which a mean nearly ignores.
        companion_weight: The weight of the loss of an auxiliary `fast` decoder, which is trained
            jointly so that the kernels suit both decoders.
        freeze_kernels: Do not train the kernels.
        batch_statistics: Batch normalisation uses each batch's statistics, not the stored ones.
        skip_refiner: Train AE-FDR without its refiner, as AE-FD.
    """

    steps: PositiveInt
    batch: PositiveInt = 8
    patch: PositiveInt = 128
    shrink: float = Field(default=DOWNSCALE, ge=1)
    striped: float = Field(default=0, ge=0, le=1)
    whole_image: float = Field(default=0, ge=0, le=1)
    quantised: bool = False
    noise: float = Field(default=0, ge=0)
    noisy_share: float = Field(default=1, gt=0, le=1)
    bench: str | None = None
    ragged: float = Field(default=0, ge=0, le=1)
    filter_rate: PositiveFloat = 0.01
    kernel_rate: PositiveFloat = 2e-4
    other_rate: PositiveFloat = 2e-3
    filter_limit: PositiveFloat | None = None
    layer_rates: dict[str, PositiveFloat] = {}
    weight_decay: float = Field(default=0.01, ge=0)
    optimiser: Literal["muon", "soap", "adam"] = "muon"
    drop_every: PositiveInt | None = None
    loss: Literal["log", "mse"] = "log"
    perceptual: Literal["vgg22", "vgg34"] | None = None
    pixel_weight: float = Field(default=1, ge=0)
    flat_weight: float = Field(default=0, ge=0)
    companion_weight: float = Field(default=0, ge=0)
    freeze_kernels: bool = False
    batch_statistics: bool = False
    skip_refiner: bool = False

    @property
    def trains_kernels(self) -> bool:
        """Whether this phase updates the sensing kernels."""
        return not (self.quantised or self.freeze_kernels or self.bench)


class Recipe(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """A network, its initialisation and its training phases.

    Attributes:
        family: The network architecture.
        kernel_count: The number of measurements per tile. Its key is `readings`.
        seed: The seed of the initial weights, the batches and the noise.
        network: Keyword arguments of the family's builder.
        bits: The bit widths of the fixed-point decoder.
        phases: The `[[phase]]` tables, in order.
        start: The initial kernels, if no pretrained model supplies them.
        parent: Pretrained models. They initialise the kernels, if their kernel count is the same,
            and each layer with a matching name and shape.
        vgg: The loss network: a name on the Hugging Face hub, or a .safetensors file.
    """

    family: Literal["fast", "best", "dmd", "aefd", "aefdr", "pcs", "adaptive", "hadamard"]
    kernel_count: int = Field(alias="readings", ge=1, le=KERNEL_COUNT)
    seed: int = Field(default=0, ge=0)
    network: dict[str, PositiveInt] = {}
    bits: Bits = Bits()
    phases: list[Phase] = Field(validation_alias="phase", min_length=1)
    start: Literal["lapped", "random"] = "lapped"
    parent: str | list[str] = []
    vgg: str = DEFAULT_WEIGHTS

    @property
    def has_companion(self) -> bool:
        """Whether any phase trains an auxiliary `fast` decoder."""
        return any(phase.companion_weight for phase in self.phases)

    @property
    def parents(self) -> list[str]:
        """The names in `parent`, as a list."""
        return [self.parent] if isinstance(self.parent, str) else self.parent


def read_recipe(path: PathLike) -> tuple[Recipe, str]:
    """Return the recipe in the TOML file `path`, and the file's text."""
    table, text = read_toml(path)
    return validate_recipe(table, path), text


def validate_recipe(table: dict[str, Any], path: PathLike) -> Recipe:
    """Return `table`, which was read from `path`, as a recipe.

    Raises:
        FewpixError: A key is unknown, a value is invalid, or a setting would have no effect.
    """
    if is_masked := table.get("family") in tuple(MASKED_FAMILIES):
        default_bits = asdict(MASKED_BITS[MASKED_FAMILIES[table["family"]]])
        table = {"readings": KERNEL_COUNT, **table}
        if isinstance(bits := table.get("bits", {}), dict):
            table["bits"] = default_bits | bits
    recipe = validate_config(Recipe, table, f"recipe {path}")
    if is_masked and (recipe.kernel_count != KERNEL_COUNT or "start" in table):
        raise FewpixError(
            f"recipe {path}: {recipe.family} has a fixed basis; omit readings and start"
        )
    if recipe.phases != sorted(recipe.phases, key=lambda phase: phase.quantised):
        raise FewpixError(f"recipe {path}: the quantised phases must come last")
    for phase in recipe.phases:
        if phase.skip_refiner and (phase.quantised or recipe.family != "aefdr"):
            raise FewpixError(f"recipe {path}: skip_refiner needs a float phase of aefdr")
        if phase.companion_weight and not (phase.trains_kernels and recipe.family == "best"):
            raise FewpixError(f"recipe {path}: companion_weight needs trainable kernels of best")
        if phase.whole_image and (phase.quantised or phase.bench or not is_masked):
            raise FewpixError(
                f"recipe {path}: whole_image needs a float phase of adaptive or hadamard, "
                "with no bench"
            )
        if phase.whole_image and (phase.patch < 32 or phase.patch.bit_count() > 1):
            raise FewpixError(f"recipe {path}: whole_image needs a patch of 32, 64, 128, ...")
        if is_masked and (phase.ragged or (phase.noise and phase.bench)):
            raise FewpixError(
                f"recipe {path}: {recipe.family} supports neither ragged, nor noise with a bench"
            )
        if not (phase.pixel_weight or phase.perceptual):
            raise FewpixError(f"recipe {path}: a pixel_weight of 0 needs a perceptual loss")
    return recipe
