"""The manual: quick commands and examples run, other commands parse, and references exist."""

import contextlib
import re
import runpy
import shlex
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from skimage.data import astronaut

import fewpix
from fewpix.cli import main
from fewpix.compiler.boards import list_shipped_boards
from fewpix.io.images import write_image
from fewpix.metrics import compute_psnr
from fewpix.optics.acquisition import read_frame
from fewpix.optics.bench import PRESETS
from fewpix.sensing.manifest import PatternDirectory
from fewpix.targets.dispatch import TARGETS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
PLACEHOLDERS = {"HxW": "8x8", "N": "2", "S": "2"}
CHOICES = {
    "model": fewpix.shipped(),
    "on": TARGETS,
    "board": list_shipped_boards(),
    "bench": PRESETS,
}
# These train, build hardware, or need such results or real captures. Other tests cover them.
SLOW_COMMAND = re.compile(
    r"^(train|fit|synth|weights) |--on (?!fixed|float)|-m \S+\.fewpix|--known"
    r"|^live (?!.*--frames)"
)
SMALLER_SIZES = {"--slm 1080x1920 --magnify 8": "--slm 64x64", "256x256": "64x64"}
PHOTO = astronaut()[40:232:3, 130:322:3]


def find_code_blocks(page, language):
    return [text for kind, text in CODE_BLOCK.findall(page.read_text("utf-8")) if kind == language]


def find_shell_lines(page):
    """Return the lines of the shell blocks, without comments and with variables expanded."""
    text = "".join(find_code_blocks(page, "")).replace("\\\n", "")
    for name, value in re.findall(r'^(\w+)="(.*)"$', text, re.M):
        text = text.replace(f"${name}", value)
    return [" ".join(line.partition(" # ")[0].split()) for line in text.splitlines()]


def find_code_spans(page):
    prose = CODE_BLOCK.sub("", page.read_text("utf-8"))
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


def extract_commands(texts):
    return [m[1] for text in texts if (m := re.match(r"(?:torchrun .* |\S*/)?fewpix (.*)", text))]


def find_quick_commands(page):
    commands = extract_commands(find_shell_lines(page))
    return [line for line in commands if not SLOW_COMMAND.search(line)]


def check_command(line):
    name, *words = (PLACEHOLDERS.get(word, word) for word in shlex.split(line) if word != "...")
    settings = main.commands[name].make_context(name, words).params
    for option, choices in CHOICES.items():
        value = settings.get(option)
        assert not value or value in choices or value.isupper() or "." in value, line


@parametrize_pages
def test_commands_parse(page):
    for line in extract_commands(find_shell_lines(page)):
        check_command(line)
    # Prose may omit the program's name and required arguments.
    spans = find_code_spans(page)
    abbreviated = [span for span in spans if " " in span and span.split()[0] in main.commands]
    for line in extract_commands(spans) + abbreviated:
        with contextlib.suppress(click.MissingParameter, click.BadOptionUsage):
            check_command(line)


@parametrize_pages
def test_make_targets_and_paths_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for text in find_shell_lines(page) + find_code_spans(page):
        assert set(re.findall(r"^make ([a-z-]+)", text)) <= set(targets), text
        assert all(map(find_spec, re.findall(r"python3? -m (\S+)", text))), text
        paths = re.findall(r"\b(?:benchmarks|tests|hw|python)/[\w/.]+", text)
        assert [path for path in paths if not (ROOT / path).exists()] == []


@parametrize_pages
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked_path = page.parent / (name or page.name)
        assert linked_path.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked_path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], name


@pytest.fixture
def user_files(tmp_path, monkeypatch):
    """Create the input files that the manual's examples assume."""
    monkeypatch.chdir(tmp_path)
    write_image("photo.png", PHOTO)
    for name in ("scene.png", "photos/a.png", "DIRECTORY/a.png"):
        write_image(name, PHOTO[..., 1])
    fewpix.Video([PHOTO, PHOTO[::-1]]).save("film.mp4")
    np.save("kernels.npy", box := np.full((1, 4, 4), 1 / 4, np.float32))
    y, image = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, side_length, side_length])
        for name, side_length in (("y", 1), ("image", 4))
    )
    node = helper.make_node("ConvTranspose", ["y", "box"], ["image"], strides=[4, 4])
    graph = helper.make_graph(
        [node], "a", [y], [image], [numpy_helper.from_array(box[None], "box")]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    Path("decoder.onnx").write_bytes(model.SerializeToString())


def record_exposures():
    """Simulate a photodiode's recording of each pattern directory that has none yet."""
    recordings = (("ramps", 1, "ramps.csv"), ("frames", PHOTO[..., 1] / 255, "exposures.csv"))
    for directory, scene, name in recordings:
        if Path(directory).is_dir() and not Path(name).exists():
            frames = map(read_frame, PatternDirectory.load(directory).files)
            np.savetxt(name, [(frame / 255 * scene).sum() for frame in frames])


@pytest.mark.parametrize("page", list(filter(find_quick_commands, PAGES)), ids=lambda p: p.name)
def test_quick_commands_run(page, user_files, run_command):
    for line in find_quick_commands(page):
        for original, replacement in SMALLER_SIZES.items():
            line = line.replace(original, replacement)
        assert run_command(line).stderr == "", line
        record_exposures()


def run_example(name):
    exec(find_code_blocks(ROOT / name, "python")[0], variables := {})
    return variables


def test_readme_example(user_files):
    assert compute_psnr(run_example("README.md")["image"], PHOTO) > 22


def test_video_example(user_files):
    run_example("docs/colour-video.md")
    assert compute_psnr(np.asarray(fewpix.Video.load("decoded.mp4"))[0], PHOTO) > 20


def test_acquisition_example(user_files):
    variables = run_example("docs/tutorial-optics.md")
    assert np.abs(variables["image"] / 255 - variables["scene"]).mean() < 0.01


def test_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_api.py"))
    expected = generator["render_reference"]()
    assert generator["OUTPUT_PATH"].read_text("utf-8") == expected, "run `make docs`"


def test_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_readme_has_runnable_commands():
    assert len(find_quick_commands(PAGES[0])) >= 2


def test_every_command_is_documented():
    documented = {span.split()[0] for span in find_code_spans(ROOT / "docs/commands.md")}
    assert documented >= set(main.commands)
