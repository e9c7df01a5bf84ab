"""The closed loop, with a small random model unless a test needs a trained one."""

from functools import cache

import numpy as np
import pytest
from skimage.data import astronaut, camera

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.metrics import compute_psnr
from fewpix.sensing.policy import ErrorPrediction
from graphs import build_small_masked_model

PIXELS = camera()[60:252:4, 140:396:4]
SCENE = PIXELS / np.float32(255)
COLOUR = astronaut()[40:232:4, 130:322:4]


@pytest.fixture
def model():
    return build_small_masked_model()


@cache
def load_trained_model():
    return fewpix.load("adaptive-fast")


def run_scan(model, scene, source=None, **options):
    """Return a completed scan of `scene`, and its requests."""
    y, requests = model.sensing.forward(scene), []
    scan = model.start_scan(source or scene.shape, **options)
    while (indices := scan.request_indices()) is not None:
        requests.append(indices)
        scan.submit_measurements(y[tuple(indices.T)])
    return scan, requests


def test_policy_sees_only_requested_coefficients(model):
    """Perturb every coefficient that was not requested, and simulate both scenes in full."""
    rng, scene = np.random.default_rng(0), 0.25 + PIXELS / 512
    masks, other_masks = [], []
    capture = model.measure(scene, on_round=lambda scan: masks.append(scan.get_capture().mask))
    # Multiples of 2**-10 keep the Walsh transform exact, so the requested values are equal.
    perturbation = rng.integers(-30, 31, capture.y.shape) / 1024 * ~capture.mask
    other = scene + model.sensing.adjoint(perturbation, scene.shape)
    other_capture = model.measure(
        other, on_round=lambda x: other_masks.append(x.get_capture().mask)
    )
    assert np.abs(other - scene).max() > 0.04
    assert len(masks) > 10
    np.testing.assert_array_equal(other_masks, masks)
    np.testing.assert_array_equal(model.reconstruct(other_capture), model.reconstruct(capture))


def test_requests_depend_on_scene(model):
    masks = [model.measure(scene, rounds=3).mask for scene in (SCENE, SCENE[::-1])]
    assert not np.array_equal(*masks)


@pytest.mark.parametrize("options", [{"rounds": 1}, {"rounds": 3}, {"uniform": True}])
@pytest.mark.parametrize(
    ("size", "ratio"),
    [((1, 1), 1), ((5, 7), 0.1), ((33, 17), 26 / 256), ((48, 64), 0.002), ((17, 20), 1)],
)
def test_ratio_is_never_exceeded(model, size, ratio, options):
    capture = model.measure(SCENE[: size[0], : size[1]], ratio=ratio, **options)
    unit = capture.y[..., 0].size if "uniform" in options else 1
    assert capture.rate <= ratio < (capture.measurement_count + unit) / (size[0] * size[1])
    assert model.reconstruct(capture).shape == size


def test_requests_are_sorted_and_distinct(model):
    scan, requests = run_scan(model, SCENE)
    assert len(requests) == scan.round_count == 20
    assert all(indices.tolist() == sorted(indices.tolist()) for indices in requests)
    assert len(np.unique(np.concatenate(requests), axis=0)) == sum(map(len, requests)) == 307


def test_uniform_scan_never_decodes(model):
    scan = fewpix.Scan.start(model.sensing, model.policy, None, (32, 48), 26 / 256, uniform=True)
    mask = scan.run(lambda indices: np.zeros(len(indices))).mask
    assert scan.round_count == 1
    assert mask.all((0, 1)).sum() == mask.any((0, 1)).sum() == 26


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda y: y[1:], "must have shape"),
        (lambda y: y[:, None], "must have shape"),
        (lambda y: y * 255, "out of the range"),
        (lambda y: y + np.inf, "infinite"),
        (lambda y: y + 1j, "real numbers"),
    ],
)
def test_invalid_submission_leaves_scan_intact(model, convert, message):
    scan = model.start_scan(SCENE.shape, rounds=2)
    indices = scan.request_indices()
    with pytest.raises(FewpixError, match=message):
        scan.submit_measurements(convert(model.sensing.forward(SCENE)[tuple(indices.T)]))
    assert scan.spent_count == scan.round_count == scan.get_capture().measurement_count == 0
    np.testing.assert_array_equal(scan.request_indices(), indices)


def test_complete_scan_refuses_submission(model):
    with pytest.raises(FewpixError, match="complete"):
        run_scan(model, SCENE, rounds=1)[0].submit_measurements([0.0])


def test_invalid_exposures_are_spent_once(model):
    y, requests = model.sensing.forward(SCENE), []
    y[1, 1] = np.nan
    scan = model.start_scan(SCENE.shape, rounds=4)
    capture = scan.run(lambda indices: requests.extend(indices) or y[tuple(indices.T)])
    assert len(np.unique(requests, axis=0)) == len(requests) == scan.spent_count == scan.budget
    assert not capture.mask[1, 1].any()
    assert capture.measurement_count < scan.budget


def test_resumed_scan_equals_uninterrupted_scan(model, tmp_path):
    captures = []
    expected = model.measure(SCENE, rounds=5, on_round=lambda x: captures.append(x.get_capture()))
    captures[1].save(tmp_path / "partial.npz")
    scan, requests = run_scan(model, SCENE, tmp_path / "partial.npz", rounds=5)
    assert len(requests) == 3
    np.testing.assert_array_equal(scan.get_capture().y, expected.y)


