"""Stretches of many lines, laid end to end on one axis so that all are handled at once."""

import numpy as np

_SLIVER_M = 1e-4


def divide(starts: np.ndarray, ends: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut sorted intervals that do not overlap. Return each piece's interval, start and end."""
    breaks = np.unique(np.concatenate([starts, ends, cuts]))
    low, high = breaks[:-1], breaks[1:]
    whole = np.searchsorted(starts, (low + high) / 2) - 1
    is_piece = (whole >= 0) & ((low + high) / 2 < ends[whole]) & (high - low > _SLIVER_M)
    return whole[is_piece], low[is_piece], high[is_piece]


def is_covered(at: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Tell which places lie in any of some intervals, which may overlap."""
    return np.searchsorted(np.sort(starts), at) > np.searchsorted(np.sort(ends), at)


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Share out each whole in its count of equal parts. Return each part's whole, and its middle from 0 to 1."""
    whole = np.repeat(np.arange(len(counts)), counts)
    return whole, (np.arange(len(whole)) - (np.cumsum(counts) - counts)[whole] + 0.5) / counts[whole]


def firsts(group: np.ndarray, *ranks: np.ndarray) -> np.ndarray:
    """Return the position of the lowest-ranked member of each group. A later rank settles ties in an earlier one."""
    order = np.lexsort((*ranks[::-1], group))
    return order[np.diff(group[order], prepend=-1) != 0]
