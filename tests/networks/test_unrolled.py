"""The shipped models with an unrolled decoder: `fast`, `best` and `sharp`."""

import numpy as np
import pytest
from skimage import data

import fewpix
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import build_cached_ip, pack_weights
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.metrics import compute_psnr
from image_sets import SET11
from round_trip import load_shipped, reconstruct_scene

PERCENT_RATIOS = (1, 4, 10, 25)


NAMES = [f"{family}-{percent}" for family in ("fast", "best") for percent in PERCENT_RATIOS]
NAMES += ["sharp-1", "sharp-4"]


@pytest.mark.parametrize("name", NAMES[4:])
def test_models_of_one_ratio_share_operator(name):
    fast = load_shipped(f"fast-{name.rpartition('-')[2]}")
    assert load_shipped(name).sensing.identity == fast.sensing.identity


@pytest.mark.parametrize("percent", PERCENT_RATIOS)
def test_best_outperforms_fast(percent):
    scene = data.camera()[64:320, 128:384]
    fast, best = (
        compute_psnr(reconstruct_scene(f"{family}-{percent}", scene), scene)
        for family in ("fast", "best")
    )
    assert best > fast + 0.1


@pytest.mark.parametrize("name", NAMES)
def test_uniform_scenes_stay_uniform(name):
    for level in (*range(0, 255, 12), 255):
        image = reconstruct_scene(name, np.full((80, 90), level, np.uint8))
        assert np.abs(image.astype(int) - level).max() <= 2, level


@pytest.mark.parametrize("name", NAMES)
def test_tile_edges_have_no_blocking_artefacts(name):
    scene = data.page()[:176]
    errors = np.zeros(2)
    for shift in range(0, 16, 4):
        shifted = np.roll(scene, shift, 1)
        gradients = np.diff(reconstruct_scene(name, shifted).astype(float) - shifted, axis=1) ** 2
        errors += gradients[:, 15::16].mean(), gradients[:, 7::16].mean()
    assert errors[0] < 1.25 * errors[1]


@pytest.mark.skipif(not SET11.is_dir(), reason="needs Set11")
@pytest.mark.parametrize(
    "name", [*NAMES[:4], *(pytest.param(name, marks=pytest.mark.slow) for name in NAMES[4:])]
)
def test_model_outperforms_mmse_under_noise(name):
    result = fewpix.evaluate(load_shipped(name), SET11, noise=10, baselines=["mmse"])
    assert result.psnr > result.baselines[0].psnr


@pytest.mark.parametrize("percent", PERCENT_RATIOS)
def test_fast_plan_meets_cycle_budget_on_pynq_z2(percent):
    model = load_shipped(f"fast-{percent}")
    pipeline = plan_pipeline(model.decoder, model.sensing.tiling, load_board("pynq-z2"), 1024)
    assert count_frame_cycles(pipeline, (512, 512)) <= 4.3 * 512**2


@pytest.mark.slow
@pytest.mark.parametrize("percent", PERCENT_RATIOS)
def test_best_plan_reaches_30_fps_on_kv260(percent):
    model, board = load_shipped(f"best-{percent}"), load_board("kv260")
    assert model.decoder.macs_per_pixel <= 32_000
    pipeline = plan_pipeline(model.decoder, model.sensing.tiling, board, 512)
    assert board.clock_mhz * 1e6 / count_frame_cycles(pipeline, (512, 512)) >= 30


@pytest.mark.slow
def test_sharp_is_exact_on_design_of_best():
    design, scene = (
        build_cached_ip(load_shipped("best-4"), load_board("kv260")),
        data.camera()[:32, :48],
    )
    for name in ("best-4", "sharp-4", "sharp-1"):
        assert pack_weights(load_shipped(name), design).model == name
        image = load_shipped(name).reconstruct(load_shipped(name).measure(scene), "rtl", ip=design)
        np.testing.assert_array_equal(image, reconstruct_scene(name, scene))
