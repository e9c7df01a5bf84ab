"""Rounding of filter weights to integers, with less output error than independent rounding."""

import numpy as np

# The ridge term on the second moments, as a fraction of their mean diagonal. It limits overfitting
# when there are few samples.
DAMPING = 0.01


def round_preserving_sums(exact: np.ndarray) -> np.ndarray:
    """Round (groups, weights) by the largest remainder method, preserving each row's sum."""
    integers = np.floor(exact)
    ranks = np.argsort(np.argsort(integers - exact, 1, kind="stable"), 1)
    return integers + (ranks < np.rint((exact - integers).sum(1, keepdims=True)))


def restore_sums(
    integers: np.ndarray, exact: np.ndarray, moments: np.ndarray, limit: int
) -> np.ndarray:
    """Adjust rounded filters until each has the rounded sum of `exact`.

    Each step changes the tap that adds the least squared error to the dot product.

    Args:
        integers: The rounded weights, (filters, taps).
        exact: The weights in quantisation steps, (filters, taps).
        moments: The second moments of the inputs, (taps, taps).
        limit: The maximum magnitude of an integer.
    """
    integers, max_sum = integers.copy(), limit * exact.shape[1]
    sums = np.rint(exact.sum(1, keepdims=True)).clip(-max_sum, max_sum)
    while (steps := np.sign(sums - integers.sum(1, keepdims=True))).any():
        costs = 2 * steps * ((integers - exact) @ moments) + moments.diagonal()
        taps = np.where(steps * integers < limit, costs, np.inf).argmin(1)
        integers[np.arange(len(integers)), taps] += steps[:, 0]
    return integers


def round_with_compensation(
    exact: np.ndarray, moments: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Round one tap at a time, and compensate each error in the taps that remain (GPTQ).

    Adjacent inputs are correlated, so the errors nearly cancel in the dot product (Frantar et al.,
    2022). Taps are rounded in decreasing order of input power.

    Args:
        exact: The weights in quantisation steps, (filters, taps).
        moments: The second moments of the inputs, (taps, taps).
        low: The minimum integer for each weight, (filters, taps).
        high: The maximum integer for each weight, (filters, taps).

    Returns:
        The integers as float64, (filters, taps).
    """
    order = np.argsort(-moments.diagonal(), kind="stable")
    moments = moments[np.ix_(order, order)].astype(np.float64)
    moments += (DAMPING * moments.diagonal().mean() or 1) * np.eye(len(order))
    cholesky = np.linalg.cholesky(np.linalg.inv(moments)).T
    integers, errors = np.empty(exact.shape), np.empty(exact.shape[::-1])
    for index, tap in enumerate(order):
        target = exact[:, tap] - cholesky[:index, index] @ errors[:index]
        integers[:, tap] = np.clip(np.rint(target), low[:, tap], high[:, tap])
        errors[index] = (target - integers[:, tap]) / cholesky[index, index]
    return integers
