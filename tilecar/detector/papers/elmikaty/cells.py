"""What each cell of a window holds: gradients, Gabor responses and grey levels."""

from typing import NamedTuple

import numpy as np

from tilecar.core import boxes
from tilecar.detector.papers.elmikaty.gradients import BINS
from tilecar.detector.papers.elmikaty.lanes import LANES, add_difference, dot, scale
from tilecar.detector.papers.elmikaty.layouts import Layout
from tilecar.detector.papers.elmikaty.pixel_sums import (
    CHANNELS,
    GABOR_UNIT,
    GRADIENT_UNIT,
    SLOTS,
    PixelSums,
    hold_rows,
)
from tilecar.detector.papers.elmikaty.window_tests import WINDOW_PX
from tilecar.detector.papers.kernel import inlined
from tilecar.detector.papers.windows import origins
from tilecar.detector.stage import Candidates, View

REACH_PX = WINDOW_PX // 2 + 12
_BAND_PX = 32
_EPSILON = np.float32(0.01 * 255)


def turns(found: Candidates) -> np.ndarray:
    """Return the number of the layout nearest each window's orientation."""
    return np.round(boxes.angles(found.boxes) * BINS / np.pi).astype(np.intp) % BINS


def placements(view: View, found: Candidates) -> np.ndarray:
    """Return (n, 4): each window's top row, its left column, its layout, and its index.

    They come in bands, each from left to right, so that windows above one another share what is in the cache.
    """
    top, left = origins(view, found, (WINDOW_PX, WINDOW_PX)).T
    return np.column_stack([top, left, turns(found), np.arange(len(found))])[np.lexsort((left, top // _BAND_PX))]


class Responses(NamedTuple):
    """Room for one window's coarse cells. But for `totals`, each is (cell, `LANES`) with nine values and zeros."""

    totals: np.ndarray
    gradient: np.ndarray
    """L2-normalised."""
    mean: np.ndarray
    energy: np.ndarray
    """The root of the mean square."""

    @classmethod
    def for_layout(cls, cells: Layout) -> "Responses":
        """Make the room."""
        count = cells.areas.shape[1]
        return cls(np.zeros((count, CHANNELS), np.int32), *np.zeros((3, count, LANES), np.float32))


@inlined
def _sum(sums: np.ndarray, cells: Layout, turn: int, top: int, left: int, totals: np.ndarray) -> None:
    """Fill `totals` (cell, channel) from running `sums` (slot, col, channel)."""
    totals.reshape(-1)[:] = 0
    runs, (_, stride, channels) = cells.runs, sums.shape
    for run in range(np.uint64(cells.run_ends[turn]), np.uint64(cells.run_ends[turn + 1])):
        start = ((top + runs[run, 1]) & (SLOTS - 1)) * stride + left
        at, first, end = (
            runs[run, 0] * channels,
            (start + runs[run, 2]) * channels,
            (start + runs[run, 3]) * channels,
        )
        add_difference(totals, at, sums, end, first)
        if channels > LANES:
            add_difference(totals, at + LANES, sums, end + LANES, first + LANES)


@inlined
def grey_histograms(
    work: PixelSums, cells: Layout, turn: int, top: int, left: int, counts: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with each cell's histogram, which sums to 1."""
    _sum(work.counts, cells, turn, top, left, counts)
    areas = cells.areas[turn]
    for cell in range(len(out)):
        scale(out, cell * LANES, counts, cell * LANES, np.float32(1) / areas[cell])


@inlined
def measure_cells(work: PixelSums, cells: Layout, turn: int, top: int, left: int, out: Responses) -> None:
    """Fill `out` with the gradients and Gabor responses of a window's cells."""
    totals, gradient, mean, energy = out
    hold_rows(work, top)
    _sum(work.sums, cells, turn, top, left, totals)
    areas = cells.areas[turn]
    for cell in range(len(totals)):
        share = np.float32(GABOR_UNIT) / areas[cell]
        for k in range(BINS):
            gradient[cell, k] = np.float32(totals[cell, k]) * np.float32(GRADIENT_UNIT)
            mean[cell, k] = np.float32(totals[cell, BINS + k]) * share
            energy[cell, k] = np.float32(totals[cell, 2 * BINS + k]) * share * np.float32(GABOR_UNIT)
    for cell in range(len(totals)):
        at = cell * LANES
        scale(gradient, at, gradient, at, np.float32(1) / np.sqrt(dot(gradient, at, at) + _EPSILON * _EPSILON))
    squares = energy.reshape(-1)
    for i in range(len(squares)):
        squares[i] = np.sqrt(squares[i])
