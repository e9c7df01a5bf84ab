"""Decoding of single frames and streams: grey, colour, dim, noisy and invalid."""

import gc
import sys
import unittest
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from case import IS_EMULATED, MIXED_VECTORS, SIZE, VECTORS, DecoderCase, board
from numpy.testing import assert_array_equal

from fewpix import Calibration, FewpixError
from fewpix.board import BoardError, Decoder, MismatchError
from fewpix.board.registers import Register
from fewpix.simulation.zynq.memory import HardwareFault


class Frames(DecoderCase):
    def test_image_does_not_alias_dma_buffer(self):
        first = self.decoder.reconstruct(VECTORS[0].y, np.array(SIZE).tolist())
        self.check_vectors()
        self.decoder.close()
        self.assertEqual((type(first), first.dtype), (np.ndarray, np.uint8))
        assert_array_equal(first, VECTORS[0].pixels)
        self.assertEqual(board.memory.blocks, {})

    def test_mixed_sizes_reuse_buffers(self):
        self.check_vectors(MIXED_VECTORS)
        allocations = board.memory.allocation_count
        self.check_vectors(MIXED_VECTORS[::-1])
        self.assertEqual(board.memory.allocation_count, allocations)
        self.assertEqual(list(self.decoder.stream([])), [])

    def test_stream_mixes_colour_files_and_grey(self):
        colour, grey, last = self.decoder.stream(
            ["cases/colour.npz", *self.build_captures(VECTORS[:1]), Path("cases/colour.npz")]
        )
        assert_array_equal(colour, np.load("cases/colour.npy"))
        assert_array_equal(grey, VECTORS[0].pixels)
        assert_array_equal(last, colour)

    def test_dim_frames_equal_fixed(self):
        with np.load("cases/dim.npz") as expected:
            for dtype in ("uint16", "float32"):
                images = list(self.decoder.stream(expected["y"], SIZE, dtype=dtype))
                assert_array_equal(images, expected[dtype])

    def test_luma_and_chroma_are_joined(self):
        for image in self.decoder.stream(["cases/chroma.npz"] * 2):
            assert_array_equal(image, np.load("cases/chroma.npy"))

    def test_source_may_reuse_its_array(self):
        def generate_frames(y):
            for vector in VECTORS:
                y[:] = vector.y
                yield y

        y = VECTORS[0].y.copy()
        images = list(self.decoder.stream(generate_frames(y), SIZE))
        assert_array_equal(images, [vector.pixels for vector in VECTORS])
        assert_array_equal(y, VECTORS[-1].y)

    def test_send_overlaps_decoding(self):
        send, send_states = board.harness.send, []

        def record_send(packet):
            send_states.append((board.dma.receive.is_busy, board.harness.read(Register.FRAMES)))
            send(packet)

        with patch.object(board.harness, "send", record_send):
            self.check_vectors(VECTORS * 2)
        # At every send, the receive channel is armed and the previous frame is still in flight.
        self.assertEqual(send_states, [(True, frame_count) for frame_count in (0, 0, 1, 2, 3, 4)])

    @unittest.skipIf(IS_EMULATED, "the resident size would be that of the emulator")
    def test_long_stream_with_stalls_does_not_leak(self):
        cases, rng = dict(np.load("cases/stream.npz")), np.random.default_rng(1)
        self.assertEqual(len({image.tobytes() for image in cases["pixels"]}), 1000)

        def measure_usage():
            gc.collect()  # also empties the interpreter's free lists
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
            return np.array([board.memory.allocation_count, sys.getallocatedblocks(), resident])

        images = self.decoder.stream(iter(cases["y"]), cases["pixels"].shape[1:])
        for index, (image, pixels) in enumerate(zip(images, cases["pixels"], strict=True)):
            self.assertTrue(np.array_equal(image, pixels), index)
            board.harness.throttle(*rng.choice([0, 0.3, 0.8], 2))
            if index == 100:
                initial_usage = measure_usage()
            if index == 998:
                allocations, objects, resident = measure_usage() - initial_usage
        self.assertEqual(allocations, 0)
        self.assertLess(objects, 450)  # a leak of one object per frame would give 900
        self.assertLess(resident, 500_000)

    def test_noise_is_clipped_and_counted(self):
        assert_array_equal(self.decoder.reconstruct("cases/noisy.npz"), np.load("cases/noisy.npy"))
        self.assertEqual(self.decoder.clipped, 2 * self.decoder.weights.sensing.kernel_count)

    def test_calibration_is_applied(self):
        calibration = Calibration.load("cases/bench.cal")
        adc_counts = [
            vector.y / calibration.gain / calibration.flat[..., None] for vector in VECTORS
        ]
        images = self.decoder.stream(adc_counts, SIZE, "cases/bench.cal")
        for image, vector in zip(images, VECTORS, strict=True):
            assert_array_equal(image, vector.pixels)
        reconstruct = self.decoder.reconstruct
        assert_array_equal(reconstruct(adc_counts[0], SIZE, calibration), VECTORS[0].pixels)
        self.assertRaisesRegex(FewpixError, "ADC counts", reconstruct, adc_counts[0], SIZE)
        self.assertRaisesRegex(
            FewpixError, "for 21x38 images", reconstruct, adc_counts[0], None, calibration
        )

    def test_quantisation_saturates(self):
        # At this scale every measurement overflows int16, and must saturate.
        y = np.where(VECTORS[0].y > VECTORS[1].y, *self.decoder.weights.sensing.limits)
        self.decoder.weights = replace(self.decoder.weights, measurement_frac_bits=40)
        with patch.object(board.harness, "send", wraps=board.harness.send) as send:
            self.decoder.reconstruct(y, SIZE)
        expected = np.select([y > 0, y < 0], [32767, -32768]).ravel()
        assert_array_equal(send.call_args[0][0], expected)

    def test_invalid_frame_keeps_earlier_images(self):
        for invalid_frame, message in (
            (VECTORS[2].y * 4096, "ADC counts"),
            (VECTORS[2].y * np.nan, "NaN"),
            (VECTORS[2].y[..., 1:], "shape"),
        ):
            images = self.decoder.stream([VECTORS[0].y, VECTORS[1].y, invalid_frame], SIZE)
            assert_array_equal([next(images), next(images)], [VECTORS[0].pixels, VECTORS[1].pixels])
            self.assertRaisesRegex(FewpixError, message, next, images)
            self.check_vectors()

    def test_superseded_streams_are_isolated(self):
        abandoned = self.decoder.stream(self.build_captures())
        next(abandoned)
        superseded = self.decoder.stream(self.build_captures())
        next(superseded)
        images = self.decoder.stream(self.build_captures())
        first = next(images)
        abandoned.close()
        self.assertRaisesRegex(BoardError, "later call", next, superseded)
        assert_array_equal([first, *images], [vector.pixels for vector in VECTORS])

    def test_stream_from_before_download_is_isolated(self):
        old_decoder, stale_stream = self.decoder, self.decoder.stream(self.build_captures())
        next(stale_stream)
        self.decoder = Decoder(".")
        with patch.object(board, "_decode_address", side_effect=HardwareFault):
            stale_stream.close()
            self.assertRaisesRegex(MismatchError, "again", old_decoder.reconstruct, VECTORS[0].y)
        self.check_vectors()
