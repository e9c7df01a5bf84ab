"""The demonstration images and clips, made from scikit-image's sample photographs."""

import numpy as np
from PIL import Image
from skimage.data import astronaut, camera

from fewpix.io.images import quantise_to_uint8, write_image
from fewpix.io.montage import build_montage
from fewpix.io.video import Video
from fewpix.metrics import compute_psnr
from fewpix.model import DecodeResult, Model
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.scan import Scan

FRAME_COUNT, _FPS, _CHROMA_BLOCK, _ERROR_GAIN = 12, 12.5, 4, 4
# The clip is a crop of this size, whose corner moves on a circle of this radius, in pixels.
_HEIGHT, _WIDTH, _RADIUS = 128, 176, 10
# The animation of a scan shows one round a frame, and then repeats the last.
_SCAN_RATIO, _SCAN_FPS, _FINAL_FRAME_COUNT = 0.1, 4, 8


def write_demo_image(model: Model, on: str, board: str, path: str) -> tuple[DecodeResult, float]:
    """Write a photograph, its reconstruction and the error. Return the result and its PSNR."""
    original = camera()
    result = model.decode(model.measure(original), on, board=board)
    psnr = compute_psnr(result.image, original)
    error = np.minimum(_ERROR_GAIN * np.abs(result.image.astype(int) - original), 255)
    panels = [
        ("Original", original),
        (f"{model.name} on {on}, {result.capture.rate:.1%} sampling: {psnr:.2f} dB", result.image),
        (f"Error, times {_ERROR_GAIN}", error.astype(np.uint8)),
    ]
    write_image(path, build_montage([panels]))
    return result, psnr


def write_demo_scan(model: Model, image_path: str, clip_path: str) -> tuple[float, float, float]:
    """Scan a photograph with an adaptive `model`, and write its sampling map and its rounds.

    Returns:
        The sampling ratio, and the PSNRs of the adaptive and of the uniform scan.
    """
    original = np.asarray(Image.fromarray(camera()).reduce(2))

    def describe_image(label: str, image: np.ndarray) -> tuple[str, np.ndarray]:
        return f"{label}: {compute_psnr(image, original):.2f} dB", image

    def record_round(scan: Scan) -> None:
        capture = scan.get_capture()
        assert capture.mask is not None
        # The level is the square root of a tile's share of all 256 kernels.
        levels = quantise_to_uint8(np.sqrt(capture.mask.mean(2)))
        sampling_map = levels.repeat(TILE_SIDE, 0).repeat(TILE_SIDE, 1)
        label = f"Round {scan.round_count}, {capture.rate:.1%}"
        rounds.append(
            [describe_image(label, scan.get_image()), ("Measurements per tile", sampling_map)]
        )

    rounds: list[list[tuple[str, np.ndarray]]] = []
    ratio = model.measure(original, ratio=_SCAN_RATIO, on_round=record_round).rate
    uniform = model.reconstruct(model.measure(original, ratio=_SCAN_RATIO, uniform=True))
    (_, adaptive), map_panel = rounds[-1]
    panels = [
        ("Original", original),
        describe_image(f"Uniform, {ratio:.1%}", uniform),
        describe_image(f"Adaptive, {ratio:.1%}", adaptive),
        map_panel,
    ]
    write_image(image_path, build_montage([panels]))
    frames = [build_montage([row]) for row in rounds]
    Video(frames + frames[-1:] * _FINAL_FRAME_COUNT, _SCAN_FPS).save(clip_path)
    return ratio, compute_psnr(adaptive, original), compute_psnr(uniform, original)


def write_demo_clip(model: Model, on: str, board: str, path: str) -> tuple[float, float]:
    """Write a colour clip and its reconstruction. Return the sampling ratio and mean PSNR."""
    photograph, angles = astronaut(), np.arange(FRAME_COUNT) * 2 * np.pi / FRAME_COUNT
    corners = np.rint([60 + _RADIUS * np.sin(angles), 136 + _RADIUS * np.cos(angles)]).astype(int)
    originals = [photograph[top : top + _HEIGHT, left : left + _WIDTH] for top, left in corners.T]
    captures = [model.measure(original, chroma=_CHROMA_BLOCK) for original in originals]
    images = [result.image for result in model.stream(captures, on, board=board)]
    captions = "Original", f"From {captures[0].rate:.1%}, on {on}"
    pairs = zip(originals, images, strict=True)
    frames = (build_montage([list(zip(captions, pair, strict=True))]) for pair in pairs)
    Video(frames, _FPS).save(path)
    return captures[0].rate, float(np.mean(list(map(compute_psnr, images, originals, strict=True))))
