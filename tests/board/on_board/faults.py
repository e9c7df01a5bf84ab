"""Each injected fault raises its error within the timeout, and the next frame is correct."""

import itertools
import signal
import sys
import threading
from unittest.mock import Mock, patch

import numpy as np
from case import IS_EMULATED, MIXED_VECTORS, ONE_PIXEL, VECTORS, DecoderCase, board

from fewpix.board import Decoder, DmaError, Interrupted, PacketError, StallError, dma
from fewpix.board.registers import DmaStatus


class Faults(DecoderCase):
    def assert_fails(self, error, message, vectors=VECTORS):
        """Assert that decoding `vectors` raises `error`, and frees the buffers."""
        self.download_count = board.download_count
        self.assertRaisesRegex(error, message, self.check_vectors, vectors)
        self.assertEqual(board.memory.blocks, {})

    def use_short_timeout(self):
        """Use a timeout of 0.1 s that lasts 15 polls, whatever the speed of the host."""
        clock = patch.object(dma, "time", Mock(monotonic=itertools.count(step=0.007).__next__))
        clock.start()
        self.addCleanup(clock.stop)
        self.decoder = Decoder(".", timeout=0.1)

    def assert_recovered(self):
        """Assert that decoding works again, without a download since `assert_fails`."""
        self.check_vectors(MIXED_VECTORS[2:4])
        self.assertEqual(board.download_count, self.download_count)

    def test_stalled_ip_times_out(self):
        self.use_short_timeout()
        for gap_probability, stall_probability, message in (
            (1, 0, "accept the measurements"),
            (0, 1, "waited 0.1 s"),
        ):
            board.harness.throttle(gap_probability, stall_probability)
            self.assert_fails(StallError, message)
            board.harness.throttle(0, 0)
            self.assert_recovered()

    def test_default_timeout(self):
        board.harness.throttle(0, 1)
        self.assert_fails(StallError, r"waited 1\.01 s")

    def test_wrong_input_packet_length(self):
        send = board.harness.send
        for (fault, length_change), packet_index, frame_count in itertools.product(
            (("short", -1), ("short", -20), ("long", 1), ("long", 500)), (0, 2), (3, 4)
        ):
            calls = itertools.count(-packet_index)

            def send_resized(packet, calls=calls, length_change=length_change):
                send(np.resize(packet, packet.size + length_change * (next(calls) == 0)))

            with patch.object(board.harness, "send", send_resized):
                self.assert_fails(
                    PacketError, f"measurements too {fault}", (VECTORS * 2)[:frame_count]
                )
            self.assert_recovered()

    def test_wrong_output_packet_length(self):
        receive = board.harness.receive
        for fault in ("short", "long"):

            def receive_with_wrong_tlast(max_bytes, max_cycles, fault=fault):
                pixels, _ = receive(max_bytes, max_cycles)
                return pixels, fault == "short" and pixels.size > 0

            with patch.object(board.harness, "receive", receive_with_wrong_tlast):
                self.assert_fails(PacketError, f"sent a {fault} packet")
            self.assert_recovered()

    def sweep_fault(self, inject_fault, error, message):
        """Call `inject_fault` at each register access of a stream in turn, and expect `error`."""
        decode = board._decode_address
        with patch.object(board, "_decode_address", wraps=decode) as accesses:
            self.check_vectors(ONE_PIXEL * 2)
        error_count, step = 0, 13 if IS_EMULATED else 1
        for access_index in range(0, accesses.call_count, step):
            injections, calls = [], itertools.count(-access_index)

            def inject_and_decode(*access, calls=calls, injections=injections):
                if next(calls) == 0 and (board.dma.send.is_busy or board.dma.receive.is_busy):
                    injections.append(access)
                    inject_fault()
                return decode(*access)

            self.download_count = board.download_count
            try:
                with patch.object(board, "_decode_address", inject_and_decode):
                    self.check_vectors(ONE_PIXEL * 2)
                self.assertEqual(injections, [])
            except error as exception:
                self.assertRegex(str(exception), message)
                error_count += 1
            if injections:
                self.assertEqual(board.memory.blocks, {})
            self.check_vectors(MIXED_VECTORS[3:4])
            self.assertEqual(board.download_count, self.download_count)
        self.assertGreater(error_count, 20 // step)

    def test_send_error_at_each_access(self):
        self.sweep_fault(
            lambda: board.dma.halt_channel(board.dma.send, DmaStatus.SLAVE_ERROR), DmaError, "slave"
        )

    def test_receive_error_at_each_access(self):
        error = DmaStatus.DECODE_ERROR
        self.sweep_fault(
            lambda: board.dma.halt_channel(board.dma.receive, error), DmaError, "decode error"
        )

    def test_sigint_at_each_access(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.sweep_fault(lambda: signal.raise_signal(signal.SIGINT), Interrupted, "interrupted")

    def test_sigint_during_stall(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.decoder = Decoder(".", timeout=600)
        board.harness.throttle(0, 1)
        threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        self.assert_fails(Interrupted, "interrupted")
        board.harness.throttle(0, 0)
        self.assert_recovered()

    def test_no_contiguous_memory(self):
        with patch.object(board.memory, "capacity", 3 * 4096):
            self.assert_fails(DmaError, "contiguous memory")
        self.assert_recovered()

    def test_failed_dma_reset_keeps_buffers(self):
        self.use_short_timeout()
        images = self.decoder.stream(self.build_captures())
        next(images)
        with patch.object(board.dma, "_reset_countdown", sys.maxsize):
            self.assertRaisesRegex(StallError, "DMA to reset", self.decoder.close)
        self.assertEqual(len(board.memory.blocks), 4)
        self.check_vectors()
