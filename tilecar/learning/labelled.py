"""Imagery with its labels, read and checked for training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilecar.core.errors import VectorError
from tilecar.core.polygons import polygons_of
from tilecar.files.labels import read_labels
from tilecar.files.vectors.source import FilePath, name_of
from tilecar.imagery.options import ImageryOptions, Source
from tilecar.imagery.prepare import open_imagery
from tilecar.imagery.services.area import Area
from tilecar.learning.scenes import Scene, load_scenes
from tilecar.study.accuracy.training_ground import Mark, mark_areas

log = logging.getLogger(__name__)

_LEAST_CARS = {"adapting": 30, "a further survey": 30, "training from scratch": 100}
_LEAST_AREAS = 2


@dataclass(frozen=True)
class Labelled:
    """One survey's labelled ground."""

    name: str
    """Of the labels, for messages."""
    scenes: list[Scene]
    marks: dict[int, Mark]
    """By the number of the area."""
    crs_wkt: str


def read_labelled(source: Source, labels: FilePath, options: ImageryOptions, gsd_m: float, job: str) -> Labelled:
    """Read the imagery under some labels, and refuse it if it is too little for the `job`."""
    area = Area(lambda: (polygons_of(read_labels(labels, "OGC:CRS84").areas), "OGC:CRS84"), context_m=12)
    with open_imagery(source, replace(options, area=area), gsd_m) as imagery:
        truth = read_labels(labels, crs_wkt := imagery.catalog.crs_wkt)
        scenes = load_scenes(imagery, truth)
    _check(scenes, len(truth.areas), name_of(labels), job)
    marks = mark_areas(truth, crs_wkt)
    return Labelled(name_of(labels), scenes, {scene.area: marks[scene.area] for scene in scenes}, crs_wkt)


def count_cars(scenes: Sequence[Scene]) -> int:
    """Return how many labelled cars the scenes show."""
    return sum(len(scene.own_cars) for scene in scenes)


def _check(scenes: Sequence[Scene], areas: int, path: str, job: str) -> None:
    if not scenes:
        raise VectorError(
            f"{path}: none of its checked areas lies on the imagery. "
            "Check that the labels belong to this survey, and that their CRS is right."
        )
    if lost := areas - len({scene.area for scene in scenes}):
        log.warning("%d of the %d checked areas of %s lie off the imagery, and are left out.", lost, areas, path)
    if (cars := count_cars(scenes)) < _LEAST_CARS[job]:
        raise VectorError(
            f"{path} has {cars} cars in checked areas on the imagery, and {job} needs {_LEAST_CARS[job]}. "
            "Check more plots."
        )
    if job != "a further survey" and sum(len(scene.labels.cars) > 0 for scene in scenes) < _LEAST_AREAS:
        raise VectorError(
            f"{path} has all its cars in one small area, so none can be held back to test on. Split it, "
            "or check more plots."
        )
