"""Read, validate and write images. A scene is a float32 image from 0 (black) to 1 (white)."""

import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from fewpix.core.errors import FewpixError
from fewpix.core.files import DECODE_ERRORS, PathLike, check_array_size, open_atomic
from fewpix.core.npy_stream import ReiterableFrames
from fewpix.io.image_formats import Page, depth, raster
from fewpix.sensing.colour import compute_luma, convert_to_unit_range
from fewpix.sensing.operator import validate_size

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp", ".gif", ".tif", ".tiff"}
# The exceptions that Pillow and tifffile raise on a corrupt file.
_IMAGE_ERRORS = (OSError, TypeError, IndexError, ArithmeticError, struct.error, *DECODE_ERRORS)
# The module of `image_formats` that reads a file, by the first regex that matches its start.
_READERS = {rb"\x93N": "npy", rb"II|MM": "tiff", rb"P[2356]": "netpbm", rb"": "raster"}
# The module that writes a file, by its suffix. The default is `raster`.
_WRITERS = {".npy": "npy", ".pgm": "netpbm", ".ppm": "netpbm", ".tif": "tiff", ".tiff": "tiff"}
# The suffixes of the formats that store each pixel type.
_WRITABLE_SUFFIXES = {
    "uint8": (".npy", *IMAGE_SUFFIXES),
    "uint16": (".png", ".tif", ".npy", ".tiff", ".pgm", ".ppm"),
    "float32": (".tif", ".npy", ".tiff"),
}
# The largest RMS error, in 8-bit grey levels, that clipping a float image to 0..1 may cause.
_MAX_CLIPPING_ERROR = 1


def validate_shape(image: np.ndarray) -> np.ndarray:
    """Return `image` as an array, which must be (height, width) or (height, width, 3)."""
    image = np.asarray(image)
    if image.size == 0 or not (image.ndim == 2 or image.shape[2:] == (3,)):
        raise FewpixError(f"an image is (height, width) or (height, width, 3), not {image.shape}")
    validate_size(image.shape[:2])
    return image


def validate_image(image: np.ndarray) -> np.ndarray:
    """Return `image` as an array, after checking its shape and range.

    Raises:
        FewpixError: `image` is not (height, width) or (height, width, 3), or it is neither uint8,
            uint16 nor finite values from 0 to 1.
    """
    image = validate_shape(image)
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return image
    if image.dtype.kind not in "fbiu" or not np.isfinite(image).all():
        raise FewpixError("the image holds values that are not finite numbers")
    low, high = image.min(), image.max()
    if low >= 0 and high <= 1:
        return image
    # The tolerance accepts the ringing of a resampling filter, but not another scale.
    if low < -0.25 or high > 1.25 or _compute_clipping_error(image) > _MAX_CLIPPING_ERROR:
        raise FewpixError(
            f"the {image.dtype} image ranges from {low:g} to {high:g}; scale or clip it to 0..1, "
            "or store it as uint8 or uint16"
        )
    return image


def _compute_clipping_error(image: np.ndarray) -> float:
    """Return the RMS error, in 8-bit grey levels, of clipping `image` to 0..1."""
    outliers = image[(image < 0) | (image > 1)].astype(float)
    return 255 * float(np.linalg.norm(outliers - outliers.clip(0, 1))) / image.size**0.5


def convert_to_scene(image: np.ndarray) -> np.ndarray:
    """Validate `image`, and convert it to float32 from 0 to 1."""
    return convert_to_unit_range(validate_image(image))


def quantise_to_uint8(scene: np.ndarray) -> np.ndarray:
    """Clip `scene` to 0..1 and round it to the nearest 8-bit level.

    >>> quantise_to_uint8(np.array([-0.1, 0.2, 1.0])).tolist()
    [0, 51, 255]
    """
    return np.rint(np.clip(scene, 0, 1) * 255).astype(np.uint8)


def _collapse_equal_channels(image: np.ndarray) -> np.ndarray:
    """Return one channel of an RGB `image` whose channels are equal, as many programs save grey."""
    is_grey = image.ndim == 3 and all((image[..., 0] == image[..., c]).all() for c in (1, 2))
    return image[..., 0] if is_grey else image


