"""The default recipe's rejection: a small CNN, run densely at half the working resolution."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from tilecar.core import boxes
from tilecar.core.car import CAR_M
from tilecar.detector.cnn.network import Cnn
from tilecar.detector.stage import Candidates, Stage, View, require

CELL_PX = 8
"""The spacing, in working pixels, of the cells that each say whether a car's centre is near.

The first is centred on the image's corner. Each position of the CNN speaks for the 2×2 cells around it.
"""
OUTPUTS = 5
"""For each cell: the logit, the offset to the centre in cells (x, y), and the doubled angle's cosine and sine."""
GSD_M = 0.1
"""The working resolution of the CNNs."""
CAR_PX = (CAR_M[0] / GSD_M, CAR_M[1] / GSD_M)


def halve(pixels: np.ndarray) -> np.ndarray:
    """Return an image as the CNN sees it."""
    rows, cols = pixels.shape[0] // 2, pixels.shape[1] // 2
    return cv2.resize(pixels[: 2 * rows, : 2 * cols], (cols, rows), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True, eq=False)
class CnnRejection(Stage):
    """Proposes the peaks of a heat map of car centres, each with an orientation."""

    cnn: Cnn
    threshold: float
    """The lowest logit that is kept."""

    def __post_init__(self) -> None:
        require(len(self.cnn.unit) == 4 * OUTPUTS, "the rejection CNN has the wrong outputs")
        require(
            math.prod(layer.stride for layer in self.cnn.layers) == CELL_PX,
            "the rejection CNN has the wrong stride",
        )

    @property
    def reach_px(self) -> int:
        return 48

    def run(self, view: View, found: Candidates) -> Candidates:
        levels = self.cnn(halve(view.image.pixels)[None])[0]
        rows, cols = levels.shape[:2]
        logits = levels[..., :4] * self.cnn.unit[:4] + self.cnn.lowest[:4]
        heat = logits.reshape(rows, cols, 2, 2).transpose(0, 2, 1, 3).reshape(2 * rows, 2 * cols)
        row, col = np.divmod(np.flatnonzero((heat > self.threshold) & (heat == cv2.dilate(heat, None))), 2 * cols)
        outputs = self.cnn.values(levels[row // 2, col // 2]).reshape(-1, OUTPUTS, 2, 2)
        logit, dx, dy, cos, sin = outputs[np.arange(len(row)), :, row % 2, col % 2].T.astype(float)
        centre = np.column_stack([col + dx, row + dy]) * CELL_PX
        found = Candidates.at(boxes.from_pose(centre, np.arctan2(sin, cos) / 2, np.array(CAR_PX)), logit)
        return found[view.image.is_valid_at(centre)]
