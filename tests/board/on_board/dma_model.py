"""The simulated DMA and cache reproduce the failure modes of real hardware."""

from unittest.mock import patch

import numpy as np
import pynq
from case import VECTORS, DecoderCase, board

from fewpix.board.registers import DmaControl, DmaRegister, DmaStatus, Register
from fewpix.simulation.zynq.memory import HardwareFault


class DmaModel(DecoderCase):
    def setUp(self):
        super().setUp()
        self.check_vectors(VECTORS[:1])
        self.dma = self.decoder.overlay.dma
        self.measurements = pynq.allocate(VECTORS[1].y.size, np.int16)
        scale = 2.0**self.decoder.weights.measurement_frac_bits
        self.measurements[:] = np.rint(VECTORS[1].y.ravel() * scale)
        self.pixels = pynq.allocate(VECTORS[1].pixels.size + 64, np.uint8)
        self.addCleanup(self.free_buffers)

    def free_buffers(self):
        self.decoder.close()
        self.dma.mmio.write(DmaRegister.CONTROL, int(DmaControl.RESET))
        self.dma.sendchannel._active_buffer = self.dma.recvchannel._active_buffer = None
        del self.measurements, self.pixels

    def is_decoded_correctly(self, **transfer_options):
        """Transfer one frame with pynq alone, and return whether its pixels are correct."""
        self.dma.recvchannel.transfer(self.pixels, **transfer_options)
        self.dma.sendchannel.transfer(self.measurements)
        self.dma.recvchannel.wait()
        return np.array_equal(self.pixels[:-64], VECTORS[1].pixels.ravel())

    def test_early_tlast_ends_receive_without_error(self):
        self.assertTrue(self.is_decoded_correctly())
        self.assertEqual(self.dma.recvchannel.transferred, VECTORS[1].pixels.size)

    def test_missing_flush_corrupts_input(self):
        with patch.object(board, "flush"):
            self.assertFalse(self.is_decoded_correctly())

    def test_missing_invalidate_hides_output(self):
        with patch.object(board, "invalidate"):
            self.assertFalse(self.is_decoded_correctly())

    def test_long_packet_halts_channel_until_reset(self):
        self.assertRaisesRegex(RuntimeError, "Internal Error", self.is_decoded_correctly, nbytes=64)
        self.dma.mmio.write(DmaRegister.RECEIVE, int(DmaControl.RUN))
        self.assertFalse(self.dma.recvchannel.running)

    def test_unarmed_receive_blocks_send(self):
        self.decoder.overlay.fewpix.write(Register.HEIGHT, 60000)
        with pynq.allocate(200_000, np.int16) as measurements:
            self.dma.sendchannel.transfer(measurements)
            self.assertFalse(any(self.dma.sendchannel.idle for _ in range(10)))
            measurements.flush()
            self.assertRaisesRegex(HardwareFault, "flushed while", board.memory.raise_faults)
            self.dma.mmio.write(DmaRegister.CONTROL, int(DmaControl.RESET))

    def test_prefetched_beats_survive_ip_reset(self):
        self.dma.sendchannel.transfer(self.measurements)
        for _ in range(8):
            board.dma.run_cycles(10_000)
        self.decoder.overlay.fewpix.write(Register.RESET, 1)
        self.assertFalse(self.is_decoded_correctly())

    def test_unmapped_addresses_fail(self):
        self.measurements.device_address += 1 << 24
        self.dma.sendchannel.transfer(self.measurements)
        self.assertIn(DmaStatus.DECODE_ERROR, DmaStatus(self.dma.mmio.read(DmaRegister.STATUS)))
        self.assertRaises(HardwareFault, pynq.MMIO(0x5000_0000).read)
