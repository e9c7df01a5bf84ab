"""`install_from_conda_forge` with the real py-rattler, against a mirror on the loopback address."""

import asyncio
import io
import json
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from rattler import Channel
from rattler.index import index_fs

from fewpix import FewpixError, tools
from fewpix.conda_forge import INCOMPLETE_MARKER


def write_package(directory, name):
    """Write a conda package that installs the file `share/<name>`."""
    index = {"name": name, "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = [{"_path": f"share/{name}", "path_type": "hardlink"}]
    members = {
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
        f"share/{name}": name,
    }
    with tarfile.open(directory / f"{name}-1-0.tar.bz2", "w:bz2") as archive:
        for path, text in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


@pytest.fixture(autouse=True)
def package_directory(tmp_path, monkeypatch):
    directory = tmp_path / "channel" / "noarch"
    directory.mkdir(parents=True)
    for name in ("first", "second"):
        write_package(directory, name)
    asyncio.run(index_fs(directory.parent))
    handler = partial(SimpleHTTPRequestHandler, directory=directory.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            (tmp_path / "rattler").mkdir()
            (tmp_path / "rattler" / "config.toml").write_text(
                f'[mirrors]\n"{Channel("conda-forge").base_url}" = '
                f'["http://127.0.0.1:{server.server_port}/"]\n'
            )
            for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "RATTLER_CACHE_DIR", "PATH"):
                monkeypatch.setenv(name, str(tmp_path))
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            yield directory
        finally:
            server.shutdown()


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "an environment"


def list_installed_files(prefix):
    return sorted(path.name for path in (prefix / "share").iterdir())


def test_install_keeps_earlier_packages(prefix):
    for name in ("first", "second"):
        tools.install_from_conda_forge([name], prefix, "reason")
    assert list_installed_files(prefix) == ["first", "second"]


def test_install_inside_event_loop(prefix):
    async def install_package():
        tools.install_from_conda_forge(["first"], prefix, "reason")

    asyncio.run(install_package())
    assert list_installed_files(prefix) == ["first"]


def test_unknown_package_leaves_no_prefix(prefix):
    with pytest.raises(FewpixError, match=r"^reason; cannot install from conda-forge: .*third.*$"):
        tools.install_from_conda_forge(["third"], prefix, "reason")
    assert not prefix.exists()


def test_interrupted_install_is_repaired(prefix, package_directory, tmp_path):
    tools.install_from_conda_forge(["first"], prefix, "reason")
    archive = package_directory / "second-1-0.tar.bz2"
    moved_archive = archive.move_into(tmp_path)
    with pytest.raises(FewpixError, match="second"):
        tools.install_from_conda_forge(["second"], prefix, "reason")
    assert (prefix / INCOMPLETE_MARKER).exists()

    (prefix / "share" / "first").unlink()
    moved_archive.move(archive)
    tools.install_from_conda_forge(["second"], prefix, "reason")
    assert list_installed_files(prefix) == ["first", "second"]
    assert not (prefix / INCOMPLETE_MARKER).exists()
