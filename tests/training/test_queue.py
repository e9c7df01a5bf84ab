"""The queue that trains every recipe of a directory."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from fewpix.core import assets
from fewpix.core.errors import FewpixError
from fewpix.training import queue
from graphs import build_small_model


def test_shipped_models_embed_current_recipes():
    assert queue.list_pending_recipes(assets.MODELS) == []
    recipes, models = (assets.MODELS.glob(pattern) for pattern in ("*.toml", "*.fewpix"))
    assert {path.stem for path in recipes} == {path.stem for path in models}


def test_recipes_train_once_in_dependency_order(write_recipe, tiny_header, tmp_path, monkeypatch):
    trained = []

    def fake_train(path, data, output, validation):
        if path.stem == "a" and len(trained) == 2 and not (tmp_path / "repaired").exists():
            raise FewpixError("the disk is full")
        trained.append(path.stem)
        replace(build_small_model(), recipe=path.read_text()).save(output)

    def run_queue():
        return CliRunner().invoke(queue.main, [str(tmp_path), "--data", "images"])

    monkeypatch.setattr(queue, "train", fake_train)
    write_recipe(f'{tiny_header}; parent = ["fast-10", "b"]', "steps = 1", name="a")
    write_recipe(f'{tiny_header}; parent = "c"', "steps = 1", name="b")
    write_recipe(tiny_header, "steps = 1", name="c")
    failed = run_queue()
    assert failed.exit_code == 1
    assert "Error: the disk is full" in failed.output
    (tmp_path / "repaired").touch()
    assert run_queue().exit_code == 0
    assert run_queue().exit_code == 0
    assert trained == ["c", "b", "a"]

    write_recipe(f"# A comment changes nothing.; {tiny_header}", "steps = 1", name="c")
    write_recipe(f'{tiny_header}; parent = "c"', "steps = 2", name="b")
    assert queue.list_pending_recipes(tmp_path) == [tmp_path / "b.toml"]


def test_cycles_and_models_without_recipe_are_refused(write_recipe, tiny_header, tmp_path):
    with pytest.raises(FewpixError, match="no recipes"):
        queue.list_pending_recipes(tmp_path)
    write_recipe(f'{tiny_header}; parent = "b"', "steps = 1", name="a")
    build_small_model().save(tmp_path / "a.fewpix")
    with pytest.raises(FewpixError, match="made by no recipe"):
        queue.list_pending_recipes(tmp_path)
    write_recipe(f'{tiny_header}; parent = "a"', "steps = 1", name="b")
    with pytest.raises(FewpixError, match="cycle"):
        queue.list_pending_recipes(tmp_path)
