"""The default recipe's rejection: small learned filters, run densely at half the working resolution."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.detector.filters import Filters
from tilecar.detector.stage import Candidates, Stage, View, require

CELL_PX = 8
"""The spacing, in working pixels, of the cells that each say whether a car's centre is near.

The first is centred on the picture's corner. Each position of the filters speaks for the 2×2 cells around it.
"""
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
        require(len(self.filters.unit) == 4 * OUTPUTS, "the rejection filters have the wrong outputs")
        require(
            math.prod(layer.stride for layer in self.filters.layers) == CELL_PX,
            "the rejection filters have the wrong stride",
        )

    @property
    def reach_px(self) -> int:
        return 48

    def run(self, view: View, found: Candidates) -> Candidates:
        levels = self.filters(halve(view.picture.pixels)[None])[0]
        rows, cols = levels.shape[:2]
        logits = levels[..., :4] * self.filters.unit[:4] + self.filters.lowest[:4]
        heat = logits.reshape(rows, cols, 2, 2).transpose(0, 2, 1, 3).reshape(2 * rows, 2 * cols)
        row, col = np.divmod(np.flatnonzero((heat > self.threshold) & (heat == cv2.dilate(heat, None))), 2 * cols)
        outputs = self.filters.values(levels[row // 2, col // 2]).reshape(-1, OUTPUTS, 2, 2)
        logit, dx, dy, cos, sin = outputs[np.arange(len(row)), :, row % 2, col % 2].T.astype(float)
        centre = np.column_stack([col + dx, row + dy]) * CELL_PX
        found = Candidates.at(boxes.from_pose(centre, np.arctan2(sin, cos) / 2, np.array(CAR_PX)), logit)
        return found[view.picture.sees(centre)]
