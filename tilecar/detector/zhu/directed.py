"""A departure from the paper: an edge template for each of four directions, with graded weights.

One area for all edges cannot tell a car from a hedge, which has as many in the same places.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilecar.detector.stage import Candidates, Stage, View
from tilecar.detector.svm import Classifier
from tilecar.detector.windows import origins
from tilecar.detector.zhu.cues import edges, gradient

_CELL_PX = 4


def _cell_counts(view: View) -> np.ndarray:
    """Return uint8 (row, col, 4): the edge pixels of each direction in the cell that starts at every pixel."""
    at = np.flatnonzero(view.once(edges).view(bool))
    dx, dy = (each.ravel()[at] for each in view.once(gradient))
    marks = np.zeros((*view.picture.pixels.shape[:2], 4), np.uint8)
    marks.reshape(-1, 4)[at, np.rint(np.arctan2(dy, dx) * (4 / np.pi)).astype(int) % 4] = 1
    return cv2.boxFilter(marks, -1, (_CELL_PX, _CELL_PX), anchor=(0, 0), normalize=False)


@dataclass(frozen=True, eq=False)
class DirectedEdges(Stage):
    """Counts a window's edge pixels by cell and direction, over the root of their total."""

    shape: tuple[int, int]

    def run(self, view: View, found: Candidates) -> Candidates:
        packed = view.once(_cell_counts).view(np.uint32)[..., 0]
        cells = sliding_window_view(packed, self.shape)[..., : -_CELL_PX + 1 : _CELL_PX, : -_CELL_PX + 1 : _CELL_PX]
        counts = np.ascontiguousarray(cells[tuple(origins(view, found, self.shape).T)])
        counts = counts.view(np.uint8).reshape(len(found), -1).astype(np.float32)
        return found.described(counts / np.sqrt(counts.sum(1, keepdims=True) + 40))


@dataclass(frozen=True, eq=False)
class DirectedTemplates(Stage):
    """Keeps the windows whose weighted counts reach the floor. The counts go no further down the cascade."""

    counts: DirectedEdges
    weights: Classifier

    def run(self, view: View, found: Candidates) -> Candidates:
        return found[self.weights.margin(self.counts.run(view, found).features) >= self.weights.floor]
