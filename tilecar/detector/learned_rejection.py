"""The default recipe's rejection: small learned filters, run densely at half the working resolution."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.detector.filters import Filters
from tilecar.detector.stage import Candidates, Stage, View, require

CELL_PX = 8
"""The spacing, in working pixels, of the cells that each say whether a car's centre is near."""
FIRST_CELL_PX = -3.0
"""The centre of the first cell. Each output of the filters speaks for the 2×2 cells around its own centre."""
OUTPUTS = 5
"""For each cell: the logit, the offset to the centre in cells (x, y), and the doubled angle's cosine and sine."""
CAR_PX = (45.0, 20.0)


def halve(pixels: np.ndarray) -> np.ndarray:
    """Return a picture as the filters see it."""
    rows, cols = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cv2.resize(pixels[: 2 * rows, : 2 * cols], (cols, rows), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True, eq=False)
class LearnedRejection(Stage):
    """Proposes the peaks of a heat map of car centres, each with an orientation."""

    filters: Filters
    threshold: float
    """The lowest logit that is kept."""

    def __post_init__(self) -> None:
        require(len(self.filters.biases[-1]) == 4 * OUTPUTS, "the rejection filters have the wrong outputs")
        require(math.prod(self.filters.strides) == CELL_PX, "the rejection filters have the wrong stride")

    @property
    def reach_px(self) -> int:
        return 48

    def run(self, view: View, found: Candidates) -> Candidates:
        half = np.stack(cv2.split(halve(view.picture.pixels)))
        maps = self.filters(half[None])[0]
        rows, cols = maps.shape[1:]
        maps = maps.reshape(OUTPUTS, 2, 2, rows, cols)
        heat = np.ascontiguousarray(maps[0].transpose(2, 0, 3, 1)).reshape(2 * rows, 2 * cols)
        row, col = np.nonzero((heat > self.threshold) & (heat == cv2.dilate(heat, None)))
        logit, dx, dy, cos, sin = maps[:, row % 2, col % 2, row // 2, col // 2].astype(float)
        centre = np.column_stack([col + dx, row + dy]) * CELL_PX + FIRST_CELL_PX
        found = Candidates.at(boxes.from_pose(centre, np.arctan2(sin, cos) / 2, np.array(CAR_PX)), logit)
        return found[view.picture.sees(centre)]
