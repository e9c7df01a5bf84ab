"""`python -m fewpix.training.queue DIRECTORY --data IMAGES`: train every recipe in a directory."""

import graphlib
import tomllib
from pathlib import Path

import click

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.model_file import SUFFIX
from fewpix.model import load
from fewpix.training import distributed
from fewpix.training.recipe import Recipe, read_recipe, validate_recipe
from fewpix.training.train import train


def list_pending_recipes(directory: PathLike) -> list[Path]:
    """Return the recipes whose model is missing or has other settings, in dependency order.

    A recipe whose `parent` is its own model continues from that model, and can keep its kernels.
    """
    paths = {path.stem: path for path in sorted(Path(directory).glob("*.toml"))}
    recipes = {name: read_recipe(path)[0] for name, path in paths.items()}
    if not recipes:
        raise FewpixError(f"{directory} contains no recipes")
    dependencies = {
        name: sorted({p.removesuffix(SUFFIX) for p in recipe.parents} & (recipes.keys() - {name}))
        for name, recipe in recipes.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(dependencies).static_order())
    except graphlib.CycleError as error:
        raise FewpixError(f"the parents form a cycle: {', '.join(error.args[1])}") from error
    return [paths[name] for name in order if _read_embedded_recipe(paths[name]) != recipes[name]]


def _read_embedded_recipe(recipe_path: Path) -> Recipe | None:
    """Return the recipe stored in the model of `recipe_path`, or None if there is no model."""
    if not (path := recipe_path.with_suffix(SUFFIX)).exists():
        return None
    if not (text := load(path).recipe):
        raise FewpixError(f"{path} was made by no recipe; move it to train a model of that name")
    return validate_recipe(tomllib.loads(text), path)


@click.command()
@click.argument("directory")
@click.option("--data", required=True, help="Directory of training images.")
@click.option("--validation", help="Directory of validation images.")
def main(directory: str, data: str, validation: str | None) -> None:
    """Train each recipe in DIRECTORY whose model is missing or outdated. A rerun resumes."""
    try:
        with distributed.join_process_group():
            recipes = list_pending_recipes(directory)
            distributed.check_consistent(len(recipes), "recipes to train")
            for number, recipe in enumerate(recipes, 1):
                if distributed.is_main_process():
                    click.echo(f"{recipe.stem} ({number} of {len(recipes)})", err=True)
                train(recipe, data, recipe.with_suffix(SUFFIX), validation)
            if distributed.is_main_process():
                click.echo(f"every model in {directory} is up to date", err=True)
    except (FewpixError, OSError, tomllib.TOMLDecodeError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
