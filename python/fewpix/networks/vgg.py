"""The network of the perceptual loss: VGG, truncated after a pooling layer."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from fewpix.core.errors import FewpixError

DEFAULT_WEIGHTS = "timm/vgg19.tv_in1k"
# The paper's VGG 2_2 and VGG 3_4 are the outputs of the second and third pooling layers.
POOL_COUNTS = {"vgg22": 2, "vgg34": 3}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class VggFeatures(nn.Module):
    """Maps grey scenes (batch, 1, height, width) to features. Only the layers in use are loaded.

    Args:
        layer: `"vgg22"` or `"vgg34"`.
        weights: A model's name on the Hugging Face hub or a safetensors file, of any VGG without
            batch normalisation, with torchvision's tensor names (`features.0.weight`).
    """

    mean: Tensor
    std: Tensor

    def __init__(self, layer: str, weights: str = DEFAULT_WEIGHTS) -> None:
        super().__init__()
        if layer not in POOL_COUNTS:
            raise FewpixError(f"there is no loss layer {layer!r}; use {' or '.join(POOL_COUNTS)}")
        self.min_side = 2 ** POOL_COUNTS[layer]
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("std", torch.tensor(IMAGENET_STD)[:, None, None])
        try:
            self.layers = _load_layers(_resolve_weights(weights), POOL_COUNTS[layer])
        except (SafetensorError, ValueError) as error:
            raise FewpixError(f"{weights} is not a VGG network in safetensors: {error}") from error
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, scenes: Tensor) -> Tensor:
        """Return the features of `scenes`, in which 1 is white."""
        if min(scenes.shape[2:]) < self.min_side:
            raise FewpixError(f"this VGG layer needs images of at least {self.min_side} pixels")
        features: Tensor = self.layers((scenes - self.mean) / self.std)
        return features


_get_network = lru_cache(maxsize=2)(VggFeatures)


@torch.no_grad()
def compute_feature_distance(
    image: np.ndarray, original: np.ndarray, layer: str = "vgg22", weights: str = DEFAULT_WEIGHTS
) -> float:
    """Return the mean squared difference of the VGG features of two grey uint8 images."""
    if not (image.ndim == 2 and image.shape == original.shape):
        raise FewpixError(f"need two grey images of one size, not {image.shape}, {original.shape}")
    if not image.dtype == original.dtype == np.uint8:
        raise FewpixError(f"need uint8 images, not {image.dtype} and {original.dtype}")
    scenes = (torch.tensor(pixels)[None, None] / 255 for pixels in (image, original))
    return float(nn.functional.mse_loss(*map(_get_network(layer, weights), scenes)))


def _resolve_weights(weights: str) -> Path:
    """Return the file that `weights` names, downloading it if that is a name on the hub."""
    if weights.endswith(".safetensors"):
        if not Path(weights).is_file():
            raise FewpixError(f"there is no file {weights}")
        return Path(weights)
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(weights, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise FewpixError(
            f"cannot get {weights} from the Hugging Face hub ({type(error).__name__}); name "
            "another VGG there, or a .safetensors file"
        ) from error


def _load_layers(path: Path, pool_count: int) -> nn.Sequential:
    """Load the layers up to a pooling layer. An index without weights after a ReLU is one."""
    layers, channels = nn.Sequential(), 3
    with safe_open(path, "pt") as file:
        tensor_names = set(file.keys())
        for _ in range(pool_count):
            if f"features.{len(layers)}.weight" not in tensor_names:
                raise ValueError(f"it has no features.{len(layers)}.weight")
            while f"{(name := f'features.{len(layers)}')}.weight" in tensor_names:
                state = {key: file.get_tensor(f"{name}.{key}") for key in ("weight", "bias")}
                if state["weight"].shape[1:] != (channels, 3, 3):
                    raise ValueError(f"{name} is not a 3x3 convolution of {channels} channels")
                conv = nn.Conv2d(channels, len(state["weight"]), 3, padding=1)
                conv.load_state_dict(state)
                channels = conv.out_channels
                layers.extend([conv, nn.ReLU(inplace=True)])
            layers.append(nn.MaxPool2d(2))
    return layers
