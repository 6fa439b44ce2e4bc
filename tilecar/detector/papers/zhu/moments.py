"""The odd-Gabor moments (section 3)."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tilecar.detector.papers.runs import masked_sums, row_sums, runs_of
from tilecar.detector.papers.windows import origins
from tilecar.detector.papers.zhu.gabor import odd_responses
from tilecar.detector.stage import Candidates, Stage, View, require


def sign_masks(shape: tuple[int, int], *, with_sine: bool) -> np.ndarray:
    """Return where the angular radial transform's basis functions are positive (Eq. 7 and 8). The first always is."""
    y, x = ((np.arange(side) + 0.5) / side * 2 - 1 for side in shape)
    rho, theta = np.hypot(x, y[:, None]), np.arctan2(y[:, None], x)
    angular = [np.cos(p * theta) for p in range(6)] + [np.sin(p * theta) for p in range(1, 6) if with_sine]
    return np.array([np.cos(np.pi * order * rho) * wave > 1e-9 for order in range(3) for wave in angular])


def _energy(
    view: View, sigma: float, shape: tuple[int, int], apart: bool
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return the running sums of the maps to be summed, and the least and most energy in each window."""
    responses = odd_responses(view, sigma)
    energy, window = cv2.magnitude(*responses), np.ones(shape, np.uint8)
    sums = [row_sums(each) for each in (map(np.abs, responses) if apart else [energy])]
    return sums, cv2.erode(energy, window, anchor=(0, 0)), cv2.dilate(energy, window, anchor=(0, 0))


@dataclass(frozen=True, eq=False)
class RadialMoments(Stage):
    """Sums each window's energy, mapped to 0–255, over the positive and negative parts of each basis function."""

    shape: tuple[int, int]
    sigma: float
    with_sine: bool = False
    """A departure: also use the imaginary parts. The real ones cannot tell the window's top from its bottom."""
    apart: bool = False
    """A departure: take the moments of the two responses' magnitudes, not of their joint energy."""

    def __post_init__(self) -> None:
        require(min(self.shape) > 0 and max(self.shape) <= 256 and 0 < self.sigma < 10, "the moments do not fit")

    @cached_property
    def _masks(self) -> tuple[np.ndarray, np.ndarray]:
        masks = sign_masks(self.shape, with_sine=self.with_sine)
        return runs_of(masks), masks.sum((1, 2)).astype(np.float32)

    def run(self, view: View, found: Candidates) -> Candidates:
        windows, (runs, areas) = origins(view, found, self.shape), self._masks
        maps, *extremes = view.once(_energy, self.sigma, self.shape, self.apart)
        least, most = (each[windows[:, 0], windows[:, 1], None] for each in extremes)
        parts = []
        for sums in maps:
            positive = (masked_sums(sums, windows, runs, len(areas)) - least * areas) * (
                255 / np.maximum(most - least, 1)
            )
            parts += [positive, positive[:, :1] - positive[:, 1:]]
        return found.described(np.hstack(parts))