@contextmanager
def translate_image_errors(path: PathLike) -> Iterator[None]:
    """Convert any error in decoding an image to a FewpixError that names `path`."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except FileNotFoundError:
        raise
    except (FewpixError, Image.DecompressionBombError, *_IMAGE_ERRORS) as error:
        raise FewpixError(f"cannot read the image {path}: {error}") from error


def read_stored_pages(path: PathLike) -> Iterator[Page]:
    """Yield each frame of an image file in its stored type and units, without previews."""
    pages = _select_reader(path).read_pages(path)
    while True:
        with translate_image_errors(path):
            if (page := next(pages, None)) is None:
                return
            validate_shape(page.pixels)
        yield page


def render_pages(
    pages: Iterable[Page], path: PathLike, *, grey: bool = False, bit_depth: int | None = None
) -> Iterable[np.ndarray]:
    """Return the re-iterable `pages` of `path` as images that span the range of their type.

    Alpha is composited over white. An image whose channels are equal is returned as grey.

    Args:
        pages: The frames in their stored units.
        path: The file's name, for error messages.
        grey: Whether to convert colour to luma.
        bit_depth: The significant bits, 1 to 16, of uint16 pages that declare none. Without it,
            they are refused if the maximum of all pages leaves the depth ambiguous.
    """
    if bit_depth is not None and bit_depth not in range(1, 17):
        raise FewpixError(f"bit_depth must be an integer from 1 to 16, not {bit_depth!r}")
    get_peak = cache(lambda: depth.find_peak(pages))

    def render_page(page: Page) -> np.ndarray:
        pixels, white_level = page.pixels, page.white_level
        peak, default_level = get_peak() if pixels.dtype == np.uint16 else (None, None)
        with translate_image_errors(path):
            if peak is not None:
                declared = white_level or default_level
                white_level = depth.select_white_level(declared, peak, bit_depth)
            if white_level and pixels.dtype in (np.uint8, np.uint16):
                pixels = depth.scale_to_full_range(pixels, white_level)
            pixels = validate_image(pixels)
            if page.alpha is not None:
                pixels = _composite_over_white(pixels, page.alpha, white_level)
        pixels = _collapse_equal_channels(pixels)
        if not grey or pixels.ndim == 2:
            return pixels
        if pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(pixels).convert("L"))
        return compute_luma(pixels)

    return ReiterableFrames(lambda: map(render_page, pages))


def read_single_page(path: PathLike) -> Page:
    """Return the only frame of a still image file, in its stored type and units."""
    pages = list(islice(read_stored_pages(path), 2))
    if len(pages) != 1:
        content = "several frames" if pages else "no frame"
        raise FewpixError(f"{path} holds {content}, where a still image is needed")
    return pages[0]


def read_pixels(path: PathLike, *, grey: bool = False, bit_depth: int | None = None) -> np.ndarray:
    """Read a still image, scaled to the range of its type. The options are `render_pages`'s."""
    (image,) = render_pages([read_single_page(path)], path, grey=grey, bit_depth=bit_depth)
    return image


def read_scene(path: PathLike, *, grey: bool = False, bit_depth: int | None = None) -> np.ndarray:
    """Read a still image as float32 from 0 to 1. The options are `render_pages`'s."""
    return convert_to_unit_range(read_pixels(path, grey=grey, bit_depth=bit_depth))


def read_camera_frames(paths: list[Path]) -> np.ndarray:
    """Return the frames of all `paths` as (frames, height, width[, 3]), in their stored units.

    The result is in colour if any frame is. Alpha is ignored.
    """
    frame_count = 0
    for path in paths:
        with translate_image_errors(path):
            frame_count += _select_reader(path).count_pages(path)

    def allocate_stack(frame: np.ndarray) -> np.ndarray:
        check_array_size(frame_count * frame.nbytes, f"the stack of frames in {path}")
        return np.empty((frame_count, *frame.shape), frame.dtype)

    stack, index = np.empty(0), 0
    for path in paths:
        for page in read_stored_pages(path):
            frame = _collapse_equal_channels(page.pixels)
            if not index:
                stack = allocate_stack(frame)
            if frame.shape[:2] != stack.shape[1:3] or frame.dtype != stack.dtype:
                raise FewpixError(
                    f"{path} has a frame of {frame.shape[:2]} {frame.dtype} after ones of "
                    f"{stack.shape[1:3]} {stack.dtype}"
                )
            if frame.ndim == stack.ndim:
                grey_frames, stack = stack[:index], allocate_stack(frame)
                stack[:index] = grey_frames[..., None]
            stack[index] = np.atleast_3d(frame) if stack.ndim == 4 else frame
            index += 1
    return stack


