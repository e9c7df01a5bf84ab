"""Install conda-forge packages with py-rattler: `python -P conda_forge.py PREFIX SPEC...`.

The Makefile runs this file to obtain the project's Python, so it imports nothing from fewpix.
"""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

# This file exists in a prefix from the first modification until the installation has finished.
INCOMPLETE_MARKER = "installation-incomplete"


async def install_packages(specs: Sequence[str], prefix: Path) -> None:
    """Add the match `specs` to the environment at `prefix`, and repair an interrupted installation.

    Installed packages are kept, at their versions if `specs` allows.
    """
    import rattler

    config = rattler.Config.load_from_default_locations("fewpix")
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    installed_names = {record.name.normalized for record in installed}
    # py-rattler 0.30 can fail on the HTTP 304 that revalidates a cached index, so none is kept.
    with TemporaryDirectory() as index_cache:
        records = await rattler.solve(
            ["conda-forge"],
            [*specs, *sorted(installed_names)],
            gateway=rattler.Gateway.from_config(config, cache_dir=Path(index_cache)),
            locked_packages=installed,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    marker = prefix / INCOMPLETE_MARKER
    reinstall_names = installed_names if marker.exists() else None
    prefix.mkdir(parents=True, exist_ok=True)
    marker.touch()
    await rattler.install(
        records, prefix, reinstall_packages=reinstall_names, show_progress=False, config=config
    )
    marker.unlink()


if __name__ == "__main__":
    try:
        asyncio.run(install_packages(sys.argv[2:], Path(sys.argv[1]).absolute()))
    except Exception as error:  # py-rattler's exceptions have no narrower common base class.
        sys.exit(f"Error: cannot install from conda-forge: {' '.join(str(error).split())}")
