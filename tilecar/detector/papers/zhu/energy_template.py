"""A departure from the paper: a graded template of odd-Gabor energy, which spares most windows their moments.

The area templates count edges whatever their direction, and from above a hedge or a roof has as many as a car.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilecar.detector.papers.windows import origins, weighted_sums
from tilecar.detector.papers.zhu.gabor import odd_responses
from tilecar.detector.stage import Candidates, Stage, View, require
from tilecar.detector.svm import LinearSvm

_FAINT = 1.0
"""Added to a window's mean level, so that flat windows stay flat."""


def _levels(view: View, sigma: float) -> np.ndarray:
    """Return (rows, 2 × cols): the roots of both responses' magnitudes, side by side for each pixel."""
    levels = cv2.merge(view.once(odd_responses, sigma))
    return np.sqrt(np.abs(levels, out=levels), out=levels).reshape(len(levels), -1)


@dataclass(frozen=True, eq=False)
class EnergyLevels(Stage):
    """Describes a window by each of its levels over their mean. An `EnergyTemplate` is fitted to these."""

    shape: tuple[int, int]
    sigma: float

    def run(self, view: View, found: Candidates) -> Candidates:
        windows = sliding_window_view(view.once(_levels, self.sigma), (self.shape[0], 2 * self.shape[1]))
        levels = windows[:, ::2][tuple(origins(view, found, self.shape).T)].reshape(len(found), -1)
        return found.described(levels / (levels.mean(1, keepdims=True) + _FAINT))


@dataclass(frozen=True, eq=False)
class EnergyTemplate(Stage):
    """Keeps the windows that a linear SVM would keep from their `EnergyLevels`, without writing those out."""

    shape: tuple[int, int]
    sigma: float
    svm: LinearSvm

    def __post_init__(self) -> None:
        rows, cols = self.shape
        require(
            min(rows, cols) > 0 and len(self.svm.weights) == 2 * rows * cols and 0 < self.sigma < 10,
            "the energy template does not fit",
        )

    @cached_property
    def _filters(self) -> np.ndarray:
        weights = self.svm.weights.reshape(self.shape[0], -1)
        return np.array([weights, np.full(weights.shape, 1 / weights.size)], np.float32)

    def run(self, view: View, found: Candidates) -> Candidates:
        windows = origins(view, found, self.shape) * (1, 2)
        weighted, mean = weighted_sums(view.once(_levels, self.sigma), windows, self._filters).T
        return found[weighted / (mean + _FAINT) + self.svm.bias >= self.svm.floor]
