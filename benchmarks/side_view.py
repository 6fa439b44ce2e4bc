"""What `zhu` needs for side views, which only the UIUC benchmark has.

That includes a departure from the paper: an edge template for each of four directions, with graded weights.

One area for all edges cannot tell a car from a hedge, which has as many in the same places.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilecar.core.image import Image
from tilecar.detector.papers.windows import SlidingWindows, origins
from tilecar.detector.papers.zhu.cues import edges, gradient
from tilecar.detector.stage import Candidates, Stage, View
from tilecar.detector.svm import Classifier
from tilecar.learning.classifiers import fit_linear_svm
from tilecar.learning.mining import Round, Thinning
from tilecar.learning.recipes.zhu import Setup
from tilecar.learning.samples import Samples, gather
from tilecar.learning.scenes import Scene
from tilecar.learning.sheets import Cutouts

_CELL_PX = 4


def _cell_counts(view: View) -> np.ndarray:
    """Return uint8 (row, col, 4): the edge pixels of each direction in the cell that starts at every pixel."""
    at = np.flatnonzero(view.once(edges).view(bool))
    dx, dy = (each.ravel()[at] for each in view.once(gradient))
    marks = np.zeros((*view.image.pixels.shape[:2], 4), np.uint8)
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


SIDE_VIEW = Setup(
    SlidingWindows((30, 90), (2, 4), (90, 30), mirrored=True),
    (Round(99, 0.2, 1000), Round(99, 1, 800), Round(99, 1, 500)),
    20,
)
_DIRECTED_C = 3e-4
_REJECTED = 0.97
"""The share of background windows that the directed templates are to reject."""


def face_one_way(cars: Cutouts) -> Cutouts:
    """Flip each car, or not, to fit the running mean of the edges of those before it."""
    shapes = np.array(
        [cv2.GaussianBlur(edges(View(Image.whole(patch))) * np.float32(1), (0, 0), 1.5) for patch in cars.patches]
    )
    lopsided = shapes - shapes[..., ::-1]  # all that tells a car from its mirror image
    signs, total = np.zeros(len(shapes)), lopsided[0].copy()
    for i in np.tile(np.arange(len(shapes)), 3):  # the early choices are made again against the full mean
        total -= signs[i] * lopsided[i]
        signs[i] = 1 if np.vdot(total, lopsided[i]) >= 0 else -1
        total += signs[i] * lopsided[i]
    return replace(cars, patches=np.where(signs[:, None, None] > 0, cars.patches, cars.patches[..., ::-1]))


def fit_directed(cars: Cutouts, scenes: Sequence[Scene], setup: Setup, rng: np.random.Generator) -> DirectedTemplates:
    counts = DirectedEdges(setup.windows.shape)
    background = gather([setup.windows, Thinning(0.03, rng), counts], scenes)
    background = background[~background.is_car]
    svm = fit_linear_svm(Samples.joined([cars.samples([counts]), background]), _DIRECTED_C)
    floor = float(np.quantile(svm.margin(background.features), _REJECTED))
    return DirectedTemplates(counts, replace(svm, floor=floor))
