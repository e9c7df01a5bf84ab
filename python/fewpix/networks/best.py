"""The `best` family: several wide refinement stages with D4-equivariant convolutions."""

from functools import partial

from fewpix.core.errors import FewpixError
from fewpix.networks.encoder import LappedEncoder
from fewpix.networks.equivariant import D4_ORDER, FLIP_ORDER, EquivariantConv
from fewpix.networks.unrolled import IMAGE_CHANNELS, TAIL_GAIN, Stage, UnrolledDecoder, build_block
from fewpix.sensing.operator import SensingOperator


def build_network(
    kernel_count: int,
    initial: SensingOperator | None,
    channels: int = 48,
    hidden: int = 96,
    stages: int = 3,
    blocks: int = 2,
    inner_blocks: int = 2,
    sensed: int = 16,
    turns: int = D4_ORDER,
) -> tuple[LappedEncoder, UnrolledDecoder]:
    """Return an encoder and an untrained decoder. The keywords are a recipe's `network` keys.

    Args:
        kernel_count: The number of measurements per tile.
        initial: The encoder's initial kernels, which must be lapped.
        channels: The number of feature channels, a multiple of 8.
        hidden: The number of channels inside a residual block, a multiple of 8.
        stages: The number of refinement stages.
        blocks: The number of residual blocks in the first and in the last stage.
        inner_blocks: The number of residual blocks in each other stage.
        sensed: The number of kernels in the data consistency step.
        turns: The order of the symmetry group: 8 for D4, or 4 for the flips alone.
    """
    if channels % D4_ORDER or hidden % D4_ORDER:
        raise FewpixError(f"the best network's channels and hidden must be multiples of {D4_ORDER}")
    if turns not in (FLIP_ORDER, D4_ORDER):
        raise FewpixError(f"best needs turns of {FLIP_ORDER} or {D4_ORDER}, not {turns}")
    build_conv = partial(EquivariantConv, order=turns)
    encoder = LappedEncoder.from_operator(kernel_count, initial)

    def build_stage(index: int) -> Stage:
        block_count = inner_blocks if 0 < index < stages - 1 else blocks
        head = build_conv(IMAGE_CHANNELS, channels, 3, padding=1, from_pixels=True)
        body = [build_block(build_conv, channels, hidden) for _ in range(block_count)]
        tail = build_conv(channels, IMAGE_CHANNELS, 3, padding=1, gain=TAIL_GAIN, to_pixels=True)
        return Stage(head, body, tail)

    return encoder, UnrolledDecoder(encoder, sensed, map(build_stage, range(stages)))
