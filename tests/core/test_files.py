"""Replacing an output directory never deletes a file that fewpix did not write."""

import shutil

import numpy as np
import pytest

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.core.files import list_files, open_atomic
from graphs import build_small_model

PREVIOUS = {"manifest": "old", "frames/0": "old", "packed/0": "old"}
NEW = {"manifest": "new", "frames/0": "new", "frames/1": "new", "extra/0": "new"}


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    return {name: (directory / name).read_text() for name in list_files(directory)}


@pytest.fixture
def target(tmp_path):
    write_files(tmp_path / "output", PREVIOUS)
    yield tmp_path / "output"
    assert not list(tmp_path.rglob(".fewpix-*"))


@pytest.mark.parametrize("name", ["notes", ".hidden", "frames/camera", "packed/0", "new/a/b"])
def test_concurrent_file_is_kept(target, name):
    with open_atomic(target) as staged:
        write_files(staged, NEW)
        write_files(target, {name: "custom"})
    assert read_files(target) == {**NEW, name: "custom"}


def test_directory_created_during_write_is_merged(tmp_path):
    with open_atomic(tmp_path / "output") as staged:
        write_files(staged, NEW)
        write_files(tmp_path / "output", {"notes": "custom"})
    assert read_files(tmp_path / "output") == {**NEW, "notes": "custom"}


def test_only_replaceable_files_are_deleted(target):
    with open_atomic(target, ["manifest", "frames/0"]) as staged:
        write_files(staged, NEW)
    assert read_files(target) == {**NEW, "packed/0": "old"}


@pytest.mark.parametrize("name", ["manifest", "frames/0", "frames/1"])
def test_name_conflict_changes_nothing(target, name):
    with (
        pytest.raises(FewpixError, match=f"{name} would be overwritten"),
        open_atomic(target) as staged,
    ):
        write_files(staged, NEW)
        write_files(target, {name: "custom"})
    assert read_files(target) == {**PREVIOUS, name: "custom"}


@pytest.mark.parametrize("move_index", range(len(PREVIOUS) + len(NEW)))
def test_interrupt_rolls_back(target, monkeypatch, move_index):
    move, moves = shutil.move, []

    def interrupt_move(*paths):
        moves.append(move(*paths))
        if len(moves) == move_index + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(shutil, "move", interrupt_move)
    with pytest.raises(KeyboardInterrupt), open_atomic(target) as staged:
        write_files(staged, NEW)
    assert read_files(target) == PREVIOUS
    assert not (target / "extra").exists()


def test_video_frames_keep_concurrent_file(tmp_path):
    def generate_frames():
        yield np.zeros((4, 4), np.uint8)
        write_files(tmp_path / "frames", {"notes.txt": "custom"})

    fewpix.Video([np.zeros((4, 4), np.uint8)] * 2).save(tmp_path / "frames")
    fewpix.Video(generate_frames()).save(tmp_path / "frames")
    assert list_files(tmp_path / "frames") == ["000001.png", "fewpix-frames.json", "notes.txt"]


@pytest.mark.parametrize("name", ["frames/000000.bmp", "packed/000000.png"])
def test_patterns_refuse_frames_missing_from_manifest(tmp_path, name):
    patterns = build_small_model().patterns((4, 4))
    fewpix.write_patterns(patterns, tmp_path)
    write_files(tmp_path, {name: "custom"})
    with pytest.raises(FewpixError, match=f"holds {name}"):
        fewpix.write_patterns(patterns, tmp_path)
