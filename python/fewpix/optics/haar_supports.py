"""The square supports of Haar patterns, and the light that they pass.

Three detail patterns share each support, as does an approximation pattern at the coarsest level.
A support's label is the flat plane index of its diagonal detail.
"""

import numpy as np

from fewpix.whole_image.operator import BasisOperator


def label_supports(operator: BasisOperator) -> np.ndarray:
    """Return the label of each measurement's support, (M,)."""
    (height, width), sides = operator.size, operator.norms.astype(np.int64)
    rows, columns = np.divmod(operator.indices, width)
    row_counts, column_counts = height // sides, width // sides
    labels = (row_counts + rows % row_counts) * width + column_counts + columns % column_counts
    return np.asarray(labels)


def sum_supports(operator: BasisOperator, images: np.ndarray) -> np.ndarray:
    """Return the sums of `images`, (bands, H, W), over each measurement's support, (bands, M)."""
    planes, sums = np.zeros(images.shape), images
    for _ in range(operator.levels or 0):
        sums = sums[:, ::2] + sums[:, 1::2]
        sums = sums[..., ::2] + sums[..., 1::2]
        height, width = sums.shape[1:]
        planes[:, height : 2 * height, width : 2 * width] = sums
    return planes.reshape(len(images), -1)[:, label_supports(operator)]


def subtract_support_sums(operator: BasisOperator, positives: np.ndarray) -> np.ndarray:
    """Return the measurements, (M, bands), from the light through each pattern's positive part.

    A detail is twice that light less the sum over its support, which the coarser measurements
    determine. The result is NaN where one of those is absent or NaN.
    """
    planes = np.full((positives.shape[1], *operator.size), np.nan)
    planes.reshape(len(planes), -1)[:, operator.indices] = positives.T
    height, width = (length >> (operator.levels or 0) for length in operator.size)
    sums = planes[:, :height, :width]
    for _ in range(operator.levels or 0):
        top, bottom = np.split(planes[:, : 2 * height, : 2 * width], 2, 1)
        across, down, diagonal = top[..., width:], bottom[..., :width], bottom[..., width:]
        for detail in (across, down, diagonal):
            detail[:] = 2 * detail - sums
        height, width = 2 * height, 2 * width
        quarters = np.empty((len(planes), height, width))
        for row, column in np.ndindex(2, 2):
            left = sums + (-1) ** row * down
            quarters[:, row::2, column::2] = left + (-1) ** column * (
                across + (-1) ** row * diagonal
            )
        sums = quarters / 4
    return operator.gather_values(planes).T
