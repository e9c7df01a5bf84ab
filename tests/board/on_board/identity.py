"""Compatibility checks of designs, weights, captures and clocks, and the loading of weights."""

import itertools
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pynq
from case import MIXED_VECTORS, SIZE, VECTORS, DecoderCase, board
from numpy.testing import assert_array_equal

from fewpix import FewpixError
from fewpix.board import BoardError, Decoder, MismatchError, NoBoardError
from fewpix.board.design import Weights, get_weights_path
from fewpix.board.registers import Register
from fewpix.board.self_test import read_vectors, run_self_test


class Identity(DecoderCase):
    def test_models_load_without_download(self):
        download_count, initial_model = board.download_count, self.decoder.weights.model
        for model, vectors_name in (
            ("retrained", "retrained"),
            (get_weights_path(".", "sparse"), "sparse"),
            (initial_model, "built"),
        ):
            self.decoder.load(model)
            self.check_vectors(read_vectors(f"cases/{vectors_name}.npz"))
        self.assertEqual(board.download_count, download_count)

    def test_interrupted_load_keeps_previous_model(self):
        write = board.harness.write
        write_count = len(Weights.load(get_weights_path(".", "sparse")).writes)

        def write_or_interrupt(register, value):
            if next(calls) == 0:
                raise KeyboardInterrupt
            write(register, value)

        for write_index in (1, 2, 3, 4, write_count // 2, write_count - 1, write_count):
            calls = itertools.count(-write_index)
            with patch.object(board.harness, "write", write_or_interrupt):
                self.assertRaises(KeyboardInterrupt, self.decoder.load, "sparse")
            self.check_vectors(VECTORS[:1])

    def test_incompatible_inputs_are_refused(self):
        decoder, weights = self.decoder, self.decoder.weights
        stride, excess_width = weights.sensing.tiling.stride, decoder.design.max_width + 1

        def build_zero_frame(size):
            tile_grid = weights.sensing.tiling.count_tiles(size)
            return np.zeros((*tile_grid, weights.sensing.kernel_count)), size

        for message, function, *arguments in (
            ("kernels of sparse", decoder.reconstruct, "cases/foreign.npz"),
            (
                f"--max-width {excess_width}",
                decoder.reconstruct,
                *build_zero_frame((stride, excess_width)),
            ),
            ("too large", decoder.reconstruct, *build_zero_frame((65536, 1))),
            ("retrained, ", decoder.load, "fast-99"),
            ("packed for design", decoder.load, replace(weights, design=weights.design ^ 1)),
            ("holds weights", decoder.load, replace(weights, identity=weights.identity ^ 1)),
            ("registers", decoder.load, replace(weights, writes=weights.writes + 1000)),
        ):
            self.assertRaisesRegex(MismatchError, message, function, *arguments)
            self.check_vectors(VECTORS[:1])
        self.assertRaisesRegex(FewpixError, "not a weights", decoder.load, "cases/colour.npz")

    def test_wrong_or_missing_bitstream_is_refused(self):
        other_identity = self.decoder.design.identity ^ 1
        weights = replace(self.decoder.weights, design=other_identity)
        directory = self.copy_design(identity=other_identity)
        self.assertRaisesRegex(MismatchError, "whole directory", Decoder, directory, weights)
        self.assertRaisesRegex(NoBoardError, "Vivado", Decoder, self.copy_design(["fewpix.bit"]))

    def test_clock_is_set_and_verified(self):
        self.assertAlmostEqual(pynq.Clocks.fclk0_mhz, self.decoder.design.clock_mhz, delta=0.01)
        with self.assertWarns(UserWarning):
            self.assertRaisesRegex(
                MismatchError, "125 MHz", Decoder, self.copy_design(clock_mhz=120)
            )

    def test_narrow_length_register_limits_frame_size(self):
        self.decoder = Decoder(self.edit_handoff('width" VALUE="26"', 'width" VALUE="14"'))
        self.assertRaisesRegex(MismatchError, "16383", self.decoder.reconstruct, "samples/00.npz")

    def test_self_test_detects_bit_flip(self):
        receive = board.harness.receive

        def receive_with_bit_flip(max_bytes, max_cycles):
            pixels, tlast = receive(max_bytes, max_cycles)
            pixels[-1:] ^= tlast
            return pixels, tlast

        with patch.object(board.harness, "receive", receive_with_bit_flip):
            self.assertRaisesRegex(
                BoardError, "1 pixels .* wrong", list, run_self_test(self.decoder)
            )

    def test_vitis_build_has_fixed_size_and_weights(self):
        # Emulate a Vitis IP, which has one size, ignores writes, and is reset with the DMA.
        self.decoder = Decoder(self.copy_design(backend="vitis", fixed_size=SIZE))
        harness = board.harness
        write, clear_queue = harness.write, harness.clear_queue
        write(Register.HEIGHT, SIZE[0])
        write(Register.WIDTH, SIZE[1])
        harness.write = lambda register, value: None
        harness.clear_queue = lambda: (clear_queue(), write(Register.RESET, 1))
        next(self.decoder.stream(self.build_captures()))
        assert_array_equal(self.decoder.reconstruct(VECTORS[1].y), VECTORS[1].pixels)
        self.assertRaisesRegex(MismatchError, "only 21x38", self.check_vectors, MIXED_VECTORS)
        self.assertRaisesRegex(MismatchError, "loads no others", self.decoder.load, "retrained")
        self.check_vectors()
