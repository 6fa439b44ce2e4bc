"""All that a scan found, sure or doubtful, and what its scores say about its errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from tilecar.detector.model import DOUBTFUL_SCORE
from tilecar.files.scan import Scan
from tilecar.study.accuracy.matching import MATCH_M


def lowest_score_of(scan: Scan) -> float:
    """Return the score down to which a scan's file holds what was found."""
    min_score = scan.metadata.settings.min_score
    return min(DOUBTFUL_SCORE, min_score) if scan.has_doubtful else min_score


@dataclass(frozen=True)
class Detections:
    """The layers `cars` and `doubtful` together. A car that was drawn in by hand has the score 1."""

    xy: np.ndarray
    """In metres."""
    score: np.ndarray
    is_car: np.ndarray
    """Whether it is counted."""
    min_score: float

    @classmethod
    def of(cls, scan: Scan, metric_wkt: str, min_score: float | None = None) -> "Detections":
        """Read them as they stand, or as if the scan had been made with another `min_score`."""
        cars, doubtful = scan.centres("cars", metric_wkt), scan.centres("doubtful", metric_wkt)
        xy, score = np.vstack([cars.xy, doubtful.xy]), np.hstack([cars.score, doubtful.score])
        found = cls(xy, score, np.arange(len(xy)) < len(cars.xy), scan.metadata.settings.min_score)
        return found if min_score in (None, found.min_score) else found._counted_from(min_score)

    def _counted_from(self, min_score: float) -> "Detections":
        if min_score > self.min_score:
            # A car below the scan's own threshold was put among the cars by hand, and stays there.
            is_car = self.is_car & ((self.score >= min_score) | (self.score < self.min_score))
        else:
            is_car = self.is_car | (self.score >= min_score)
            raised, by_hand = is_car & ~self.is_car, self.is_car & ((self.score < self.min_score) | (self.score == 1))
            is_car[raised] = ~is_near(self.xy[raised], self.xy[by_hand])  # or that car would count twice
        return replace(self, is_car=is_car, min_score=min_score)

    def __getitem__(self, index: np.ndarray) -> "Detections":
        return Detections(self.xy[index], self.score[index], self.is_car[index], self.min_score)

    def __add__(self, other: "Detections") -> "Detections":
        xy, score = np.vstack([self.xy, other.xy]), np.hstack([self.score, other.score])
        return Detections(xy, score, np.hstack([self.is_car, other.is_car]), self.min_score)

    @property
    def lean(self) -> np.ndarray:
        """For each, the chance of a missed car, or less that of a false one. Its size is the chance of an error.

        Without doubtful detections the scores show only false cars, so they are not used.
        """
        return np.zeros(len(self.score)) if self.is_car.all() else self.score - self.is_car


def is_near(xy: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Tell which places, in metres, are near enough to one of `others` to be the same car."""
    return KDTree(others).query(xy)[0] <= MATCH_M
