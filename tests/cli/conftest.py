import pytest
from click.testing import CliRunner
from skimage.data import camera

from fewpix.cli import main
from fewpix.io.images import write_image


@pytest.fixture
def fewpix_command(tmp_path, monkeypatch):
    """Return a function that runs a command line in a directory with scene.png, of 37x50.

    It returns standard output or, with `fails`, standard error after checking that no file changed.
    """
    monkeypatch.chdir(tmp_path)
    write_image("scene.png", camera()[120:157, 230:280])

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run_line(line, fails=False):
        original_files = read_files()
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        if not fails:
            return result.stdout
        assert read_files() == original_files
        assert not result.stdout
        return result.stderr

    return run_line
