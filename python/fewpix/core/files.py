"""Write files atomically, and read and write the `.npz` archives of models and captures."""

import json
import lzma
import os
import shutil
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:  # On a board's Python, zipfile raises NotImplementedError for Zstandard members.
    ZstdError = NotImplementedError

PathLike = str | os.PathLike[str]

# The exceptions that NumPy and zipfile raise on a truncated or corrupt file, or another format.
DECODE_ERRORS = (
    *(ValueError, EOFError, KeyError, OverflowError, SyntaxError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError, tokenize.TokenError),
)
# The size limit of an array that is loaded into memory.
MAX_ARRAY_BYTES = 2**32


def check_array_size(byte_count: int, description: str) -> None:
    """Raise FewpixError, naming the array by `description`, if it exceeds `MAX_ARRAY_BYTES`."""
    if byte_count > MAX_ARRAY_BYTES:
        raise FewpixError(f"{description} is larger than {MAX_ARRAY_BYTES >> 30} GiB, the limit")


@contextmanager
def translate_decode_errors(
    path: PathLike, file_format: str, *extra_errors: type[Exception]
) -> Iterator[None]:
    """Convert `DECODE_ERRORS` and `extra_errors` to a FewpixError that names `path`."""
    errors: tuple[type[Exception], ...] = (*DECODE_ERRORS, *extra_errors)
    try:
        yield
    except errors as error:
        raise FewpixError(f"{path} is truncated, damaged or not {file_format}: {error}") from error


class Archive(np.lib.npyio.NpzFile):
    """A `.npz` file that checks each member's uncompressed size before it loads the member."""

    def __getitem__(self, key: str) -> Any:
        for member in self.zip.infolist() if self.zip else ():
            if member.filename.removesuffix(".npy") == key:
                check_array_size(member.file_size, f"the array {key!r}")
        return super().__getitem__(key)


@contextmanager
def open_atomic(path: PathLike, replaceable: Collection[str] | None = None) -> Iterator[Path]:
    """Yield a temporary path; the file or directory made there is moved to `path` on success.

    An existing directory is updated in place, and is left unchanged by an error.

    Args:
        path: The destination file or directory.
        replaceable: The files of an existing directory that may be deleted, as `list_files` names
            them; by default all that it contains on entry. A file that is modified after entry is
            never deleted.

    Raises:
        FewpixError: `path` is a device, a pipe or the working directory; or it is a directory and
            a file was written; or a new file has the name of one that may not be deleted.
    """
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise FewpixError(f"{path} is a device or a pipe; give a file name")
    if target.is_dir() and target.samefile("."):
        raise FewpixError(f"{os.fspath(path)!r} is the working directory; give a name in it")
    names = list_files(target) if replaceable is None else replaceable
    signatures = {name: _get_signature(target / name) for name in names}
    with create_scratch_directory(target.parent) as scratch:
        staged = scratch / ("staged" + target.suffix)
        yield staged
        if staged.is_dir() and target.is_dir():
            _update_directory(target, staged, signatures)
        elif target.is_dir() or (staged.is_file() and os.fspath(path).endswith("/")):
            raise FewpixError(f"{path} is a directory; give a file name")
        else:
            staged.replace(target)


def _update_directory(target: Path, staged: Path, signatures: Mapping[str, object]) -> None:
    """Move the files of `target` that match `signatures` out, then those of `staged` in."""
    # A top-level manifest is removed first and added last, so it never lists a mixture of files.
    with move_atomically() as move:
        for name in sorted(signatures, key=lambda name: name.count("/")):
            if signatures[name] and _get_signature(target / name) == signatures[name]:
                move(target / name, staged.parent / "replaced" / name)
        for name in sorted(list_files(staged), key=lambda name: -name.count("/")):
            move(staged / name, target / name)
    remove_empty_parents(target, signatures)


def _get_signature(path: Path) -> tuple[int, ...] | None:
    """Return values that change when `path` is modified or replaced; None if it does not exist."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative POSIX paths of all files and symbolic links under `directory`."""
    paths = (path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def remove_empty_parents(directory: Path, names: Iterable[str]) -> None:
    """Remove the empty subdirectories of `directory` that contained the relative paths `names`."""
    for parent in sorted({p for name in names for p in Path(name).parents if p.name}, reverse=True):
        with suppress(OSError):
            (directory / parent).rmdir()


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a new hidden directory in `parent`, and remove it even if a signal handler raises."""
    parent.mkdir(parents=True, exist_ok=True)
    scratch = parent / f".fewpix-{os.urandom(8).hex()}"
    try:
        scratch.mkdir(mode=0o700)
        yield scratch
        # Unlike in TemporaryDirectory, an interrupted removal is completed by `finally`.
        shutil.rmtree(scratch, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def move_atomically() -> Iterator[Callable[[Path, Path], None]]:
    """Yield `move(source, destination)`, which never overwrites. An exception undoes all moves."""

    def move(source: Path, destination: Path) -> None:
        if os.path.lexists(destination):
            raise FewpixError(
                f"{destination} would be overwritten, and fewpix did not write it; move it and "
                "run this again"
            )
        create_directory(destination.parent)
        rollback.callback(undo_move, source, destination)
        shutil.move(source, destination)

    def undo_move(source: Path, destination: Path) -> None:
        if not os.path.lexists(source):
            shutil.move(destination, source)

    def create_directory(directory: Path) -> None:
        if not directory.is_dir():
            create_directory(directory.parent)
            directory.mkdir()
            rollback.callback(remove_empty_parents, directory.parent, [f"{directory.name}/*"])

    with ExitStack() as rollback:
        yield move
        rollback.pop_all()


def is_archive(path: PathLike) -> bool:
    """Return whether the file starts with the ZIP signature, as a `.npz` file does."""
    with open(path, "rb") as file:
        return file.read(4) == b"PK\x03\x04"


def write_archive(
    path: PathLike,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    compressed: bool = True,
) -> None:
    """Write a `.npz` file atomically.

    Args:
        path: The output file.
        kind: The format's name without its `fewpix-` prefix, such as "capture".
        version: The format version.
        header: JSON-serialisable metadata, stored with `format` and `version` as member `header`.
        arrays: The other members, by name.
        compressed: Whether to compress the members with Deflate.
    """
    text = json.dumps({"format": f"fewpix-{kind}", "version": version, **header})
    members: dict[str, Any] = {"header": np.array(text), **arrays}
    with open_atomic(path) as staged, staged.open("wb") as file:
        (np.savez_compressed if compressed else np.savez)(file, **members)


def check_version(path: PathLike, kind: str, version: int, max_version: int) -> None:
    """Raise FewpixError if the format `version` of the file `path` exceeds `max_version`."""
    if version > max_version:
        raise FewpixError(
            f"{path} has {kind} format {version}, of a later fewpix, and this one reads up to "
            f"{max_version}; upgrade fewpix"
        )


@contextmanager
def read_archive(
    path: PathLike, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """Yield the header and the lazily loaded arrays of a file that `write_archive` wrote.

    Raises:
        FewpixError: The file is corrupt, not of this `kind`, or newer than `version`; or the body
            of the `with` statement accesses a missing or malformed field.
    """
    error_context = translate_decode_errors(path, f"a fewpix {kind}", OSError, TypeError)
    with open(path, "rb") as file, error_context, Archive(file) as arrays:
        header = json.loads(str(arrays["header"]))
        if header["format"] != f"fewpix-{kind}":
            raise FewpixError(f"{path} is a {header['format']} file, not a {kind}")
        check_version(path, kind, header["version"], version)
        yield header, arrays
