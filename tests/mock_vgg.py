"""A narrow mock VGG with random weights, so that no test downloads the real one."""

import torch
from safetensors.torch import save_file

VGG16, VGG19 = (2, 2, 3, 3, 3), (2, 2, 4, 4, 4)


def write_mock_vgg(path, depths=VGG19):
    """Write the weights to `path` with torchvision's names, and return the layers."""
    torch.manual_seed(0)
    layers, channels = torch.nn.Sequential(), 3
    for depth in depths:
        for _ in range(depth):
            layers.extend([torch.nn.Conv2d(channels, 8, 3, padding=1), torch.nn.ReLU()])
            torch.nn.init.kaiming_normal_(layers[-2].weight)
            channels = 8
        layers.append(torch.nn.MaxPool2d(2))
    save_file(layers.state_dict(prefix="features."), path)
    return layers