def test_restored_state_keeps_invalid_exposures(model):
    scan, restored = (model.start_scan(SCENE.shape, rounds=3) for _ in range(2))
    indices = scan.request_indices()
    y = model.sensing.forward(SCENE)[tuple(indices.T)]
    y[::7] = np.nan
    scan.submit_measurements(y)
    restored.restore_state(scan.get_capture(), indices[::7], round_count=1)
    np.testing.assert_array_equal(restored.request_indices(), scan.request_indices())


def test_last_round_of_restored_scan_spends_budget(model):
    scan = model.start_scan(SCENE.shape, 0.25, rounds=6)
    scan.restore_state(model.measure(SCENE, ratio=0.02, rounds=1), round_count=5)
    assert scan.spent_count + len(scan.request_indices()) == scan.budget


@pytest.mark.parametrize("scene", [SCENE[:37, :50], SCENE / 20, COLOUR], ids=["grey", "dim", "rgb"])
def test_preview_equals_reconstruction(model, scene):
    scans = []
    capture = model.measure(scene, rounds=2, on_round=scans.append)
    np.testing.assert_array_equal(scans[-1].get_image(), model.reconstruct(capture))
    error_map = scans[-1].get_error_map()
    assert error_map.shape == scene.shape[:2]
    psnr = compute_psnr(error_map, np.zeros_like(error_map))
    assert psnr == pytest.approx(scans[-1].estimated_psnr, abs=0.01)


def test_selection_is_independent_of_dimness(model):
    masks = [model.measure(SCENE / divisor, rounds=4).mask for divisor in (8, 1024)]
    np.testing.assert_array_equal(*masks)


def test_black_scene_decodes_to_black(model):
    assert not run_scan(model, np.zeros((32, 32)), rounds=3)[0].get_image().any()


def test_roi_gets_most_measurements(model):
    weights = np.zeros(SCENE.shape)
    weights[16:32, 16:48] = 7
    mask = model.measure(SCENE, ratio=0.05, rounds=3, roi=(16, 16, 16, 32)).mask
    assert mask[1, 1:3].sum() > 0.8 * mask.sum()
    assert mask[..., 0].all()
    np.testing.assert_array_equal(
        model.measure(SCENE, ratio=0.05, rounds=3, roi=weights).mask, mask
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"ratio": ratio}, "`ratio=`") for ratio in (0, 1.01, np.nan, "0.1")),
        *(({"rounds": rounds}, "`rounds=`") for rounds in (0, 1.5)),
        *(({"roi": roi}, "`roi=`") for roi in ((0, 0, 33, 1), (0, 0, 0, 1), np.ones((2, 2)))),
        ({"roi": np.zeros((32, 32))}, "not all 0"),
        ({"target_psnr": np.inf}, "`target_psnr=`"),
        ({"target_psnr": 30, "rounds": 1}, "feedback"),
        ({"uniform": True, "target_psnr": 30}, "excludes"),
        ({"noise": -1}, "noise"),
    ],
)
def test_invalid_settings_are_refused(model, options, message):
    with pytest.raises(FewpixError, match=message):
        model.start_scan((32, 32), **options)


def test_scan_stops_at_target():
    scan, _ = run_scan(load_trained_model(), SCENE, target_psnr=28)
    assert scan.estimated_psnr == pytest.approx(28, abs=0.8)
    assert scan.round_count <= 20


@pytest.mark.parametrize("factor", [0.5, 2])
def test_probes_correct_biased_prediction(model, monkeypatch, factor):
    """White noise has the same error in every coefficient, which the policy mispredicts."""
    scene = np.random.default_rng(0).normal(0.5, 0.05, (64, 64))

    def predict_error(policy, estimate, y, mask, noise):
        return ErrorPrediction(np.zeros(y.shape), (~mask).mean(-1) * 0.05**2 * factor)

    monkeypatch.setattr(type(model.policy), "predict_error", predict_error)
    scan, _ = run_scan(model, scene, target_psnr=31 if factor < 1 else 26.5, rounds=8)
    psnr = compute_psnr(scan.get_image(), scene * 255)
    # The prediction is wrong by 3 dB. Probes are noisy, so the correction is about half of that.
    assert scan.estimated_psnr == pytest.approx(psnr, abs=2)


def test_target_scan_image_includes_probes():
    model = load_trained_model()
    scan, _ = run_scan(model, SCENE, target_psnr=30, rounds=8)
    np.testing.assert_array_equal(scan.get_image(), model.reconstruct(scan.get_capture()))


def test_ratio_caps_target(model):
    assert (
        run_scan(model, SCENE, ratio=0.125, target_psnr=90, rounds=4)[0].get_capture().rate == 0.125
    )


def test_adaptive_scan_exceeds_uniform_psnr():
    model, scene = load_trained_model(), np.full((64, 64), 128, np.uint8)
    scene[:32, :32] = PIXELS[:32, 16:48]
    adaptive, uniform = (
        compute_psnr(model.reconstruct(model.measure(scene, **options)), scene)
        for options in ({"rounds": 6}, {"uniform": True})
    )
    assert adaptive > uniform + 1


@pytest.mark.parametrize("options", [{"rounds": 4}, {"uniform": True}])
def test_chroma_gets_smaller_budget(options):
    model = load_trained_model()
    capture = model.measure(COLOUR, ratio=0.1, chroma=2, **options)
    assert 0.09 < capture.rate <= 0.1
    assert 0 < capture.chroma_mask.sum() < capture.mask.sum() / 2
    assert compute_psnr(model.reconstruct(capture), COLOUR) > 22
