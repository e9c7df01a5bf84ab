"""Installing a generated design in the output directory, which may contain a previous design."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from fewpix.board.design import DESIGN_FILE, Design
from fewpix.board.overlay import BITSTREAM_FILE, HANDOFF_FILE
from fewpix.compiler.toolchain import vivado
from fewpix.core.files import (
    create_scratch_directory,
    list_files,
    move_atomically,
    remove_empty_parents,
)

ARCHIVE_DIRECTORY = "earlier"
CHECKSUM_FILE = "checksums.json"

# In these glob patterns, * also matches a slash.
# Generated files whose edits are preserved until their generated content changes.
_CUSTOMISABLE = "live.ipynb", "constraints/*", "tcl/*"
# Names that only fewpix generates. Such a file with no recorded checksum may be stale.
_GENERATED = "*rtl/table*.mem", "*rtl/fewpix_*", "*rtl/files.f", "hls/firmware/*", "fewpix/*.py"
# The inputs and outputs of each vendor tool.
_VITIS_SOURCES = "hls/firmware/*", "hls/*.cpp", "hls/*.h", "hls/*.tcl"
_VITIS_OUTPUTS = ("hls/ip",)
_VIVADO_SOURCES = "rtl/*", "front_end/rtl/*", "tcl/*", "constraints/*"
_VIVADO_OUTPUTS = BITSTREAM_FILE, HANDOFF_FILE, "reports", "ip", "front_end/ip"

# SHA-256 digests by relative path.
type _Checksums = dict[str, str]


def install_design(source: Path, directory: Path) -> None:
    """Install the design in `source` into `directory` atomically, without loss of user data.

    A file is deleted only if it matches its recorded checksum. An edited file is either preserved
    (see `_CUSTOMISABLE`) or archived in `earlier/N/`, with a warning in both cases. Added files are
    preserved. Vivado and Vitis outputs are archived unless built from the installed sources.
    """
    generated = _hash_files(source, list_files(source))
    directory.mkdir(parents=True, exist_ok=True)
    with create_scratch_directory(directory) as scratch:
        shutil.copytree(source, scratch / "new")
        recorded, previously_installed = _read_checksums(directory)
        existing = _hash_design(directory, {*generated, *recorded})
        kept, obsolete, archived = _classify_files(existing, recorded, generated)
        installed = generated | {name: existing[name] for name in kept}
        added = existing.keys() - generated.keys() - {*obsolete, *archived}
        # Vivado can read an added file only through an edited script.
        if _filter_names(kept, _VIVADO_SOURCES):
            installed |= {name: existing[name] for name in _filter_names(added, _VIVADO_SOURCES)}
        current = {name: existing[name] for name in existing.keys() - (added - installed.keys())}
        snapshots = [previously_installed or current, current, installed]
        stale = _find_stale_outputs(directory, Design.load(source), snapshots)

        indices = (p.name for p in (directory / ARCHIVE_DIRECTORY).glob("*") if p.name.isdecimal())
        archive = directory / ARCHIVE_DIRECTORY / str(max(map(int, indices), default=0) + 1)
        record = json.dumps({"generated": generated, "installed": installed}, indent=1)
        (scratch / "new" / CHECKSUM_FILE).write_text(record + "\n")
        with move_atomically() as move:
            if stale and DESIGN_FILE in existing and DESIGN_FILE not in archived:
                shutil.copy(directory / DESIGN_FILE, scratch)
                move(scratch / DESIGN_FILE, archive / DESIGN_FILE)
            for name in (*stale, *archived):
                move(directory / name, archive / name)
            for name in obsolete:
                is_unmodified = _hash_file(directory / name) == existing[name]
                move(directory / name, (scratch / "old" if is_unmodified else archive) / name)
            if os.path.lexists(directory / CHECKSUM_FILE):
                move(directory / CHECKSUM_FILE, (scratch if recorded else archive) / CHECKSUM_FILE)
            for name in (*generated, CHECKSUM_FILE):
                if name not in existing or name in obsolete or name in archived:
                    move(scratch / "new" / name, directory / name)
    remove_empty_parents(directory, (*stale, *obsolete, *archived))

    if kept:
        message = f"kept your edits to {_format_names(kept)} in {directory}"
        warnings.warn(f"{message}; delete a file to have it generated again", stacklevel=3)
    if archived:
        message = f"moved {_format_names(archived)} to {archive}"
        warnings.warn(f"{message}; apply any edits of yours to the new files", stacklevel=3)


def _classify_files(
    existing: _Checksums, recorded: _Checksums, generated: _Checksums
) -> tuple[list[str], list[str], list[str]]:
    """Return the names in `existing` to keep as edited, to delete, and to archive.

    `recorded` and `generated` describe the previous and the new design as generated.
    """
    kept: list[str] = []
    obsolete: list[str] = []
    archived: list[str] = []
    for name, checksum in sorted(existing.items()):
        if checksum == generated.get(name):
            continue
        if checksum == recorded.get(name):
            obsolete.append(name)
        elif name in generated:
            is_current = recorded.get(name) == generated[name]
            (kept if is_current and _filter_names([name], _CUSTOMISABLE) else archived).append(name)
        elif name in recorded or _filter_names([name], _GENERATED):
            archived.append(name)
    return kept, obsolete, archived


def _find_stale_outputs(directory: Path, design: Design, snapshots: list[_Checksums]) -> list[str]:
    """Return the vendor tool outputs in `directory` whose sources differ between `snapshots`.

    Vivado's outputs are also stale if the IP repository of `design` is stale, or if the Vivado
    build is incomplete, because the next build deletes them.
    """

    def have_sources_changed(patterns: tuple[str, ...]) -> bool:
        sources = [{name: s[name] for name in _filter_names(s, patterns)} for s in snapshots]
        return any(checksums != sources[0] for checksums in sources)

    outputs = [*_VITIS_OUTPUTS] if have_sources_changed(_VITIS_SOURCES) else []
    is_ip_stale = vivado.IP_SETTINGS[design.backend]["repository"] in outputs
    will_rebuild = shutil.which("vivado") and not vivado.is_built(directory)
    if will_rebuild or is_ip_stale or have_sources_changed(_VIVADO_SOURCES):
        outputs += _VIVADO_OUTPUTS
    return [name for name in outputs if (directory / name).exists()]


def _read_checksums(directory: Path) -> tuple[_Checksums, _Checksums]:
    """Return the recorded checksums as generated and as installed; empty if missing or corrupt."""
    try:
        record = json.loads((directory / CHECKSUM_FILE).read_bytes())
        return dict(record["generated"]), dict(record["installed"])
    except OSError, ValueError, KeyError, TypeError:
        return {}, {}


def _hash_design(directory: Path, names: set[str]) -> _Checksums:
    """Return the checksums of the sources in `directory`, and of those of `names` that exist."""
    parents = "rtl", "front_end/rtl", "tcl", "constraints", "hls/firmware", "fewpix"
    sources = (f"{parent}/{name}" for parent in parents for name in list_files(directory / parent))
    # A corrupt record must not select files outside the directory.
    names = {name for name in names if not Path(name).is_absolute() and ".." not in name.split("/")}
    return _hash_files(directory, sorted(names.union(sources)))


def _hash_files(directory: Path, names: Iterable[str]) -> _Checksums:
    return {name: _hash_file(directory / name) for name in names if (directory / name).is_file()}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _filter_names(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _format_names(names: list[str]) -> str:
    """Return up to 8 of `names`, customisable files first, and the count of the remainder."""
    displayed = [*dict.fromkeys([*_filter_names(names, _CUSTOMISABLE), *names])][:8]
    remainder = len(names) - len(displayed)
    return ", ".join(displayed) + (f" and {remainder} more files" if remainder else "")
