"""Write a hyperspectral cube as `.npy`, TIFF or ENVI, with a colour preview, band by band."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import tifffile
from numpy.lib import format as npy
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.io.cube_preview import CubePreview
from fewpix.sensing.operator import Size

CUBE_SUFFIXES = (".npy", ".tif", ".tiff", ".hdr", ".img", ".png")
# This text is near the start of each auxiliary file, and permits a later cube to replace it.
_SIGNATURE = "fewpix cube"
_SIGNATURE_SEARCH_BYTES = 256
_DTYPE = np.dtype("<f4")


def list_cube_files(path: PathLike) -> dict[str, Path]:
    """Return the files of the cube `path`, by role: "data", "header", "wavelengths" or "preview".

    >>> [file.name for file in list_cube_files("cube.hdr").values()]
    ['cube.img', 'cube.hdr', 'cube.preview.png']

    Raises:
        FewpixError: The suffix is not one of `CUBE_SUFFIXES`.
    """
    path = Path(path)
    match suffix := path.suffix.lower():
        case ".png":
            return {"preview": path}
        case ".npy":
            files = {"data": path, "wavelengths": path.with_suffix(".wavelengths.txt")}
        case ".tif" | ".tiff":
            files = {"data": path}
        case ".hdr" | ".img":
            files = {"data": path.with_suffix(".img"), "header": path.with_suffix(".hdr")}
            files["header" if suffix == ".hdr" else "data"] = path
        case _:
            raise FewpixError(
                f"end {path} in .npy, .tif or .hdr (ENVI) for a cube, or .png for its preview"
            )
    return files | {"preview": path.with_suffix(".preview.png")}


def write_cube(
    path: PathLike,
    bands: Iterable[np.ndarray],
    size: Size,
    band_count: int,
    wavelengths: np.ndarray | None = None,
) -> list[Path]:
    """Write a float32 cube and its preview, and return the files. An error leaves none changed.

    Args:
        path: The output, whose suffix selects the format. A `.npy` array is (height, width, bands),
            and a TIFF has a page for each band. A `.png` is only the preview.
        bands: Each (height, width) band. They are read one at a time, once the paths are checked.
        size: The (height, width) of a band.
        band_count: The number of bands.
        wavelengths: The wavelength of each band in nm, or None.

    Raises:
        FewpixError: The suffix is unsupported, an auxiliary file would replace one that is not from
            an earlier cube, or `bands` or `wavelengths` do not match `size` and `band_count`.
    """
    if wavelengths is not None and np.shape(wavelengths) != (band_count,):
        raise FewpixError(f"`wavelengths=` has {np.size(wavelengths)} values, not {band_count}")
    wavelengths = None if wavelengths is None else np.asarray(wavelengths, float)
    files = list_cube_files(path)
    obsolete = files.pop("wavelengths", None) if wavelengths is None else None
    _check_replaceable(Path(path), files)
    preview = CubePreview(size, band_count, wavelengths)
    bands = _accumulate_bands(bands, preview, size, band_count)
    with ExitStack() as stack:
        staged = {role: stack.enter_context(open_atomic(file)) for role, file in files.items()}
        if Path(path).suffix.lower() in (".tif", ".tiff"):
            _write_tiff(staged["data"], bands, (band_count, *size), wavelengths)
        elif "header" in staged:
            _write_envi(staged["data"], staged["header"], bands, (band_count, *size), wavelengths)
        elif "data" in staged:
            _write_npy(staged["data"], bands, (*size, band_count))
        for _ in bands:  # This completes the preview, and the check of the band count.
            pass
        if wavelengths is not None and "wavelengths" in staged:
            header = f"{_SIGNATURE}: the wavelength of each band in nm"
            np.savetxt(staged["wavelengths"], _format_numbers(wavelengths), "%s", header=header)
        metadata = PngInfo()
        metadata.add_text("Software", _SIGNATURE)
        Image.fromarray(preview.render_image()).save(staged["preview"], "PNG", pnginfo=metadata)
    if obsolete and _has_signature(obsolete):
        obsolete.unlink()
    return list(files.values())


def _check_replaceable(path: Path, files: dict[str, Path]) -> None:
    """Raise FewpixError if any of `files`, other than the requested `path`, is a user's file."""
    for role, file in files.items():
        # ENVI data has no metadata, so its header identifies it.
        signed_file = files.get("header", file) if role == "data" else file
        if file.is_dir():
            raise FewpixError(f"{file} is a directory; give another output name")
        if file != path and file.exists() and not _has_signature(signed_file):
            raise FewpixError(
                f"the cube's {role} would overwrite {file}, which is not from an earlier cube; "
                "move it, or give another output name"
            )


