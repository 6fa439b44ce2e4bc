"""The Gaussian model of the texture in the corner area (section 4)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from tilecar.detector.papers.windows import origins, weighted_sums
from tilecar.detector.papers.zhu.gabor import even_responses, frequency
from tilecar.detector.stage import Candidates, Stage, View, grey, require


def _padded(view: View, margin_px: int) -> np.ndarray:
    return cv2.copyMakeBorder(view.once(grey), *[margin_px] * 4, cv2.BORDER_REFLECT_101)


@dataclass(frozen=True, eq=False)
class TextureModel(Stage):
    """Drops windows whose six even-Gabor sums are unlike a car's, and scores the rest from -1 to 1."""

    area: np.ndarray
    """bool (rows, cols): the corner area."""
    sigma: float
    mean: np.ndarray
    whitening: np.ndarray
    """(6, 6): takes centred sums to where the Gaussian of Eq. 9 is round."""
    most: float
    """The threshold τ₁, as a squared Mahalanobis distance."""

    def __post_init__(self) -> None:
        require(
            self.area.ndim == 2 and self.whitening.shape == (6, 6) and 0 < self.sigma < 10,
            "the texture does not fit",
        )

    @property
    def _margin_px(self) -> int:
        return math.ceil(3 * self.sigma / frequency(2))

    @property
    def reach_px(self) -> int:
        return max(self.area.shape) // 2 + self._margin_px

    @cached_property
    def _filters(self) -> np.ndarray:
        # Summing a response over the area is the same as weighing the image by the area's own response.
        return np.stack(even_responses(np.pad(self.area, self._margin_px).astype(np.float32), self.sigma))

    def measure(self, view: View, found: Candidates) -> np.ndarray:
        """Return (n, 6): the sum of each response over the corner area."""
        return weighted_sums(view.once(_padded, self._margin_px), origins(view, found, self.area.shape), self._filters)

    def run(self, view: View, found: Candidates) -> Candidates:
        half = np.square((self.measure(view, found) - self.mean) @ self.whitening).sum(1) / 2
        # The share of cars with a lower density P: it orders windows as P does, but on the SVM's scale.
        share = np.exp(-half) * (1 + half + half**2 / 2)
        return replace(found, score=2 * share - 1)[2 * half <= self.most]
