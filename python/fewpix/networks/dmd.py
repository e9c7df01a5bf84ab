"""The `dmd` family: non-overlapping binary kernels of +1 and -1, with the `fast` decoder.

Gradient descent through a sign function flips micromirrors at random, which lost over 2 dB in an
experiment. The kernels are therefore optimised first, by an exact greedy search over sign flips,
and only the decoder is trained afterwards.
"""

import numpy as np
import torch
from scipy.fft import dctn
from scipy.linalg import hadamard

from fewpix.core.errors import FewpixError
from fewpix.networks.closed_form import compute_synthesis_kernels
from fewpix.networks.encoder import FixedEncoder, LappedEncoder
from fewpix.networks.fast import build_decoder
from fewpix.networks.unrolled import UnrolledDecoder
from fewpix.sensing.operator import SensingOperator, Tiling

STRIDE = 16
# A reflected border would sum the overlapping parts of a partial tile's kernels into grey levels.
TILING = Tiling(STRIDE, border="borrow")
# The search assumes this standard deviation of measurement noise, and a scene with this period.
NOISE, PERIOD = 5 / 255, 4 * STRIDE
# The number of patches that estimate the power spectrum, and of passes over the kernels.
SCENE_COUNT, SWEEP_COUNT = 1024, 8


def build_hadamard_kernels(kernel_count: int) -> np.ndarray:
    """Return the Walsh-Hadamard patterns of lowest sequency at unit norm, (M, 16, 16)."""
    walsh = hadamard(STRIDE)
    walsh = walsh[np.argsort(np.count_nonzero(np.diff(walsh), 1))]
    pairs = sorted(np.ndindex(STRIDE, STRIDE), key=lambda pair: (sum(pair), max(pair), pair))
    rows, columns = np.array(pairs[:kernel_count]).T
    return np.asarray(walsh[rows, :, None] * walsh[columns, None, :] / STRIDE)


def optimise_binary_kernels(kernel_count: int, scenes: np.ndarray) -> SensingOperator:
    """Flip signs of the Hadamard patterns while that lowers the linear MMSE for `scenes`.

    Signs flip in symmetric sets of four, so each kernel stays even or odd along each axis and the
    decoder's mirrored border is exact. `scenes` is (count, side, side), with a side that is a
    multiple of 32.
    """
    kernels, power = build_hadamard_kernels(kernel_count), _estimate_power_spectrum(scenes)
    spectra = _compute_spectra(kernels)
    for _ in range(SWEEP_COUNT):
        for index, kernel in enumerate(kernels):
            orbits = _split_into_orbits(kernel)
            parts, others = _compute_spectra(orbits), np.delete(spectra, index, 1)
            gram = others * power @ others.conj().mT + NOISE**2 * np.eye(kernel_count - 1)
            predicted = parts * power @ others.conj().mT @ np.linalg.solve(gram, others * power)
            # The covariance of each orbit's measurement with the scene, given the other kernels.
            innovation = parts * power - predicted
            explained = (innovation @ innovation.conj().mT).real
            signs = _maximise_over_signs(explained, (innovation @ parts.conj().mT).real)
            kernels[index], spectra[:, index] = np.tensordot(signs, orbits, 1), signs @ parts
    return SensingOperator(kernels, TILING)


def build_network(
    kernel_count: int, initial: SensingOperator | None, **settings: int
) -> tuple[FixedEncoder, UnrolledDecoder]:
    """Return an encoder fixed to `initial`, and a `fast` decoder that starts as its MMSE one."""
    if initial is None or initial.tiling != TILING:
        raise FewpixError("the dmd network starts from Hadamard kernels or from a dmd parent")
    decoder = build_decoder(LappedEncoder(kernel_count).requires_grad_(False), **settings)
    kernels = torch.tensor(initial.kernels)
    padded = torch.nn.functional.pad(kernels, [STRIDE // 2] * 4)
    synthesis = compute_synthesis_kernels(padded)
    for layer in decoder.expand, decoder.sense, decoder.back:
        layer.load_kernels(synthesis if layer.transposed else padded)
    decoder.signs.copy_(torch.stack([kernels[:, -1, 0], kernels[:, 0, -1]]) / kernels[:, 0, 0])
    return FixedEncoder(initial), decoder


def _maximise_over_signs(explained: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return signs `s` at a local maximum of `sum(s explained s / (s variance s + NOISE**2))`.

    The search starts from all ones, and applies the best single flip until none improves the sum.
    """
    signs = np.ones(explained.shape[1])
    while True:
        trials = np.vstack([signs, signs * (1 - 2 * np.eye(len(signs)))])
        signal, total = (((trials @ form) * trials).sum(2) for form in (explained, variance))
        scores = (signal / (total + NOISE**2)).sum(0)
        if scores.max() <= scores[0] * (1 + 1e-9):
            return signs
        signs = trials[scores.argmax()]


def _split_into_orbits(kernel: np.ndarray) -> np.ndarray:
    """Return (64, 16, 16) terms that sum to `kernel`: each pixel with its three reflections."""
    pairs = np.hstack([np.eye(STRIDE // 2), np.eye(STRIDE // 2)[::-1]])
    return np.asarray(np.einsum("ia,jb,ab->ijab", pairs, pairs, kernel).reshape(-1, STRIDE, STRIDE))


def _estimate_power_spectrum(scenes: np.ndarray) -> np.ndarray:
    """Return the mean power spectrum by alias group. Scenes with more detail have less weight."""
    power = np.square(dctn(scenes.astype(np.float64), axes=(1, 2), norm="ortho"))
    cutoff = 3 * scenes.shape[1] // 8
    detail = (power.sum((1, 2)) - power[:, :cutoff, :cutoff].sum((1, 2))) / scenes[0].size
    power = np.average(power, 0, 1 / (detail + 1e-4))
    bands = (power + power.T).reshape(PERIOD // 2, -1, PERIOD // 2, len(power) * 2 // PERIOD) / 2
    return _group_aliases(np.pad(bands.mean((1, 3)), (0, PERIOD // 2), "symmetric")[None])


def _compute_spectra(kernels: np.ndarray) -> np.ndarray:
    """Return the Fourier transforms of `kernels` by alias group."""
    frequencies = (np.arange(PERIOD) + 0.5) / PERIOD
    basis = np.exp(-2j * np.pi * np.outer(frequencies, np.arange(STRIDE)))
    return _group_aliases(basis @ kernels @ basis.T / STRIDE)


def _group_aliases(spectra: np.ndarray) -> np.ndarray:
    """Rearrange `spectra` as (groups, count, frequencies that alias on the tile grid).

    The groups are statistically independent, and by symmetry a quarter of them is sufficient.
    """
    tiles = PERIOD // STRIDE
    split = spectra.reshape(-1, STRIDE, tiles, STRIDE, tiles)[:, :, : tiles // 2, :, : tiles // 2]
    return split.transpose(2, 4, 0, 1, 3).reshape(-1, len(spectra), STRIDE**2)
