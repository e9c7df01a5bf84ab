"""The truncated VGG network and its feature distance."""

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fewpix.core.errors import FewpixError
from fewpix.networks.vgg import VggFeatures, compute_feature_distance
from mock_vgg import VGG16, VGG19, write_mock_vgg


@pytest.mark.parametrize(
    ("depths", "layer", "layer_count"),
    [(VGG19, "vgg22", 10), (VGG19, "vgg34", 19), (VGG16, "vgg34", 17)],
)
def test_network_ends_after_pooling_layer(tmp_path, depths, layer, layer_count):
    all_layers = write_mock_vgg(tmp_path / "vgg.safetensors", depths)
    features = VggFeatures(layer, str(tmp_path / "vgg.safetensors"))
    scenes = torch.rand(1, 1, 16, 24)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    assert len(features.layers) == layer_count
    torch.testing.assert_close(features(scenes), all_layers[:layer_count]((scenes - mean) / std))


def test_default_weights_are_vgg19_from_hub(tmp_path, monkeypatch):
    write_mock_vgg(tmp_path / "download")
    requests = []
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda *name: requests.append(name) or tmp_path / "download",
    )
    VggFeatures("vgg22")
    assert requests == [("timm/vgg19.tv_in1k", "model.safetensors")]


def test_download_error_is_one_line_with_model_name(monkeypatch):
    def fail_download(*_):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no\nconnection")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    with pytest.raises(FewpixError, match=r"^cannot get timm/vgg16.tv_in1k from .*file$"):
        VggFeatures("vgg22", "timm/vgg16.tv_in1k")


def test_invalid_weight_files_are_refused(tmp_path):
    path = tmp_path / "vgg.safetensors"
    with pytest.raises(FewpixError, match="there is no file"):
        VggFeatures("vgg22", str(path))
    path.write_bytes(b"text")
    with pytest.raises(FewpixError, match="not a VGG"):
        VggFeatures("vgg22", str(path))
    save_file({"conv1.weight": torch.zeros(1)}, path)
    with pytest.raises(FewpixError, match=r"no features\.0\.weight"):
        VggFeatures("vgg22", str(path))
    write_mock_vgg(path, (2, 2))
    with pytest.raises(FewpixError, match=r"no features\.10\.weight"):
        VggFeatures("vgg34", str(path))


def test_distance_increases_with_distortion(tmp_path):
    path = str(tmp_path / "vgg.safetensors")
    write_mock_vgg(path)
    image = np.random.default_rng(0).integers(256, size=(24, 32), dtype=np.uint8)
    zero, small, large = (
        compute_feature_distance(image & mask, image, "vgg22", path) for mask in (255, 248, 128)
    )
    assert zero == 0 < small < large
    with pytest.raises(FewpixError, match="uint8"):
        compute_feature_distance(image / 255, image / 255, "vgg22", path)
