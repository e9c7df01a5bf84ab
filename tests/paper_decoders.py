"""Published decoders, as PyTorch users write them, with their sensing and a short training."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from fewpix.sensing.operator import SensingOperator, Tiling


def build_conv_stack(*layers, activation=lambda channels: nn.ReLU()):
    """Return "same" convolutions for `layers` of (in, out, kernel), with activations between."""
    modules = []
    for in_channels, out_channels, kernel in layers:
        conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2)
        modules += [conv, activation(out_channels)]
    return nn.Sequential(*modules[:-1])


def initialise_identity(stack):
    """Pass the image through channel 0, so that a short training starts from a useful PSNR."""
    for conv in (layer for layer in stack if isinstance(layer, nn.Conv2d)):
        centre = conv.kernel_size[0] // 2
        conv.weight.data[0] *= 0.05
        conv.weight.data[0, 0, centre, centre], conv.bias.data[0] = 1, 0
    return stack


def build_block_sensing(side, count):
    """Return random orthonormal kernels, and the linear MMSE matrix for a smooth scene."""
    kernels = np.linalg.qr(np.random.default_rng(0).normal(size=(side**2, count)))[0].T
    correlation = 0.95 ** np.abs(np.subtract.outer(range(side), range(side)))
    covariance = np.kron(correlation, correlation) + 4
    inverse = covariance @ kernels.T @ np.linalg.inv(kernels @ covariance @ kernels.T)
    sensing = SensingOperator(kernels.reshape(-1, side, side), Tiling(side))
    return sensing, torch.tensor(inverse, dtype=torch.float32)


def build_box_sensing(stride):
    return SensingOperator(np.full((1, stride, stride), stride**-2.0), Tiling(stride))


class ReconNet(nn.Module):
    """Kulkarni et al., 2016. It maps the measurements of one 33x33 block to that block."""

    def __init__(self):
        super().__init__()
        self.sensing, inverse = build_block_sensing(33, 109)
        self.linear = nn.Linear(109, 1089)
        self.linear.weight.data, self.linear.bias.data = inverse, torch.zeros(1089)
        unit = (1, 64, 11), (64, 32, 1), (32, 1, 7)
        self.layers = initialise_identity(build_conv_stack(*unit, *unit))

    def forward(self, y):
        return self.layers(self.linear(y).view(-1, 1, 33, 33))


class CsNet(nn.Module):
    """Shi et al., 2017: a 1x1 convolution, "reshape and concatenate", and five layers."""

    def __init__(self):
        super().__init__()
        self.sensing, inverse = build_block_sensing(32, 102)
        self.initial = nn.Conv2d(102, 1024, 1, bias=False)
        self.initial.weight.data = inverse[:, :, None, None]
        layers = (1, 64, 3), *[(64, 64, 3)] * 3, (64, 1, 3)
        self.layers = initialise_identity(build_conv_stack(*layers))

    def forward(self, y):
        batch, _, rows, columns = y.shape
        blocks = self.initial(y).view(batch, 32, 32, rows, columns).permute(0, 3, 1, 4, 2)
        return self.layers(blocks.reshape(batch, 1, 32 * rows, 32 * columns))


class Espcn(nn.Sequential):
    """Shi et al., 2016."""

    def __init__(self):
        layers = (1, 64, 5), (64, 32, 3), (32, 9, 3)
        super().__init__(*build_conv_stack(*layers, activation=lambda _: nn.Tanh()))
        self.append(nn.PixelShuffle(3))
        self.sensing = build_box_sensing(3)


class Fsrcnn(nn.Sequential):
    """Dong et al., 2016, with d = 56, s = 12 and m = 4."""

    def __init__(self):
        layers = (1, 56, 5), (56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1)
        stack = initialise_identity(build_conv_stack(*layers, activation=nn.PReLU))
        super().__init__(*stack, nn.PReLU(56), nn.ConvTranspose2d(56, 1, 9, 3, 4, 2))
        self[-1].weight.data *= 0.01
        self[-1].weight.data[0, 0, 4:7, 4:7], self[-1].bias.data[0] = 1, 0
        self.sensing = build_box_sensing(3)


class Srcnn(nn.Sequential):
    """Dong et al., 2014, in its 9-1-5 form, after bicubic interpolation."""

    def __init__(self):
        stack = initialise_identity(build_conv_stack((1, 64, 9), (64, 32, 1), (32, 1, 5)))
        super().__init__(nn.Upsample(scale_factor=2, mode="bicubic"), *stack)
        self.sensing = build_box_sensing(2)


class DnCnn(nn.Module):
    """Zhang et al., 2017, with 17 layers. Its input here is the scene, blurred by a 3x3 box."""

    def __init__(self):
        super().__init__()
        self.sensing = SensingOperator(np.full((1, 3, 3), 1 / 9), Tiling(1, 1, "reflect"))
        layers = [nn.Conv2d(1, 64, 3, padding=1), nn.ReLU()]
        for _ in range(15):
            conv = nn.Conv2d(64, 64, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm2d(64), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(64, 1, 3, padding=1, bias=False))
        self.layers[-1].weight.data *= 0.05

    def forward(self, y):
        return y - self.layers(y)


class UNet(nn.Module):
    """Ronneberger et al., 2015, with two levels and padding. It refines a bilinear image."""

    def __init__(self):
        super().__init__()
        self.sensing = build_box_sensing(4)
        pairs = (1, 8), (8, 16), (16, 32), (32, 16), (16, 8)
        self.blocks = nn.ModuleList(
            build_conv_stack((first, second, 3), (second, second, 3)).append(nn.ReLU())
            for first, second in pairs
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(n, n // 2, 2, 2) for n in (32, 16))
        self.head = nn.Conv2d(8, 1, 1)

    def forward(self, y):
        image = functional.interpolate(y, scale_factor=4, mode="bilinear")
        x, skips = image, []
        for block in self.blocks[:2]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.blocks[2](x)
        for up, block in zip(self.up, self.blocks[3:], strict=True):
            x = block(torch.cat([skips.pop(), up(x)], 1))
        return image + self.head(x)


def train_decoder(decoder, scenes, step_count, learning_rate):
    """Train on batches of four random crops, each a whole number of tiles and 24 pixels or more."""
    stride, rng = decoder.sensing.tiling.stride, np.random.default_rng(0)
    side = stride * -(-24 // stride)
    optimiser = torch.optim.Adam(decoder.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, step_count)
    for _ in range(step_count):
        crops = []
        for index in rng.integers(len(scenes), size=4):
            row, column = (rng.integers(length - side) for length in scenes[index].shape)
            crops.append(scenes[index][row : row + side, column : column + side])
        y = torch.tensor(np.stack(list(map(decoder.sensing.forward, crops)))).permute(0, 3, 1, 2)
        images = decoder(y.flatten(1) if isinstance(decoder, ReconNet) else y)
        optimiser.zero_grad()
        functional.mse_loss(images[:, 0], torch.tensor(np.stack(crops))).backward()
        optimiser.step()
        schedule.step()
    return decoder.eval()
