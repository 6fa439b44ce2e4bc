"""A departure from the paper: a template of the small cells' gradients, which spares most windows any descriptor.

The covariance test has worked those cells out already. One template serves for all nine orientations, since turning
a window is linear, and so can be done to the template instead.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilecar.detector.papers.elmikaty.cells import turns
from tilecar.detector.papers.elmikaty.gradients import BINS
from tilecar.detector.papers.elmikaty.window_tests import CELL_PX, WINDOW_PX, cell_moments, first_cells
from tilecar.detector.papers.windows import weighted_sums
from tilecar.detector.stage import Candidates, Stage, View, require
from tilecar.detector.svm import LinearSvm

_SIDE, _ALONG, _ACROSS = WINDOW_PX // CELL_PX, 14, 8
"""In cells: the window, and the upright part of it that the template covers."""


def _levels(view: View, epsilon: float) -> np.ndarray:
    """Return (rows, cols × `BINS`): the root of each cell's normalised histogram."""
    levels = np.sqrt(np.maximum(view.once(cell_moments, epsilon)[..., :BINS], 0))
    return levels.reshape(len(levels), -1)


@cache
def _turning(turn: int) -> np.ndarray:
    """Return (upright cell, window's cell): the weights of bilinear interpolation."""
    across, along = (np.indices((_ACROSS, _ALONG)).T - (np.array([_ACROSS, _ALONG]) - 1) / 2).T
    places = (along + 1j * across).reshape(-1, 1) * np.exp(1j * turn * np.pi / BINS)
    rows, cols = (
        np.maximum(1 - np.abs(each + (_SIDE - 1) / 2 - np.arange(_SIDE)), 0) for each in (places.imag, places.real)
    )
    return (rows[:, :, None] * cols[:, None]).reshape(len(places), -1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class UprightGradients(Stage):
    """Describes a window by its small cells, set upright. A `GradientTemplate` is fitted to these."""

    epsilon: float

    def run(self, view: View, found: Candidates) -> Candidates:
        windows = sliding_window_view(view.once(_levels, self.epsilon), (_SIDE, _SIDE * BINS))[:, ::BINS]
        cells, own = windows[first_cells(view, found)].reshape(len(found), _SIDE**2, BINS), turns(found)
        upright = np.empty((len(found), _ACROSS * _ALONG, BINS), np.float32)
        for turn in range(BINS):
            upright[own == turn] = np.roll(_turning(turn) @ cells[own == turn], -turn, 2)
        return found.described(upright.reshape(len(found), -1))


@dataclass(frozen=True, eq=False)
class GradientTemplate(Stage):
    """Keeps the windows that a linear SVM would keep from their `UprightGradients`, without writing those out."""

    epsilon: float
    svm: LinearSvm

    def __post_init__(self) -> None:
        require(
            self.epsilon > 0 and len(self.svm.weights) == _ACROSS * _ALONG * BINS, "the gradient template does not fit"
        )

    @cached_property
    def _filters(self) -> np.ndarray:
        weights = self.svm.weights.reshape(-1, BINS)
        turned = [_turning(turn).T @ np.roll(weights, turn, 1) for turn in range(BINS)]
        return np.array(turned, np.float32).reshape(BINS, 1, _SIDE, -1)

    def run(self, view: View, found: Candidates) -> Candidates:
        levels, windows = view.once(_levels, self.epsilon), np.column_stack(first_cells(view, found)) * (1, BINS)
        sums, own = np.empty(len(found)), turns(found)
        for turn in range(BINS):
            sums[own == turn] = weighted_sums(levels, windows[own == turn], self._filters[turn])[:, 0]
        return found[sums + self.svm.bias >= self.svm.floor]
