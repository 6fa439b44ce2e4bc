"""Runs the stages fitted so far over labelled scenes, to gather what the next stage learns from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from tilecar.core.errors import ModelError
from tilecar.core.image import MASK_CELL_PX
from tilecar.detector.cascade import run_stages
from tilecar.detector.stage import Candidates, Stage
from tilecar.learning.scenes import Scene
from tilecar.study.accuracy.matching import MATCH_M, Curve, match, tally

BACKGROUND, UNSURE = -1, -2
_CLEAR_M = 1.8


def nearest_cars(scene: Scene, centres_px: np.ndarray, near_m: float = MATCH_M) -> np.ndarray:
    """Return for each point the index of the car within `near_m`, or `BACKGROUND`, or `UNSURE`."""
    col, row = (centres_px // MASK_CELL_PX).astype(int).T
    rows, cols = scene.known.shape
    truth = np.where(scene.known[row.clip(0, rows - 1), col.clip(0, cols - 1)], BACKGROUND, UNSURE)
    if len(scene.cars) and len(centres_px):
        tree = shapely.STRtree(shapely.points(scene.cars[:, 0]))
        (point, car), distance_px = tree.query_nearest(
            shapely.points(centres_px), _CLEAR_M / scene.gsd_m, return_distance=True, all_matches=False
        )
        truth[point] = np.where(distance_px * scene.gsd_m <= near_m, car, UNSURE)
    return truth


@dataclass(frozen=True)
class Samples:
    """Descriptors whose truth is known."""

    features: np.ndarray
    is_car: np.ndarray
    scene: np.ndarray
    """The index of the scene that each came from."""

    def __getitem__(self, index: np.ndarray) -> "Samples":
        return Samples(self.features[index], self.is_car[index], self.scene[index])

    @classmethod
    def joined(cls, parts: Iterable["Samples"]) -> "Samples":
        """Put samples together."""
        columns = list(zip(*((p.features, p.is_car, p.scene) for p in parts if len(p.is_car)), strict=True))
        if not columns:
            raise ModelError(
                "Nothing in the labelled areas looks like a car. Check that the labels belong to this imagery."
            )
        return cls(*map(np.concatenate, columns))


def gather(stages: Sequence[Stage], scenes: Iterable[Scene]) -> Samples:
    """Return every candidate that passes `stages` and is known to be a car or not."""
    parts = []
    for number, scene in enumerate(scenes):
        found = run_stages(stages, scene.image)
        truth = nearest_cars(scene, found.boxes[:, 0])
        parts.append(Samples(found.features, truth >= 0, np.full(len(found), number))[truth != UNSURE])
    return Samples.joined(parts)


@dataclass(frozen=True)
class Trial:
    """Detections on labelled scenes, judged by the scoring rule."""

    score: np.ndarray
    is_hit: np.ndarray
    cars: int

    @classmethod
    def of(cls, detect: Callable[[Scene], Candidates], scenes: Sequence[Scene]) -> "Trial":
        """Judge what `detect` finds in each scene."""
        scores, hits, cars = [], [], 0
        for scene in scenes:
            found = detect(scene)
            matching = match(found.boxes[:, 0] * scene.gsd_m, found.score, scene.labels)
            scores.append(found.score[matching.counts])
            hits.append(matching.hits[matching.counts])
            cars += int(matching.car_counts.sum())
        return cls(np.concatenate(scores), np.concatenate(hits), cars)

    @property
    def curve(self) -> Curve:
        """Precision and recall at every threshold."""
        return Curve.of(self.score, self.is_hit, self.cars)

    @property
    def figures(self) -> dict[str, float]:
        """The figures with every detection counted."""
        return tally(int(self.is_hit.sum()), len(self.score), self.cars)
