"""Sums over regions of a window, taken as differences of running sums along each row."""

import numpy as np

from tilecar.detector.papers.kernel import kernel


def runs_of(masks: np.ndarray) -> np.ndarray:
    """Return (n, 4): the mask, row, first column and end column of each run in bool `masks` (mask, row, col)."""
    edges = np.diff(masks.astype(np.int8), prepend=0, append=0)
    return np.column_stack([*np.nonzero(edges > 0), np.nonzero(edges < 0)[2]]).astype(np.uint32)


@kernel
def running_sums(image: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Fill `sums` (rows, cols + 1) with the sum of all that is left of each pixel, and return it."""
    for row in range(image.shape[0]):
        sums[row, 0] = 0
        total = sums[row, 0]
        for col in range(image.shape[1]):
            total += image[row, col]
            sums[row, col + 1] = total
    return sums


def row_sums(image: np.ndarray) -> np.ndarray:
    """Return an image's running sums: exact for uint8, and in double precision for float32."""
    rows, cols = image.shape
    return running_sums(image, np.empty((rows, cols + 1), np.int32 if image.dtype == np.uint8 else np.float64))


@kernel
def _sum_runs(sums: np.ndarray, firsts: np.ndarray, spans: np.ndarray, ends: np.ndarray) -> np.ndarray:
    totals = np.empty((len(firsts), len(ends) - 1), np.float32)
    for i in range(len(firsts)):
        window = sums[firsts[i] :]
        for mask in range(len(ends) - 1):
            total = sums[0] - sums[0]
            for run in range(ends[mask], ends[mask + 1]):
                total += window[spans[run, 1]] - window[spans[run, 0]]
            totals[i, mask] = total
    return totals


def masked_sums(sums: np.ndarray, origins: np.ndarray, runs: np.ndarray, masks: int) -> np.ndarray:
    """Return (windows, masks): the image's sum under each mask, with the mask's corner at each origin."""
    stride = sums.shape[1]
    ends = np.searchsorted(runs[:, 0], np.arange(masks + 1)).astype(np.uint32)
    return _sum_runs(sums.ravel(), origins[:, 0] * stride + origins[:, 1], runs[:, 1:2] * stride + runs[:, 2:], ends)
