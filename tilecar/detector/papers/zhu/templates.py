"""Rejection by edge and corner area templates (section 2.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from tilecar.detector.papers.runs import masked_sums, row_sums, runs_of
from tilecar.detector.papers.windows import origins
from tilecar.detector.papers.zhu.cues import corners, edges
from tilecar.detector.stage import Candidates, Stage, View, require

Cue = Callable[[View], np.ndarray]


def _counts(view: View, cue: Cue, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a cue's running sums, and its count in the window at every origin."""
    found = view.once(cue)
    return row_sums(found), cv2.boxFilter(found, cv2.CV_16U, shape[::-1], anchor=(0, 0), normalize=False)


@dataclass(frozen=True, eq=False)
class AreaTemplates(Stage):
    """Keeps windows whose edges and corners fall where a car's do (Eq. 2 and 3)."""

    areas: np.ndarray
    """bool (2, rows, cols): the edge area and the corner area."""
    limits: np.ndarray
    """(2, 4): the least and the most of each identity."""

    def __post_init__(self) -> None:
        require(
            self.areas.ndim == 3 and len(self.areas) == 2 and self.limits.shape == (2, 4),
            "the templates do not fit",
        )

    @cached_property
    def _runs(self) -> list[np.ndarray]:
        return [runs_of(area[None]) for area in self.areas]

    def _identities(self, view: View, windows: np.ndarray, which: int) -> np.ndarray:
        sums, totals = view.once(_counts, (edges, corners)[which], self.areas.shape[1:])
        inside = masked_sums(sums, windows, self._runs[which])
        return np.stack([inside, inside / np.maximum(totals[windows[:, 0], windows[:, 1]], 1)])

    def measure(self, view: View, found: Candidates) -> np.ndarray:
        """Return (n, 4): the edge pixels in the edge area and their share of all, then the same for corners."""
        windows = origins(view, found, self.areas.shape[1:])
        return np.vstack([self._identities(view, windows, which) for which in (0, 1)]).T

    def run(self, view: View, found: Candidates) -> Candidates:
        windows, kept = origins(view, found, self.areas.shape[1:]), np.arange(len(found))
        for which in (0, 1):
            values = self._identities(view, windows[kept], which)
            least, most = self.limits[:, 2 * which : 2 * which + 2, None]
            kept = kept[((values >= least) & (values <= most)).all(0)]
        return found[kept]
