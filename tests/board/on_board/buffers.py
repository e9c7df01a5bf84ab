"""The lifetime and the addresses of DMA buffers. Some cases need memory above 4 GiB."""

import unittest
from unittest.mock import patch

import pynq
from case import ONE_PIXEL, VECTORS, DecoderCase, board
from numpy.testing import assert_array_equal

from fewpix.board import Decoder, DmaError, dma
from fewpix.board.self_test import read_vectors, run_self_test
from fewpix.simulation.zynq.memory import HIGH_BASE, HardwareFault

# The second and the third frame each exceed the buffers of the frame before.
GROWING_VECTORS = read_vectors("cases/growing.npz")
IS_PYNQ_3_0 = pynq.__version__.startswith("3.0")


class Buffers(DecoderCase):
    def test_growing_frames_are_decoded(self):
        self.check_vectors(GROWING_VECTORS)
        self.assertEqual(len(board.memory.blocks), 4)

    def test_growth_frees_the_old_buffers_first(self):
        allocate, block_counts = board.memory.allocate, []

        def record_allocation(byte_count):
            block_counts.append(len(board.memory.blocks))
            return allocate(byte_count)

        with patch.object(board.memory, "allocate", record_allocation):
            self.check_vectors(GROWING_VECTORS)
        self.assertEqual(block_counts, [0, 1, 2, 3] * 3)

    @patch("fewpix.simulation.zynq.dma.STEP_CYCLES", 4096)  # fewer calls under emulation
    def test_self_test_passes(self):
        self.assertIn("frames/s", list(run_self_test(self.decoder))[-1])

    def test_close_frees_the_buffers_of_a_suspended_stream(self):
        suspended = self.decoder.stream(self.build_captures())
        next(suspended)
        self.decoder.close()
        self.assertEqual(board.memory.blocks, {})

    def test_deleting_an_old_stream_keeps_new_buffers_mapped(self):
        old_stream = self.decoder.stream(self.build_captures())
        next(old_stream)
        self.decoder.close()
        images = self.decoder.stream(self.build_captures())
        first = next(images)
        del old_stream
        assert_array_equal([first, *images], [vector.pixels for vector in VECTORS])

    def test_buffers_have_at_least_8_kib(self):
        self.check_vectors(ONE_PIXEL)
        self.assertEqual({block.dram.size for block in board.memory.blocks.values()}, {8192})

    def test_address_above_32_bits_is_refused(self):
        # The second base puts only the end of the last buffer above the limit.
        for base in (HIGH_BASE, 2**32 - 4 * 8192 + 4096):
            with self.subTest(base), patch.object(board.memory, "cma_base", base):
                self.assertRaisesRegex(DmaError, "32-bit addresses", self.check_vectors, ONE_PIXEL)
                self.assertEqual(board.memory.blocks, {})
        self.check_vectors()

    def test_buffer_may_end_at_4_gib(self):
        with patch.object(board.memory, "cma_base", 2**32 - 4 * 8192):
            self.check_vectors(ONE_PIXEL * 3)

    def test_address_width_comes_from_the_handoff(self):
        self.decoder = Decoder(
            self.edit_handoff('addr_width" VALUE="32"', 'addr_width" VALUE="28"')
        )
        self.assertRaisesRegex(DmaError, "28-bit addresses", self.check_vectors)


class SeededFaults(DecoderCase):
    """The simulated board detects each of these defects when it is injected into the driver."""

    @unittest.skipIf(IS_PYNQ_3_0, "XRT's C API does not unmap a buffer when it frees it")
    def test_freebuffer_with_live_views_is_detected(self):
        def free_buffer(buffer):
            if buffer._array is not None:
                buffer._array.freebuffer()
                buffer._array = None

        with patch.object(dma.DmaBuffer, "release", free_buffer):
            self.assertRaisesRegex(
                HardwareFault, "second munmap", self.check_vectors, GROWING_VECTORS
            )

    @unittest.skipUnless(IS_PYNQ_3_0, "pynq 3.1 and later allocate at least 8 KiB themselves")
    def test_one_page_buffer_is_detected(self):
        def allocate_unchecked(_, element_count, dtype):
            return dma.DmaBuffer(pynq.allocate(element_count, dtype))

        with patch.object(dma.Dma, "allocate_buffer", allocate_unchecked):
            self.assertRaisesRegex(
                HardwareFault, "truncates address", self.check_vectors, ONE_PIXEL
            )

    def test_unchecked_address_is_detected(self):
        self.decoder.transport.dma._address_bits = 64
        with patch.object(board.memory, "cma_base", HIGH_BASE):
            self.assertRaisesRegex(HardwareFault, "truncates address", self.check_vectors)

    def test_release_during_a_transfer_is_detected(self):
        images = self.decoder.stream(self.build_captures())
        next(images)
        self.decoder.transport.dma.release_buffers(self.decoder.transport._buffers)
        self.assertRaisesRegex(HardwareFault, "freed while", board.memory.raise_faults)
