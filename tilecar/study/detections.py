"""All that a scan found, sure or doubtful, and what its scores say about its errors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from tilecar.detector.model import DOUBTFUL_SCORE
from tilecar.files.scan import Scan
from tilecar.study.accuracy.matching import MATCH_M
from tilecar.study.locator import Locator

_REACH_M = 2.5
"""Half the length of a car."""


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
    has_doubtful: bool
    """Whether the scan has any that are not counted, though this may be a part of it without them."""

    @classmethod
    def of(cls, scan: Scan, metric_wkt: str, min_score: float | None = None) -> "Detections":
        """Read them as they stand, or as if the scan had been made with another `min_score`."""
        cars, doubtful = scan.centres("cars", metric_wkt), scan.centres("doubtful", metric_wkt)
        xy, score = np.vstack([cars.xy, doubtful.xy]), np.hstack([cars.score, doubtful.score])
        is_car = np.arange(len(xy)) < len(cars.xy)
        found = cls(xy, score, is_car, scan.metadata.settings.min_score, not is_car.all())
        return found if min_score in (None, found.min_score) else found._counted_from(min_score)

    @classmethod
    def batches(cls, scan: Scan, metric_wkt: str) -> Iterator["Detections"]:
        """Yield them as they stand, a batch at a time. There is at least one batch."""
        min_score, has_doubtful = scan.metadata.settings.min_score, False
        for layer in ("doubtful", "cars"):
            for batch in scan.batches(layer, metric_wkt):
                has_doubtful |= layer == "doubtful"
                yield cls(batch.xy, batch.score, np.full(len(batch.xy), layer == "cars"), min_score, has_doubtful)
        yield cls(np.empty((0, 2)), np.empty(0), np.empty(0, bool), min_score, has_doubtful)

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        """Put together parts of one scan."""
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("xy", "score", "is_car"))
        xy, score, is_car = columns
        return replace(parts[0], xy=xy, score=score, is_car=is_car)

    def _counted_from(self, min_score: float) -> "Detections":
        if min_score > self.min_score:
            # A car below the scan's own threshold was put among the cars by hand, and stays there.
            is_car = self.is_car & ((self.score >= min_score) | (self.score < self.min_score))
        else:
            is_car = self.is_car | (self.score >= min_score)
            raised, by_hand = is_car & ~self.is_car, self.is_car & ((self.score < self.min_score) | (self.score == 1))
            is_car[raised] = ~is_near(self.xy[raised], self.xy[by_hand])  # or that car would count twice
        return replace(self, is_car=is_car, min_score=min_score, has_doubtful=not is_car.all())

    def __getitem__(self, index: np.ndarray) -> "Detections":
        return replace(self, xy=self.xy[index], score=self.score[index], is_car=self.is_car[index])

    @property
    def lean(self) -> np.ndarray:
        """For each, the chance of a missed car, or less that of a false one. Its size is the chance of an error.

        Without doubtful detections the scores show only false cars, so they are not used.
        """
        return self.score - self.is_car if self.has_doubtful else np.zeros(len(self.score))


def is_near(xy: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Tell which places, in metres, are near enough to one of `others` to be the same car."""
    return KDTree(others).query(xy)[0] <= MATCH_M


def near_plots(batches: Iterable[Detections], plots: np.ndarray) -> Detections:
    """Return the detections in some plots, and those near enough to reach into them."""
    surroundings = Locator(plots, _REACH_M)
    return Detections.joined([batch[surroundings.holds(batch.xy)] for batch in batches])
