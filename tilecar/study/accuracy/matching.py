"""The scoring rule: which detections are hits, which are false, and which do not count."""

from dataclasses import dataclass

import numpy as np
import shapely

from tilecar.core.pairs import greedy_partners
from tilecar.core.polygons import touched
from tilecar.files.labels import Labels

MATCH_M = 1.5
IGNORE_MARGIN_M = 0.5
EDGE_M = 2.5


@dataclass(frozen=True)
class Matching:
    """Detections set against labels."""

    score: np.ndarray
    car: np.ndarray
    """For each detection, the index of its car, or -1."""
    counts: np.ndarray
    """For each detection, whether it is judged at all."""
    car_counts: np.ndarray
    """For each car, whether it has to be found."""

    @property
    def hits(self) -> np.ndarray:
        """For each detection, whether it found a car that counts."""
        return self.counts & (self.car >= 0)


def near_ignored(points: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Tell which shapely points lie on something that is to be ignored. Coordinates are in metres."""
    reach_m = np.where(shapely.get_dimensions(ignored) == 0, MATCH_M, IGNORE_MARGIN_M)
    return touched(points, ignored, "dwithin", reach_m)


def well_inside(points: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Tell which shapely points are clear of the edge of the labelled ground. Coordinates are in metres."""
    inner = shapely.buffer(shapely.get_parts(shapely.union_all(areas)), -EDGE_M)
    return touched(points, inner)


def match(centres: np.ndarray, score: np.ndarray, labels: Labels) -> Matching:
    """Give each detection, best first, the nearest free car. `centres` (n, 2) and `labels` are in metres."""
    points, cars = shapely.points(centres), shapely.centroid(labels.cars)
    detection, car = shapely.STRtree(cars).query(points, "dwithin", MATCH_M)
    order = np.lexsort((car, shapely.distance(points[detection], cars[car]), detection, -score[detection]))
    matched = greedy_partners(detection[order], car[order], len(points))
    inside = well_inside(np.concatenate([cars, points]), labels.areas)
    car_counts, counts = inside[: len(cars)], inside[len(cars) :] & ~near_ignored(points, labels.ignored)
    counts[matched >= 0] = car_counts[matched[matched >= 0]]
    return Matching(score, matched, counts, car_counts)


@dataclass(frozen=True)
class Curve:
    """Precision and recall with each score as the threshold, from the highest down."""

    score: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def of(cls, score: np.ndarray, is_hit: np.ndarray, cars: int) -> "Curve":
        """Build the curve from the detections that count, and the number of cars that do."""
        order = np.argsort(-score, kind="stable")
        score, hits = score[order], np.cumsum(is_hit[order])
        last = np.flatnonzero(np.diff(score, append=-np.inf))  # a threshold cannot part equal scores
        return cls(score[last], hits[last] / (last + 1), hits[last] / max(cars, 1))

    @property
    def f1(self) -> np.ndarray:
        """F1 at each threshold."""
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)

    @property
    def average_precision(self) -> float:
        """The area under the interpolated curve."""
        interpolated = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.sum(interpolated * np.diff(self.recall, prepend=0)))


def tally(hits: int, found: int, cars: int) -> dict[str, float]:
    """Return the usual figures from the numbers of hits, detections and cars."""
    return {
        "precision": hits / max(found, 1),
        "recall": hits / max(cars, 1),
        "f1": 2 * hits / max(found + cars, 1),
        "count_error": found / max(cars, 1) - 1,
        "hits": hits,
        "misses": cars - hits,
        "false_alarms": found - hits,
        "errors": cars + found - 2 * hits,
    }
