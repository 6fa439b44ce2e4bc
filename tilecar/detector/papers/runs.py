"""Sums over regions of a window, taken as differences of running sums along each row."""

import numpy as np

from tilecar.detector.papers.kernel import kernel


def runs_of(masks: np.ndarray) -> np.ndarray:
    """Return (n, 4): the mask, row, first column and end column of each run in bool `masks` (mask, row, col)."""
    edges = np.diff(masks.astype(np.int8), prepend=0, append=0)
    return np.column_stack([*np.nonzero(edges > 0), np.nonzero(edges < 0)[2]]).astype(np.uint32)


@kernel
def row_sums(image: np.ndarray) -> np.ndarray:
    """Return (rows, cols + 1): the sum of all that is left of each pixel of a uint8 image, which may wrap around."""
    sums = np.empty((image.shape[0], image.shape[1] + 1), np.uint16)
    for row in range(image.shape[0]):
        sums[row, 0] = total = 0
        for col in range(image.shape[1]):
            total += image[row, col]
            sums[row, col + 1] = total
    return sums


@kernel
def _sum_runs(sums: np.ndarray, firsts: np.ndarray, spans: np.ndarray) -> np.ndarray:
    totals = np.empty(len(firsts), np.float32)
    for i in range(len(firsts)):
        window, total = sums[firsts[i] :], 0
        for run in range(len(spans)):
            total += int(np.uint16(window[spans[run, 1]] - window[spans[run, 0]]))
        totals[i] = total
    return totals


def masked_sums(sums: np.ndarray, origins: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return an image's sum under the runs of one mask, with the mask's corner at each origin."""
    stride = sums.shape[1]
    return _sum_runs(sums.ravel(), origins[:, 0] * stride + origins[:, 1], runs[:, 1:2] * stride + runs[:, 2:])
