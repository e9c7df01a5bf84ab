"""Recipe validation."""

import pytest

from fewpix.core import assets
from fewpix.core.errors import FewpixError
from fewpix.training.recipe import read_recipe


@pytest.mark.parametrize(
    ("header", "phases", "message"),
    [
        ('family = "finest"; readings = 3', ["steps = 1"], "family"),
        ('family = "pcs"; readings = 0', ["steps = 1"], "readings"),
        ('family = "pcs"; readings = 3', [], "phase"),
        ('family = "pcs"; readings = 3', ["steps = 1; stesp = 2"], "stesp"),
        ('family = "pcs"; readings = 3', ["steps = 1; noise = nan"], "noise"),
        ('family = "pcs"; readings = 3; bits = { weight = 4 }', ["steps = 1"], "bits: weight"),
        ('family = "pcs"; readings = 3; bits = { weights = 40 }', ["steps = 1"], "40 bits"),
        ('family = "pcs"; readings = 3', ["steps = 1; quantised = true", "steps = 1"], "last"),
        ('family = "pcs"; readings = 3', ["steps = 1; skip_refiner = true"], "skip_refiner"),
        ('family = "pcs"; readings = 3', ["steps = 1; pixel_weight = 0"], "perceptual"),
        ("family = pcs", [], "not valid TOML"),
    ],
)
def test_invalid_recipe_gives_one_line_error(write_recipe, header, phases, message):
    with pytest.raises(FewpixError, match=message) as raised:
        read_recipe(write_recipe(header, *phases))
    assert "\n" not in str(raised.value)


def test_paper_recipes_match_published_schedules():
    recipes = {p.stem: read_recipe(p)[0] for p in (assets.MODELS / "papers").glob("*.toml")}
    assert set(recipes) == {"aefd", "aefdr", "pcs-mse", "pcs-vgg22", "pcs-vgg34"}
    stages = [(p.steps, p.drop_every, p.batch, p.patch) for p in recipes["aefdr"].phases]
    assert stages == [(800_000, 400_000, 32, 64), (450_000, 300_000, 32, 64)]
    assert recipes["pcs-vgg34"].vgg == "timm/vgg19.tv_in1k"
