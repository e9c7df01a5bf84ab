"""Cases of a masked design. test_adaptive.py writes their design directory and inputs."""

import tempfile
import unittest
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pynq
from numpy.testing import assert_allclose, assert_array_equal
from simulated_slm import DARK, LEVELS, SLM_HZ, WHITE, SimulatedSlm

from fewpix import Calibration, Capture, Clip, FewpixError, Slm
from fewpix.board import (
    AdaptiveFrontEnd,
    Decoder,
    FrontEnd,
    Interrupted,
    Levels,
    LightError,
    MismatchError,
    StallError,
    TriggerError,
)
from fewpix.board.design import Weights

board = pynq.Device.active_device
# The CPU's scan of SCENE: its options, and in EXPECTED its requests and its image.
RATIO, ROUND_COUNT = 0.05, 3
EXPECTED = dict(np.load("cases/scan.npz"))
SCENE = EXPECTED["scene"]


class MaskedCase(unittest.TestCase):
    def setUp(self):
        warnings.filterwarnings("error", message=".*saturated")
        self.decoder, self.slm = Decoder(".", timeout=60), SimulatedSlm(SCENE)
        self.coefficients = self.decoder.weights.sensing.forward(SCENE)
        self.addCleanup(board.memory.raise_faults)
        self.addCleanup(lambda: self.assertEqual(board.memory.blocks, {}))
        self.addCleanup(self.decoder.close)

    def start_scan(self, *calibration, **options):
        """Return a front end with `options`, and the scan that EXPECTED describes."""
        front_end = self.slm.connect_front_end(self.decoder, *calibration, **options)
        return front_end, front_end.start_scan(RATIO, rounds=ROUND_COUNT)

    def run_round(self, front_end, scan):
        scan.submit_measurements(front_end.measure_request(scan.request_indices()))

    def check_remaining_rounds(self, scan, measure_request):
        """Complete `scan`, and compare its requests and its image with the CPU's."""
        for index in range(scan.round_count, ROUND_COUNT):
            assert_array_equal(indices := scan.request_indices(), EXPECTED[f"indices{index}"])
            scan.submit_measurements(measure_request(indices))
        self.assertIsNone(scan.request_indices())
        assert_array_equal(scan.get_image(), EXPECTED["image"])


class Decoding(MaskedCase):
    def test_captures_equal_fixed(self):
        for name in ("noisy", "dim", "chroma"):
            with self.subTest(name):
                image = self.decoder.reconstruct(f"cases/{name}.npz")
                assert_array_equal(image, np.load(f"cases/{name}.npy"))

    def test_whole_image_hadamard_matches_fixed(self):
        first, _, second = self.decoder.stream(f"cases/{x}.npz" for x in ("whole", "dim", "whole"))
        assert_array_equal(first, second)
        # The host's float32 transforms may round differently on the board's processor.
        self.assertLess(np.abs(first - np.load("cases/whole.npy").astype(int)).mean(), 0.5)
        with self.assertRaisesRegex(FewpixError, "only Hadamard"):
            self.decoder.reconstruct("cases/haar.npz")

    def test_clip_equals_fixed(self):
        images = list(self.decoder.stream(Clip.load("cases/clip.npz")))
        assert_array_equal(images, np.load("cases/clip.npy"))

    def test_temporal_clip_matches_cpu(self):
        images = list(self.decoder.stream(Clip.load("cases/temporal.npz")))
        # The temporal filter is floating-point.
        assert_allclose(np.array(images, float), np.load("cases/temporal.npy"), atol=1)

    def test_load_replaces_decoder_and_policy(self):
        self.decoder.load("retrained")
        scan = self.decoder.start_scan(SCENE.shape, RATIO, rounds=ROUND_COUNT)
        scan.run(lambda indices: self.coefficients[tuple(indices.T)])
        assert_array_equal(scan.get_image(), np.load("cases/retrained.npy"))

    def test_fixed_pattern_model_is_refused(self):
        with self.assertRaisesRegex(MismatchError, "only adaptive models"):
            self.decoder.load("cases/fixed-weights.npz")
        with self.assertRaisesRegex(MismatchError, "no mask"):
            self.decoder.reconstruct("cases/fixed-capture.npz")

    def test_transfer_limit_counts_packed_channels(self):
        packet_bytes = 2 * 513 * self.coefficients[..., 0].size
        with patch.object(self.decoder.transport.dma, "max_transfer_bytes", packet_bytes):
            self.decoder.check_frame_size(SCENE.shape)
        with patch.object(self.decoder.transport.dma, "max_transfer_bytes", packet_bytes - 1):
            self.assertRaisesRegex(
                MismatchError, "too large", self.decoder.reconstruct, self.coefficients
            )

    def test_invalid_scan_is_refused_at_start(self):
        width = self.decoder.design.max_width + 1
        self.assertRaisesRegex(MismatchError, "--max-width", self.decoder.start_scan, (16, width))
        self.decoder.load(replace(Weights.load("weights/retrained.npz"), policy=None))
        self.assertRaisesRegex(MismatchError, "no sampling", self.decoder.start_scan, (16, 16))


