"""Training of a model from a recipe and a directory of images."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import read_scene
from fewpix.model import Model
from fewpix.networks.bench_encoder import BenchEncoder
from fewpix.networks.encoder import FixedEncoder
from fewpix.networks.export import export_graph
from fewpix.networks.graph_module import GraphModule
from fewpix.optics.bench import PRESETS, Bench, load_bench
from fewpix.training import checkpoint, distributed, masked_loop
from fewpix.training.fixed_point import quantise_decoder, round_to_float16
from fewpix.training.initialisation import build_companion, initialise_network, load_pretrained
from fewpix.training.loop import Autoencoder, PhaseRunner, Trainer
from fewpix.training.loss import PIXEL_EPSILON, Loss
from fewpix.training.masked_model import train_masked_model
from fewpix.training.patches import PatchSampler, split_images
from fewpix.training.recipe import MASKED_FAMILIES, Recipe, read_recipe
from fewpix.training.run import Run


@distributed.join_process_group()
def train(
    recipe_file: PathLike,
    data: PathLike,
    output: PathLike,
    validation: PathLike | None = None,
    *,
    bit_depth: int | None = None,
) -> Model:
    """Train the kernels and the decoder that a recipe specifies, quantise them and save the model.

    Checkpoints are written to `{output}.checkpoints/`, and the same call resumes from them after
    an interruption. Under `torchrun`, each batch is split among the processes, and only the first
    process writes files.

    Args:
        recipe_file: A TOML recipe. Its `parent`, `bench` and `vgg` paths are relative to it.
        data: A directory of training images, which is searched recursively.
        output: The model file to write.
        validation: A directory of validation images. By default, every 32nd image is held out.
        bit_depth: The number of significant bits in 16-bit images that do not declare it.

    Returns:
        The trained model.

    Raises:
        FewpixError: The recipe or the images are invalid, or training diverged.
    """
    recipe, recipe_text = read_recipe(recipe_file)
    if Path(output).is_dir():
        raise FewpixError(f"{output} is a directory; give a file name")
    for phase in recipe.phases:
        if phase.batch % (process_count := distributed.get_world_size()):
            raise FewpixError(f"{process_count} processes cannot share a batch of {phase.batch}")
    directory, checkpoint_directory = Path(recipe_file).parent, Path(f"{output}.checkpoints")
    paths, held_out = split_images(data, validation)
    pretrained = [load_pretrained(name, directory) for name in recipe.parents]
    benches = [_resolve_bench(phase.bench, directory) for phase in recipe.phases]
    vgg = str(directory / recipe.vgg) if recipe.vgg.endswith(".safetensors") else recipe.vgg
    epsilon = masked_loop.PIXEL_EPSILON if recipe.family in MASKED_FAMILIES else PIXEL_EPSILON
    losses = [Loss(phase, vgg, epsilon) for phase in recipe.phases]
    patches = PatchSampler(paths, bit_depth)
    scenes = [read_scene(path, grey=True, bit_depth=bit_depth)[:512, :512] for path in held_out]
    inputs = str([(path.name, path.stat().st_size) for path in paths])
    inputs += "".join(model.identity for model in pretrained)

    def run_phase(trainer: PhaseRunner[Any], index: int) -> None:
        name = _get_checkpoint_name(recipe, benches[: index + 1], inputs, bit_depth)
        trainer.run_phase(scenes, checkpoint_directory / name)

    train_family = train_masked_model if recipe.family in MASKED_FAMILIES else _train_fixed_model
    model = train_family(Run(recipe, pretrained, benches, losses, patches, run_phase))
    model = replace(model, name=Path(output).stem, recipe=recipe_text)
    if distributed.is_main_process():
        model.save(output)
        checkpoint.remove_checkpoints(checkpoint_directory)
    distributed.wait_for_processes()
    return model


def _train_fixed_model(run: Run) -> Model:
    """Train and quantise the kernels and the decoder of a family with fixed patterns."""
    recipe, pretrained, benches, losses, patches, run_phase = run
    encoder, decoder = initialise_network(recipe, pretrained, patches)
    companion = build_companion(encoder, pretrained) if recipe.has_companion else None

    def run_phases(module: nn.Module, quantised: bool) -> None:
        for index, phase in enumerate(recipe.phases):
            if phase.quantised != quantised:
                continue
            sensor = encoder if phase.trains_kernels else FixedEncoder(encoder.to_operator())
            if bench := benches[index]:
                sensor = BenchEncoder(encoder.to_operator(), bench)
            if phase.skip_refiner:
                refiner, module.refiner = module.refiner, nn.Identity()
            network = Autoencoder(sensor, module, companion if phase.companion_weight else None)
            run_phase(Trainer(network, losses[index], patches, (recipe.seed, index)), index)
            if phase.skip_refiner:
                module.refiner = refiner

    run_phases(decoder, quantised=False)
    sensing = encoder.to_operator()
    reference = round_to_float16(export_graph(decoder, recipe.kernel_count))
    fixed = quantise_decoder(reference, sensing, patches, recipe, benches[-1])
    if recipe.phases[-1].quantised:
        run_phases(fixed_module := GraphModule(fixed, reference), quantised=True)
        fixed = fixed_module.export_graph()
    return Model(recipe.family, sensing, fixed, reference)


def _resolve_bench(name: str | None, directory: Path) -> Bench | None:
    """Load the preset `name`, or the bench file of that name in `directory`."""
    return load_bench(name if name in PRESETS else directory / name) if name else None


def _get_checkpoint_name(
    recipe: Recipe, benches: Sequence[Bench | None], inputs: str, bit_depth: int | None
) -> str:
    """Return a file name that hashes all inputs of a phase, so a changed run never resumes from it.

    `benches` has one entry for each phase up to and including this one. `inputs` identifies the
    training images and the pretrained models.
    """
    truncated = recipe.model_copy(update={"phases": recipe.phases[: len(benches)]})
    ignored = set() if truncated.phases[-1].quantised else {"bits"}
    settings = truncated.model_dump_json(exclude=ignored, exclude_defaults=True, by_alias=True)
    bench_settings = "".join(repr(bench) for bench in benches if bench)
    key = f"{checkpoint.FORMAT_VERSION}{settings}{inputs}{bench_settings}{bit_depth or ''}"
    return f"phase{len(benches)}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.safetensors"
