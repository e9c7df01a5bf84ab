"""The `fast` family: a lapped transform, and one small refinement stage at quarter resolution."""

from torch import nn

from fewpix.networks.encoder import LappedEncoder
from fewpix.networks.unrolled import IMAGE_CHANNELS, TAIL_GAIN, Stage, UnrolledDecoder, build_block
from fewpix.sensing.operator import SensingOperator


def build_network(
    kernel_count: int, initial: SensingOperator | None, **settings: int
) -> tuple[LappedEncoder, UnrolledDecoder]:
    """Return an encoder with the `initial` kernels, and an untrained decoder with `settings`.

    Before training, the pair is a low-pass transform.
    """
    encoder = LappedEncoder.from_operator(kernel_count, initial)
    return encoder, build_decoder(encoder, **settings)


def build_decoder(
    encoder: LappedEncoder, channels: int = 16, hidden: int = 32, blocks: int = 4, sensed: int = 16
) -> UnrolledDecoder:
    """Return an untrained decoder for `encoder`. The keywords are a recipe's `network` keys.

    The defaults fully use the multipliers at 8, 16 or 32 cycles per feature-map position, and
    fill a CPU's SIMD registers.

    Args:
        encoder: The source of the tied weights.
        channels: The number of feature channels.
        hidden: The number of channels inside a residual block.
        blocks: The number of residual blocks.
        sensed: The number of kernels in the data consistency step.
    """
    head = _build_conv(IMAGE_CHANNELS, channels, 1)
    tail = _build_conv(channels, IMAGE_CHANNELS, 1, gain=TAIL_GAIN)
    # Zero-mean filters reject the DC level, which far exceeds the detail.
    head.weight.data -= head.weight.data.mean(1, keepdim=True)
    body = (build_block(_build_conv, channels, hidden) for _ in range(blocks))
    return UnrolledDecoder(encoder, sensed, [Stage(head, body, tail)])


def _build_conv(
    inputs: int, outputs: int, side_length: int, gain: float = 1, padding: int = 0
) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, side_length, padding=padding)
    conv.weight.data *= gain
    conv.get_parameter("bias").data.zero_()
    return conv