def _has_signature(path: Path) -> bool:
    """Return whether `path` is an auxiliary file that `write_cube` wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE.encode() in file.read(_SIGNATURE_SEARCH_BYTES)


def _accumulate_bands(
    bands: Iterable[np.ndarray], preview: CubePreview, size: Size, band_count: int
) -> Iterator[np.ndarray]:
    """Yield `bands` as float32, and add each to `preview`."""
    count = 0
    for count, band in enumerate(bands, 1):
        if count > band_count or band.shape != tuple(size):
            raise FewpixError(f"band {count} of {band_count} has shape {band.shape}, for {size}")
        preview.add_band(count - 1, band)
        yield np.asarray(band, _DTYPE)
    if count < band_count:
        raise FewpixError(f"there are {count} bands, not `band_count={band_count}`")


def _format_numbers(values: np.ndarray) -> list[str]:
    """Return the shortest text of each of `values` that reads back as the same float32."""
    return [np.format_float_positional(value, trim="-") for value in values.astype(np.float32)]


def _write_npy(path: Path, bands: Iterator[np.ndarray], shape: tuple[int, ...]) -> None:
    """Write (height, width, bands) in Fortran order, in which each band is contiguous."""
    with path.open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": _DTYPE.str, "fortran_order": True, "shape": tuple(map(int, shape))}
        )
        file.writelines(band.tobytes("F") for band in bands)


def _write_tiff(
    path: Path, bands: Iterator[np.ndarray], shape: tuple[int, ...], wavelengths: np.ndarray | None
) -> None:
    """Write an ImageJ stack of `shape` (bands, height, width), with wavelengths as slice labels."""
    metadata: dict[str, object] = {"axes": "ZYX"}
    if wavelengths is not None:
        numbers = _format_numbers(wavelengths)
        metadata |= {"Labels": [f"{x} nm" for x in numbers], "wavelengths": ",".join(numbers)}
    tifffile.imwrite(path, bands, shape=shape, dtype=_DTYPE, imagej=True, metadata=metadata)


def _write_envi(
    path: Path,
    header_path: Path,
    bands: Iterator[np.ndarray],
    shape: tuple[int, ...],
    wavelengths: np.ndarray | None,
) -> None:
    """Write band-sequential data of `shape` (bands, height, width), and its ENVI header."""
    with path.open("wb") as file:
        file.writelines(band.tobytes() for band in bands)
    fields: dict[str, object] = {"description": f"{{{_SIGNATURE}}}"}
    fields |= dict(zip(("bands", "lines", "samples"), shape, strict=True))
    # Data type 4 is float32, and byte order 0 is little-endian.
    fields |= {"header offset": 0, "file type": "ENVI Standard", "data type": 4}
    fields |= {"interleave": "bsq", "byte order": 0}
    if wavelengths is not None:
        fields["wavelength units"] = "Nanometers"
        fields["wavelength"] = "{\n" + ",\n".join(_format_numbers(wavelengths)) + "}"
    lines = (f"{key} = {value}\n" for key, value in fields.items())
    header_path.write_text("ENVI\n" + "".join(lines), encoding="ascii")
