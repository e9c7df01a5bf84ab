"""Measurements of SPyRiT's own `HadamSplit2d` decode from Python and from the command line."""

import numpy as np
import pytest
import torch
from skimage.data import camera
from spyrit.core.meas import HadamSplit2d

import fewpix

SIDE, COUNT = 16, 96
SCENE = torch.tensor(camera()[60:300:15, 130:370:15] / 255).float()
FREQUENCIES = torch.arange(SIDE)
ORDER_MAPS = {
    "default": None,
    "variance": 1 / (1 + FREQUENCIES[:, None] + FREQUENCIES).float() ** 2,
    "square": (torch.maximum(FREQUENCIES[:, None], FREQUENCIES) < 8).float(),
}


@pytest.mark.parametrize("name", ORDER_MAPS)
def test_split_measurements(name):
    measurement = HadamSplit2d(SIDE, COUNT, ORDER_MAPS[name])
    options = {"basis": "hadamard", "size": SCENE.shape, "order": measurement.order.numpy()}
    image = fewpix.reconstruct(
        measurement(SCENE).numpy(),
        positive_first=True,
        baseline="inverse",
        dtype="float32",
        **options,
    )
    np.testing.assert_allclose(
        image, measurement.fast_pinv(measurement.measure_H(SCENE)), atol=1e-5
    )


@pytest.mark.parametrize("name", ORDER_MAPS)
def test_command_line(name, run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    measurement = HadamSplit2d(SIDE, COUNT, ORDER_MAPS[name])
    np.save("y.npy", measurement(SCENE))
    np.save("order.npy", measurement.order)
    order = "spyrit" if name == "default" else "spyrit:order.npy"
    run_command(
        f"reconstruct y.npy --basis hadamard --size 16x16 --order {order} --positive-first "
        "--baseline inverse --dtype float32 -o image.npy"
    )
    expected = measurement.fast_pinv(measurement.measure_H(SCENE))
    np.testing.assert_allclose(np.load("image.npy"), expected, atol=1e-5)


def test_random_order_has_same_patterns(tmp_path):
    order = torch.rand(SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    np.save(path := tmp_path / "order.npy", order)
    operator = fewpix.BasisOperator.create("hadamard", SCENE.shape, order=f"spyrit:{path}")
    np.testing.assert_array_equal(
        operator.render_patterns().reshape(SIDE**2, -1), HadamSplit2d(SIDE, order=order).H
    )
