"""Cases of `FrontEnd`. front_end/test_driver.py writes their design directory and inputs."""

import json
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pynq
from numpy.testing import assert_allclose, assert_array_equal

from fewpix import Calibration, FewpixError
from fewpix.board import (
    BoardError,
    Decoder,
    DmaError,
    FrontEnd,
    Interrupted,
    LightError,
    MismatchError,
    StallError,
    TriggerError,
)
from fewpix.simulation.zynq.memory import HIGH_BASE, HardwareFault

board = pynq.Device.active_device
CONFIG_NAMES = ("plain", "confirmed", "followed", "amplifier", "amplifier-lamp")
# The clock cycles per SLM frame, and the SLM frames per image.
PERIOD, FRAMES = 2000, 60


class FrontEndCase(unittest.TestCase):
    def setUp(self):
        warnings.filterwarnings("error", message=".*saturated")
        self.decoder = Decoder(".", timeout=60)
        self.addCleanup(board.memory.raise_faults)
        self.addCleanup(lambda: self.assertEqual(board.memory.blocks, {}))
        self.addCleanup(lambda: self.decoder.close())

    def create_front_end(self, name, calibration="bench.cal", **changes):
        """Load the inputs of configuration `name`, and return a `FrontEnd` with `changes`."""
        self.inputs = dict(np.load(f"{name}.npz"))
        self.light, self.images = self.inputs["light"], self.inputs["images"]
        config = {"timeout": 60, **json.loads(str(self.inputs["config"])), **changes}
        self.period = PERIOD * (config["trigger"] == "follow")
        return FrontEnd(self.decoder, "frames", calibration, **config)

    def build_start(self, light=None, fault_step=-1):
        """Return a `start` callback for `light`, by default the three scenes in turn."""
        light = self.light.reshape(-1, 2) if light is None else light
        return lambda: board.front_end.start_slm(light, self.period, fault_step)

    def check_dma_path(self):
        """Assert that the decoder still decodes a capture from memory."""
        assert_array_equal(self.decoder.reconstruct("capture.npz"), np.load("capture.npy"))


