"""`train` and `fit` pass `bit_depth` to the training and the validation images."""

from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from skimage import data

import fewpix
from fewpix.core.errors import FewpixError

PIXELS = data.camera()[100:228, 200:328]


@pytest.fixture(autouse=True)
def create_12_bit_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "12").mkdir()
    Image.fromarray(np.rint(PIXELS / 255 * 4095).astype(np.uint16)).save("12/a.png")


def test_train_accepts_bit_depth(write_recipe, tiny_header, monkeypatch):
    path = write_recipe(tiny_header, "steps = 1")
    with pytest.raises(FewpixError, match="bit_depth=12"):
        fewpix.train(path, "12", "a.fewpix", "12")
    trainer_class = Mock()
    trainer_class.return_value.run_phase = run_phase = Mock(side_effect=EOFError)
    monkeypatch.setattr("fewpix.training.train.Trainer", trainer_class)
    with pytest.raises(EOFError):
        fewpix.train(path, "12", "a.fewpix", "12", bit_depth=12)
    patches, scenes = trainer_class.call_args.args[2], run_phase.call_args.args[0]
    np.testing.assert_array_equal(patches.images[0], PIXELS)
    np.testing.assert_allclose(scenes[0], PIXELS / 255, atol=2**-12)


@pytest.mark.filterwarnings("ignore:there was no time")
def test_fit_accepts_bit_depth(run_command):
    np.save("kernels.npy", np.random.default_rng(0).standard_normal((3, 4, 4)))
    line = "fit --kernels kernels.npy --stride 4 --minutes 1e-6 --data 12 -o m"
    assert "--bit-depth 12" in run_command(line, exit_code=1).stderr
    run_command(f"{line} --bit-depth 12")
