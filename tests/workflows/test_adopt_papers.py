"""Published decoders are adopted unchanged, keep their PSNR, and are bit-exact in RTL."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import color, data

import fewpix
from designs import decode_on_cpu
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights
from fewpix.compiler.planner.search import FrameRate, plan_pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.compiler.sources import write_pipeline
from fewpix.metrics import compute_psnr
from fewpix.targets.rtl import open_ip, stream_frames
from paper_decoders import CsNet, DnCnn, Espcn, Fsrcnn, ReconNet, Srcnn, UNet, train_decoder

pytestmark = pytest.mark.slow

# The number of training steps and the learning rate of each decoder.
SCHEDULES = {
    Espcn: (1000, 4e-3),
    Fsrcnn: (400, 1e-3),
    Srcnn: (300, 1e-3),
    UNet: (300, 3e-3),
    ReconNet: (80, 2e-4),
    CsNet: (60, 2e-4),
    DnCnn: (50, 1e-3),
}
HELD_OUT_SCENE = data.camera()[60:192, 170:302]


@pytest.fixture(scope="module", params=SCHEDULES, ids=lambda decoder_type: decoder_type.__name__)
def adoption(request, tmp_path_factory):
    directory, scenes = tmp_path_factory.mktemp(request.param.__name__), []
    for load_image in (data.astronaut, data.coffee, data.chelsea):
        scenes.append(color.rgb2gray(load_image()).astype(np.float32))
        pixels = np.rint(255 * scenes[-1][100:232, 150:282]).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{load_image.__name__}.png")
    torch.manual_seed(0)
    decoder = train_decoder(request.param(), scenes, *SCHEDULES[request.param])
    sensing = decoder.sensing
    result = fewpix.adopt(decoder, sensing.kernels, directory, **asdict(sensing.tiling))
    result.model.save(directory / "decoder.fewpix")
    return result, fewpix.load(directory / "decoder.fewpix")


def test_quantisation_keeps_psnr(adoption):
    result, model = adoption
    capture = model.measure(HELD_OUT_SCENE)
    float_psnr, fixed_psnr = (
        compute_psnr(model.reconstruct(capture, on), HELD_OUT_SCENE) for on in ("float", "fixed")
    )
    assert float_psnr > 18
    assert float_psnr - fixed_psnr <= 0.2
    assert result.loss_db <= 0.2


def test_rtl_matches_fixed_point_decoder(adoption, tmp_path):
    """The design has about 64 multipliers, so that it compiles quickly."""
    (_, model), board = adoption, load_board("zcu104")
    tiling = model.sensing.tiling
    size = tiling.stride + 4, tiling.stride + 7
    cycles = model.decoder.macs_per_pixel * 512 * size[1] / 64
    rate = FrameRate((512, size[1]), board.clock_mhz * 1e6 / cycles)
    pipeline = plan_pipeline(model.decoder, tiling, board, size[1], rate=rate)
    write_pipeline(model, pipeline, board, tmp_path)
    y = model.measure(HELD_OUT_SCENE[: size[0], : size[1]]).y
    frame = model.decoder.input.fixed_format.quantise(y).astype(np.int16)
    harness = open_ip(tmp_path, pack_weights(model, tmp_path))
    (image,) = stream_frames(harness, [frame], size, 4 * count_frame_cycles(pipeline, size))
    np.testing.assert_array_equal(image, decode_on_cpu(model, frame, size))
