"""Training images and small recipes."""

import numpy as np
import pytest
from PIL import Image
from skimage import data


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    (directory / "nested").mkdir()
    for index, tile in enumerate(np.split(data.camera()[100:164, 160:352], 3, 1)):
        Image.fromarray(tile).save(directory / ("nested" if index else "") / f"{index}.png")
    return directory


@pytest.fixture
def write_recipe(tmp_path):
    """Return a function that writes a recipe with small batches. "; " separates its lines."""

    def write(header, *phases, name="model"):
        tables = (f"[[phase]]\nbatch = 2\npatch = 32\n{phase}" for phase in phases)
        path = tmp_path / f"{name}.toml"
        path.write_text("\n".join([header, *tables]).replace("; ", "\n"))
        return path

    return write


@pytest.fixture
def tiny_header():
    network = "{ channels = 4, hidden = 4, blocks = 1, sensed = 2 }"
    return f'family = "fast"; readings = 26; network = {network}'
