"""The base class and the reference vectors of the decoder's cases. conftest.py writes the files."""

import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import pynq
from numpy.testing import assert_array_equal

from fewpix import Capture
from fewpix.board import Decoder
from fewpix.board.design import Design
from fewpix.board.self_test import read_vectors

board = pynq.Device.active_device
# True under qemu-user, where long loops would take minutes.
IS_EMULATED = sys.maxsize < 2**32
# The first three vectors have this size, and the others vary.
SIZE = (21, 38)
MIXED_VECTORS = read_vectors("cases/built.npz")
VECTORS, ONE_PIXEL = MIXED_VECTORS[:3], MIXED_VECTORS[4:5]


class DecoderCase(unittest.TestCase):
    """Programs the board before each case, and checks for memory faults after it."""

    def setUp(self):
        self.decoder = Decoder(".")
        self.addCleanup(board.memory.raise_faults)
        self.addCleanup(lambda: self.decoder.close())

    def build_captures(self, vectors=VECTORS):
        sensing = self.decoder.weights.sensing
        return [Capture(vector.y, vector.pixels.shape, sensing) for vector in vectors]

    def check_vectors(self, vectors=VECTORS):
        """Decode `vectors` as one stream, and compare each image with its reference."""
        images = list(self.decoder.stream(self.build_captures(vectors)))
        for image, vector in zip(images, vectors, strict=True):
            assert_array_equal(image, vector.pixels)

    def copy_design(self, exclude=(), **changes):
        """Return a copy of the design without the files `exclude`, with `changes` to its fields."""
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        for name in {"fewpix.bit", "fewpix.hwh", "weights", "self-test"} - set(exclude):
            Path(scratch.name, name).symlink_to(Path(name).absolute())
        replace(Design.load("."), **changes).save(scratch.name)
        return Path(scratch.name)

    def edit_handoff(self, old_text, new_text):
        """Return a copy of the design with `old_text` replaced in its `.hwh` file."""
        directory = self.copy_design(["fewpix.hwh"])
        text = Path("fewpix.hwh").read_text()
        (directory / "fewpix.hwh").write_text(text.replace(old_text, new_text))
        return directory