def check_image_name(path: PathLike, dtype: DTypeLike = np.uint8) -> None:
    """Raise FewpixError if `write_image` cannot store pixels of `dtype` under this name."""
    suffix, type_name = Path(path).suffix.lower() or ".png", np.dtype(dtype).name
    if type_name not in _WRITABLE_SUFFIXES:
        raise FewpixError(f"images are written as uint8, uint16 or float32, not {type_name}")
    suffixes = _WRITABLE_SUFFIXES[type_name]
    if suffix not in suffixes:
        remedy = f"end the name in {'.png, ' if '.png' in suffixes else ''}.tif or .npy"
        raise FewpixError(f"cannot write a {suffix} image of {type_name}; {remedy}")


def write_image(path: PathLike, pixels: np.ndarray) -> None:
    """Save uint8, uint16 or float32 `pixels` in the format of the suffix, PNG if there is none."""
    check_image_name(path, pixels.dtype)
    pixels = pixels.astype(pixels.dtype.name, copy=False)  # native byte order
    suffix = Path(path).suffix.lower() or ".png"
    with open_atomic(path) as staged, staged.open("wb") as file:
        try:
            if suffix in _WRITERS:
                _import_format(_WRITERS[suffix]).write(file, pixels)
            else:
                raster.write(file, pixels, suffix)
        except (ValueError, struct.error) as error:
            raise FewpixError(f"cannot write {path}; try .png: {error}") from error


def find_images(directory: PathLike) -> list[Path]:
    """Return the sorted paths of all images under `directory`, recursively, except hidden ones.

    Raises:
        FewpixError: `directory` does not exist or contains no images.
    """
    if not Path(directory).is_dir():
        raise FewpixError(f"{directory} is not a directory")
    if not (paths := sorted(_filter_files(Path(directory).rglob("*"), directory, IMAGE_SUFFIXES))):
        raise FewpixError(f"{directory} holds no images")
    return paths


def list_numbered_files(directory: PathLike, suffixes: set[str]) -> list[Path]:
    """Return the non-hidden files with `suffixes` directly in `directory`, in natural order."""
    return sort_naturally(_filter_files(Path(directory).iterdir(), directory, suffixes))


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` case-insensitively, comparing runs of digits as integers.

    >>> [path.name for path in sort_naturally([Path("frame10"), Path("Frame9")])]
    ['Frame9', 'frame10']
    """

    def get_sort_key(path: Path) -> list[str | int]:
        parts = re.split(r"(\d+)", path.as_posix().casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(sorted(paths), key=get_sort_key)


def _filter_files(paths: Iterable[Path], root: PathLike, suffixes: set[str]) -> Iterator[Path]:
    """Yield the files among `paths` that have `suffixes` and no hidden component below `root`."""
    for path in paths:
        is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        if path.suffix.lower() in suffixes and path.is_file() and not is_hidden:
            yield path


def _select_reader(path: PathLike) -> Any:
    """Return the module of `image_formats` for the file's magic number, whatever its suffix."""
    with open(path, "rb") as file:
        magic = file.read(2)
    return _import_format(next(name for regex, name in _READERS.items() if re.match(regex, magic)))


def _import_format(name: str) -> Any:
    """Import a module of `image_formats` on first use, so that a PNG does not load tifffile."""
    return import_module(f"fewpix.io.image_formats.{name}")


def _composite_over_white(pixels: np.ndarray, alpha: np.ndarray, opaque: int | None) -> np.ndarray:
    """Blend full-range `pixels` over white. `opaque` is the maximum of `alpha`, if declared."""
    white = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    opacity = (alpha / np.float32(opaque or white)).clip(0, 1)
    result = pixels.copy()
    for channel in np.moveaxis(np.atleast_3d(result), 2, 0):
        blended = white - (white - channel) * opacity
        channel[:] = blended if white == 1 else np.rint(blended)
    return result
