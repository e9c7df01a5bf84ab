"""Read the variables of a MATLAB file: v4 to v7 through SciPy, and v7.3 through h5py."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from fewpix.core.files import PathLike, check_array_size, translate_decode_errors

if TYPE_CHECKING:
    import h5py


@contextmanager
def open_variables(path: PathLike) -> Iterator[tuple[Mapping[str, Any], bool]]:
    """Yield the arrays by name, and whether their axes are reversed, as HDF5 stores them.

    A structure's fields are named `structure.field`. Objects, such as a datetime, are omitted.
    """
    from scipy.io.matlab import MatReadError, matfile_version

    errors = MatReadError, OSError, TypeError, IndexError
    with open(path, "rb") as file, translate_decode_errors(path, "a MATLAB file", *errors):
        if (version := matfile_version(file)[0]) < 2:
            yield dict(_flatten_structures(_load_variables(file, path, version))), False
        else:
            import h5py

            with h5py.File(file) as root:
                yield dict(_list_datasets(root)), True


def _load_variables(file: IO[bytes], path: PathLike, version: int) -> dict[str, Any]:
    """Load the variables of a v4 to v7 file, after checking their total size in the headers."""
    from scipy.io.matlab import loadmat, varmats_from_mat, whosmat

    shapes: dict[str, Any] = {}
    for stream in [stream for _, stream in varmats_from_mat(file)] if version else [file]:
        # An object has no shape, on which whosmat raises TypeError.
        with suppress(TypeError):
            shapes |= {name: shape for name, shape, _ in whosmat(stream)}
    shapes.pop("__function_workspace__", None)
    # The file may be compressed, so estimate its size in memory at 8 bytes an element.
    check_array_size(8 * sum(map(math.prod, shapes.values())), f"{path}")
    variables = loadmat(file, variable_names=list(shapes), spmatrix=False)
    return {name: variables[name] for name in shapes}


def _flatten_structures(
    variables: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield dense arrays by name, with the fields of each scalar structure."""
    from scipy.sparse import issparse

    for name, value in variables.items():
        if issparse(value):
            check_array_size(8 * math.prod(value.shape), f"the sparse array {prefix}{name}")
            yield prefix + name, value.toarray()
        elif type(value) is np.ndarray and value.dtype.names and value.size == 1:
            fields = {field: value[field].item() for field in value.dtype.names}
            yield from _flatten_structures(fields, f"{prefix}{name}.")
        elif type(value) is np.ndarray:
            yield prefix + name, value


def _list_datasets(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """Yield the numeric datasets by name, without following links to other files."""
    import h5py

    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            continue
        item = group[name]
        kind = item.attrs.get("MATLAB_class")
        is_numeric = kind != b"char" and not {"MATLAB_empty", "MATLAB_object_decode"} & {
            *item.attrs
        }
        if isinstance(item, h5py.Dataset) and is_numeric:
            yield prefix + name, item
        elif isinstance(item, h5py.Group) and kind == b"struct":
            yield from _list_datasets(item, f"{prefix}{name}.")