class Images(FrontEndCase):
    def test_each_config_matches_reference(self):
        levels = Calibration.load("bench.cal").levels
        for name in CONFIG_NAMES:
            with self.subTest(name):
                front_end = self.create_front_end(name)
                if front_end.config.marker:
                    self.light, self.images = self.light[[0, 0, 0]], self.images[[0, 0, 0]]
                    shots = list(front_end.stream(3, self.build_start(self.light[0])))
                else:
                    shots = list(front_end.stream(3, self.build_start()))
                assert_array_equal([shot.image for shot in shots], self.images)
                scales = front_end.manifest.scales
                pairs = shots[0].exposures.reshape(scales.size, -1)
                y = levels.compute_difference(pairs).reshape(scales.shape) * scales
                assert_allclose(y, self.inputs["y"][0], atol=1e-5)
                self.assertEqual(shots[0].lamp[-1], self.light[0, -1, 1])
                self.check_dma_path()

    def test_one_image_is_prefetched(self):
        stream = self.create_front_end("plain").stream(start=self.build_start())
        next(stream)
        board.raw_dma.run_cycles(3 * FRAMES * PERIOD)
        self.assertEqual(board.front_end.frame_index, 2 * FRAMES - 1)
        board.raw_dma.run_cycles(3 * FRAMES * PERIOD)
        self.assertEqual(board.front_end.frame_index, 2 * FRAMES - 1)
        assert_array_equal([next(stream).image for _ in range(2)], self.images[1:])

    def test_slow_consumer_skips_whole_images(self):
        stream = self.create_front_end("amplifier-lamp").stream(start=self.build_start())
        next(stream)
        for cycles in (2 * FRAMES * PERIOD, FRAMES * PERIOD * 3 // 2):
            board.raw_dma.run_cycles(cycles)
        assert_array_equal([next(stream).image for _ in range(2)], self.images[[1, 1]])

    def test_abandoned_stream_keeps_slm_synchronised(self):
        front_end = self.create_front_end("plain")
        for _ in front_end.stream(start=self.build_start()):
            break
        assert_array_equal(front_end.take().image, self.images[2])
        stream = front_end.stream()
        next(stream)
        self.check_dma_path()
        assert_array_equal(front_end.take().image, self.images[2])
        self.assertRaisesRegex(BoardError, "ended by a later call", next, stream)

    def test_marker_synchronises_from_any_frame(self):
        front_end = self.create_front_end("followed")
        self.build_start(self.light[1])()
        for cycles in (PERIOD * 7, PERIOD * 50):
            board.front_end.receive(0, cycles)
            assert_array_equal(front_end.take().image, self.images[1])

    def test_tables_are_reloaded_only_when_changed(self):
        first, expected = self.create_front_end("confirmed"), self.images[0]
        start = self.build_start()
        self.create_front_end("plain").take(self.build_start())
        assert_array_equal(first.take(start).image, expected)
        with patch.object(board.front_end, "write", wraps=board.front_end.write) as write:
            first.take()
        self.assertLess(write.call_count, 8)

    def test_recording_without_calibration(self):
        shot = self.create_front_end("plain", None).take(self.build_start())
        self.assertIsNone(shot.image)
        with tempfile.TemporaryDirectory() as directory:
            shot.save(path := Path(directory, "raw.npy"))
            assert_array_equal(np.load(path), self.light[0, :, 0])
            self.assertRaisesRegex(FewpixError, "exists", shot.save, path)
            self.assertRaisesRegex(FewpixError, r"\.npy", shot.save, path.with_suffix(".csv"))


class Buffers(FrontEndCase):
    def test_each_stream_frees_its_buffers(self):
        front_end = self.create_front_end("plain")
        for _ in range(2):
            assert_array_equal(front_end.take(self.build_start()).image, self.images[0])
            self.decoder.close()
            self.assertEqual(board.memory.blocks, {})

    def test_address_above_32_bits_is_refused(self):
        with patch.object(board.memory, "cma_base", HIGH_BASE):
            self.assertRaisesRegex(DmaError, "32-bit", self.create_front_end("plain", None).take)


class Faults(FrontEndCase):
    def test_missed_trigger_requires_restart(self):
        for name in ("confirmed", "amplifier-lamp"):
            front_end = self.create_front_end(name)
            stream = front_end.stream(start=self.build_start(fault_step=FRAMES + 1))
            assert_array_equal(next(stream).image, self.images[0])
            self.assertRaisesRegex(TriggerError, "missed at exposure 1;", next, stream)
            self.assertRaisesRegex(TriggerError, "give a `start`", front_end.take)
            assert_array_equal(front_end.take(self.build_start()).image, self.images[0])

    def test_partial_image_is_flushed(self):
        front_end = self.create_front_end("confirmed")
        self.assertRaises(TriggerError, front_end.take, self.build_start(fault_step=33))
        self.check_dma_path()

    def test_slip_is_reported_and_marker_resynchronises(self):
        front_end = self.create_front_end("plain", marker=True)
        with self.assertRaisesRegex(TriggerError, "out of sync"):
            list(front_end.stream(2, self.build_start(self.light[0], fault_step=FRAMES - 1)))
        assert_array_equal(front_end.take().image, self.images[0])

    def test_saturation_is_reported(self):
        front_end = self.create_front_end("plain", None)
        self.light[0, [7, 20], 0] = 4095
        with self.assertWarnsRegex(
            UserWarning, "2 of 60 exposures are saturated, the first at index 7"
        ):
            self.assertEqual(front_end.take(self.build_start()).saturated, (7, 20))

    def test_out_of_range_measurements(self):
        front_end = self.create_front_end("plain")
        setup, light = front_end.setup, self.light[0].copy()
        for level in range(4095):
            light[1, 0] = level
            quantised = setup.compute_unclipped(*2 * light.T)
            if quantised[0, 0] > setup.clip_measurements(quantised)[0, 0]:
                break
        self.assertEqual(front_end.take(self.build_start(light)).clipped, 1)
        light[1::2, 0] = 4094
        with self.assertRaisesRegex(LightError, "far out of range") as context:
            front_end.take(self.build_start(light))
        self.assertIsNone(context.exception.shot.image)
        assert_array_equal(context.exception.shot.exposures, light[:, 0])

    def test_lamp_failure_is_reported(self):
        front_end = self.create_front_end("confirmed")
        self.light[0, 9:, 1] = 20
        self.assertRaisesRegex(
            LightError, "read 20 at exposure 9", front_end.take, self.build_start()
        )

    def test_missing_adc_or_triggers_are_reported(self):
        self.assertRaisesRegex(BoardError, "no ADC responds", self.create_front_end("plain").take)
        front_end = self.create_front_end("followed", timeout=0.01)
        board.front_end.start_slm(self.light[0])
        self.assertRaisesRegex(StallError, "marker and triggers", front_end.take)
        self.check_dma_path()

    def test_interrupt_stops_triggers(self):
        front_end, receive = self.create_front_end("plain"), board.front_end.receive

        def receive_or_interrupt(max_bytes, cycles):
            if board.front_end.frame_index == 20 and not interrupted:
                interrupted.append(True)
                raise KeyboardInterrupt
            return receive(max_bytes, min(cycles, PERIOD // 2))

        interrupted = []
        with patch.object(board.front_end, "receive", receive_or_interrupt):
            self.assertRaises(Interrupted, front_end.take, self.build_start())
        receive(0, 5 * PERIOD)
        self.assertEqual(board.front_end.frame_index, 20)
        self.assertRaises(TriggerError, front_end.take)
        self.check_dma_path()

    def test_other_kernels_are_refused(self):
        front_end = self.create_front_end("plain")
        self.decoder.load("other")
        self.assertRaisesRegex(MismatchError, "kernels", front_end.take)
        self.assertRaisesRegex(MismatchError, "kernels", self.create_front_end, "plain")

    def test_reprogramming_ends_stream(self):
        stream = self.create_front_end("plain").stream(start=self.build_start())
        next(stream)
        with Decoder("."):
            self.assertRaisesRegex(MismatchError, "programmed again", next, stream)

    def test_download_by_another_process_stops_the_polling(self):
        def download(_):
            if board.raw_dma.receive.is_busy == during_exposures:
                timestamp = board.timestamp  # pynq keeps one for each process
                pynq.Overlay("fewpix.bit")
                board.timestamp = timestamp
                board.front_end.read = board.front_end.write = Mock(side_effect=HardwareFault)

        # The first wait is for the reset of the DMA.
        for during_exposures in (False, True):
            self.decoder = Decoder(".", timeout=60)
            front_end = self.create_front_end("followed")
            board.front_end.start_slm(self.light[0])
            with self.subTest(during_exposures), patch("time.sleep", download):
                self.assertRaisesRegex(MismatchError, "programmed again", front_end.take)