class ClosedLoop(MaskedCase):
    def test_each_trigger_mode_equals_cpu(self):
        modes = ("lead", False), ("confirm", True), ("follow", False), ("follow", True)
        for trigger, marker in modes:
            with self.subTest(trigger=trigger, marker=marker):
                front_end, scan = self.start_scan(trigger=trigger, marker=marker)
                self.check_remaining_rounds(scan, front_end.measure_request)

    def test_video_scan_equals_its_clip(self):
        front_end = self.slm.connect_front_end(self.decoder)
        scan, captures, images = front_end.start_video_scan(RATIO, rounds=2), [], []
        for shift in range(2):
            self.slm.scene = np.roll(SCENE, shift, 1)
            captures.append(scan.run(front_end.measure_request))
            images.append(scan.get_image())
            scan.start_next_frame()
        assert_array_equal(list(self.decoder.stream(Clip(captures, temporal=True))), images)
        self.assertTrue((self.decoder.reconstruct(captures[1]) != images[1]).any())

    def test_long_request_is_loaded_in_parts(self):
        front_end, scan = self.start_scan(max_frames=15)
        self.check_remaining_rounds(scan, front_end.measure_request)
        self.assertEqual(max(self.slm.frame_counts), 14)

    def test_multiplexed_request_is_demultiplexed(self):
        front_end, _ = self.start_scan(multiplex=2)
        indices = EXPECTED["indices1"]
        # Two tiles stay within the ADC's range only without their DC.
        values = front_end.measure_request(indices := indices[indices[:, 2] > 0])
        assert_allclose(values, self.coefficients[tuple(indices.T)], atol=1e-5)
        self.assertRaisesRegex(FewpixError, "AdaptiveFrontEnd", front_end.start_scan, multiplex=4)

    def test_lamp_and_differential_amplifier(self):
        def subtract_pairs(codes):
            differences = np.repeat(codes[1::2] - codes[::2], 2)
            return np.stack([2000 + differences / 2, np.full(len(codes), 1500)], 1).round()

        self.slm.transform_codes = subtract_pairs
        front_end, _ = self.start_scan(subtracted=True, zero=2000, lamp=3000)
        values = front_end.measure_request(indices := EXPECTED["indices1"])
        assert_allclose(values, self.coefficients[tuple(indices.T)], atol=1.01 / WHITE / 16)

    def test_calibration_is_applied_once(self):
        # Powers of two, so that the correction is exact.
        gain, flat = np.full(256, 0.5), np.full(self.coefficients.shape[:2], 4)
        identity, levels = self.decoder.weights.sensing.identity, replace(LEVELS, white=2 * WHITE)
        calibration = Calibration(identity, SCENE.shape, gain, 0 * gain, flat, levels=levels)
        front_end, scan = self.start_scan(calibration)
        self.check_remaining_rounds(scan, front_end.measure_request)
        assert_array_equal(self.decoder.reconstruct(scan.get_capture()), EXPECTED["image"])

    def test_frames_have_slm_geometry_and_table(self):
        def load_frames(frames, frame_count):
            loaded.extend(frames)
            board.front_end.start_slm(np.full(frame_count, DARK))

        loaded, slm = [], Slm((70, 100), 2, (1, 3), np.arange(256) // 2 + 5)
        options = {"slm": slm, "slm_hz": SLM_HZ, "timeout": 60}
        front_end = AdaptiveFrontEnd(self.decoder, SCENE.shape, load_frames, LEVELS, **options)
        front_end.measure_request(np.array([[1, 0, 0]]))
        expected = np.full((2, 70, 100), 5)
        expected[1, 33:65, 3:35] = 132
        assert_array_equal(loaded, expected)

    def test_uniform_patterns_are_decoded(self):
        front_end = FrontEnd(self.decoder, "cases/uniform", LEVELS, slm_hz=SLM_HZ, timeout=60)
        light = np.load("cases/uniform-light.npy")
        shots = list(front_end.stream(2, lambda: board.front_end.start_slm(light)))
        assert_array_equal([shot.image for shot in shots], np.load("cases/uniform.npy"))


class Faults(MaskedCase):
    def test_saturated_pairs_are_omitted(self):
        self.slm.transform_codes = lambda codes: codes + 4095 * (np.arange(len(codes)) == 3)
        front_end, scan = self.start_scan(max_frames=12)
        indices = scan.request_indices()
        with self.assertWarnsRegex(UserWarning, "saturated, the first at index 3"):
            self.run_round(front_end, scan)
        is_measured = scan.get_capture().mask[tuple(indices.T)]
        assert_array_equal(np.flatnonzero(~is_measured), np.arange(1, len(indices), 6))

    def test_invalid_light_submits_nothing(self):
        for white, levels, message in ((200, LEVELS, "saturated"), (WHITE, Levels(1), "far out")):
            self.slm.white = white
            front_end, scan = self.start_scan(levels)
            self.assertRaisesRegex(LightError, message, self.run_round, front_end, scan)
            self.assertEqual(scan.spent_count, 0)

    def test_faults_lose_no_completed_round(self):
        front_end, scan = self.start_scan(trigger="confirm")
        self.run_round(front_end, scan)
        with patch.object(self.slm, "fault_step", 5):
            self.assertRaisesRegex(TriggerError, "exposure 5", scan.run, front_end.measure_request)
        with patch.object(board.front_end, "read", wraps=self.interrupt_once()):
            self.assertRaises(Interrupted, scan.run, front_end.measure_request)
        self.run_round(front_end, scan)
        with patch.object(self.decoder.transport.dma, "wait_for_transfer", side_effect=StallError):
            self.assertRaises(StallError, scan.run, front_end.measure_request)
        self.assertEqual(scan.round_count, 2)
        self.check_remaining_rounds(scan, front_end.measure_request)

    def test_timeout_loses_no_completed_round(self):
        front_end, scan = self.start_scan()
        self.run_round(front_end, scan)
        options = {"trigger": "follow", "start": lambda: None, "slm_hz": SLM_HZ, "timeout": 0.01}
        stalled = AdaptiveFrontEnd(
            self.decoder, SCENE.shape, self.slm.load_frames, LEVELS, **options
        )
        with patch.object(board.raw_dma, "min_idle_cycles", 0):
            self.assertRaisesRegex(StallError, "triggers", scan.run, stalled.measure_request)
        self.check_remaining_rounds(scan, front_end.measure_request)

    def test_saved_scan_resumes(self):
        front_end, scan = self.start_scan()
        self.run_round(front_end, scan)
        with tempfile.TemporaryDirectory() as directory:
            scan.get_capture().save(path := Path(directory, "scan.npz"))
            resumed = front_end.start_scan(RATIO, path, rounds=ROUND_COUNT)
            brighter, _ = self.start_scan(Levels(2 * WHITE))
            self.assertRaisesRegex(FewpixError, "detector levels", brighter.start_scan, RATIO, path)
        resumed.run(front_end.measure_request)
        assert_array_equal(resumed.get_image(), EXPECTED["image"])

    def test_invalid_arguments_are_refused(self):
        arguments = self.decoder, SCENE.shape, lambda frames, _: next(frames), LEVELS
        for options, message in (
            ({"trigger": "follow"}, "needs `start=`"),
            ({"max_frames": 1}, "max_frames"),
            ({"slm": Slm((8, 8))}, "does not fit"),
            ({"samples": 4096}, "lower `settle`"),
        ):
            with self.subTest(message), self.assertRaisesRegex(FewpixError, message):
                AdaptiveFrontEnd(*arguments, slm_hz=SLM_HZ, **options)
        front_end = AdaptiveFrontEnd(*arguments, slm_hz=SLM_HZ)
        self.assertRaisesRegex(FewpixError, "monochrome", front_end.start_scan, colour=True)
        other = Capture.load("cases/noisy.npz")
        self.assertRaisesRegex(FewpixError, "not 32x48", front_end.start_scan, resume=other)
        self.assertRaisesRegex(FewpixError, "1 of 2 frames", front_end.measure_request, [[0, 0, 0]])

    def interrupt_once(self):
        """Return a register read that raises KeyboardInterrupt once the SLM has been triggered."""
        read, errors = board.front_end.read, [KeyboardInterrupt]

        def read_or_interrupt(address):
            if errors and board.front_end.frame_index >= 0:
                raise errors.pop()
            return read(address)

        return read_or_interrupt
