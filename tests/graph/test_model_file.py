"""Models with a policy: their files, their identity, and the calls that differ by kind of model."""

from dataclasses import replace

import numpy as np
import pytest

import fewpix
from fewpix.sensing.policy import SamplingPolicy
from graphs import build_small_masked_model, build_small_model


def replace_weights(model, **changes):
    return replace(model, policy=SamplingPolicy({**model.policy.weights, **changes}))


@pytest.mark.parametrize("has_policy", [True, False])
def test_file_round_trip(has_policy, tmp_path):
    model = build_small_masked_model()
    model = model if has_policy else replace(model, policy=None)
    model.save(path := tmp_path / "model.fewpix")
    loaded = fewpix.load(path)
    assert loaded.identity == model.identity
    assert loaded.is_adaptive == has_policy
    np.testing.assert_equal(
        loaded.policy and loaded.policy.weights, model.policy and model.policy.weights
    )


def test_identity_covers_policy():
    model = build_small_masked_model()
    assert replace_weights(model).identity == model.identity
    assert replace_weights(model, skip=np.ones(256)).identity != model.identity


@pytest.mark.parametrize(("bias", "message"), [([1e6], "not finite"), ([1, 2], "misshapen")])
def test_invalid_policy_is_refused(bias, message):
    with pytest.raises(fewpix.FewpixError, match=message):
        replace_weights(build_small_masked_model(), bias=np.array(bias))


def test_policy_requires_basis():
    with pytest.raises(fewpix.FewpixError, match="not the kernels of a basis"):
        replace(build_small_model(), policy=build_small_masked_model().policy)


def test_adaptive_models_are_listed_last():
    expected = ["adaptive-best", "adaptive-fast", "hadamard-best", "hadamard-fast", "whole-best"]
    assert fewpix.shipped()[-5:] == expected


@pytest.mark.parametrize("method", ["start_scan", "patterns", "measure"])
def test_fixed_model_refuses_ratio(method):
    source = np.zeros((32, 32)) if method == "measure" else (32, 32)
    with pytest.raises(fewpix.FewpixError, match="small has fixed patterns"):
        getattr(build_small_model(), method)(source, ratio=0.1)


def test_adaptive_patterns_need_selection():
    model = build_small_masked_model()
    assert model.patterns((32, 32), ratio=10 / 256).exposure_count == 2 * 4 * 10
    assert model.patterns((32, 32), indices=[[1, 1, 7]]).exposure_count == 2
    with pytest.raises(fewpix.FewpixError, match="depend on the scene"):
        model.patterns((32, 32))


def test_scan_refuses_unknown_target():
    with pytest.raises(fewpix.FewpixError, match="no target 'gpu'"):
        build_small_masked_model().start_scan((32, 32), on="gpu")
