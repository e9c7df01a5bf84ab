"""The driver detects a download by another process, and then accesses no register."""

from pathlib import Path
from unittest.mock import patch

import pynq
from case import VECTORS, DecoderCase, board
from pynq.pl_server import global_state

from fewpix.board import Decoder, MismatchError
from fewpix.simulation.zynq.memory import HardwareFault


def run_as_other_process(function, *arguments):
    """Call `function`, without changing the timestamp that pynq keeps for each process."""
    timestamp = board.timestamp
    result = function(*arguments)
    board.timestamp = timestamp
    return result


class Reprogramming(DecoderCase):
    def assert_refused(self, function, *arguments):
        self.assertRaisesRegex(MismatchError, "programmed again", function, *arguments)

    def test_same_bitstream_is_detected_before_the_first_frame(self):
        run_as_other_process(pynq.Overlay, "fewpix.bit")
        self.assert_refused(self.check_vectors)

    def test_same_bitstream_blocks_a_load(self):
        self.check_vectors()
        run_as_other_process(pynq.Overlay, "fewpix.bit")
        self.assert_refused(self.decoder.load, "retrained")

    def test_other_decoder_may_reuse_released_addresses(self):
        self.check_vectors()
        self.decoder.close()
        with run_as_other_process(Decoder, ".") as other_decoder:
            other_decoder.overlay.timestamp = board.timestamp
            list(other_decoder.stream(self.build_captures()))
            self.assert_refused(self.check_vectors)

    def test_stale_stream_writes_no_register(self):
        images = self.decoder.stream(self.build_captures())
        next(images)
        run_as_other_process(Decoder, ".")
        with patch.object(board, "write_registers", side_effect=HardwareFault):
            self.assert_refused(list, images)
        self.assertEqual(board.memory.blocks, {})

    def test_other_bitstream_is_not_accessed(self):
        directory = self.copy_design(["fewpix.bit"])
        (directory / "fewpix.bit").write_text(Path("fewpix.bit").read_text() + "\n")
        images = self.decoder.stream(self.build_captures())
        next(images)
        run_as_other_process(pynq.Overlay, str(directory / "fewpix.bit"))
        with patch.object(board, "_decode_address", side_effect=HardwareFault):
            self.assert_refused(list, images)
            self.decoder.close()

    def test_download_during_a_wait_is_detected(self):
        board.harness.throttle(0, 1)
        with patch("time.sleep", lambda _: run_as_other_process(pynq.Overlay, "fewpix.bit")):
            self.assert_refused(self.check_vectors, VECTORS[:1])

    def test_state_file_changes_without_a_download_are_ignored(self):
        global_state.clear_global_state()
        self.check_vectors(VECTORS[:1])
        self.decoder.overlay.gen_cache()
        self.check_vectors(VECTORS[:1])
