"""Recognises the labelled areas that a model has learnt from.

Place alone would not do: another flight over the same plot shows other cars. An area is the same if it lies in
the same place and has a car where the model's training had one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from tilecar.core.crs import crs_of, transformer
from tilecar.detector.model_file import fingerprint, load_model, shipped_models
from tilecar.files.labels import Labels
from tilecar.files.metadata import ScanMetadata

Mark = dict[str, Any]
"""`at`: a point in the area, as longitude and latitude. `cars`: a few of its cars. `held_out`, if known: the
longitude, latitude and score of what a model trained without this area found in it."""

_ANCHORS = 3
_SAME_M = 0.25


def in_degrees(points: np.ndarray, crs_wkt: str) -> list[list[float]]:
    """Return shapely points as a mark holds them."""
    xy = shapely.get_coordinates(points)
    if crs_of(crs_wkt).geodetic_crs is not None:
        xy = np.column_stack(transformer(crs_wkt, "EPSG:4326").transform(*xy.T))
    return xy.round(7).tolist()


def from_degrees(xy: list[list[float]], crs_wkt: str) -> np.ndarray:
    """Return places that a mark holds as shapely points."""
    if crs_of(crs_wkt).geodetic_crs is None:
        return shapely.points(np.reshape(xy, (-1, 2)))
    return shapely.points(*transformer("EPSG:4326", crs_wkt).transform(*np.reshape(xy, (-1, 2)).T))


def mark_areas(labels: Labels, crs_wkt: str) -> list[Mark]:
    """Return a mark for each of the labels' areas."""
    cars = shapely.STRtree(shapely.centroid(labels.cars))
    return [
        {
            "at": at,
            "cars": in_degrees(cars.geometries[np.sort(cars.query(area, "contains"))[:_ANCHORS]], crs_wkt),
        }
        for area, at in zip(labels.areas, in_degrees(shapely.point_on_surface(labels.areas), crs_wkt), strict=True)
    ]


def marks_of_scan(metadata: ScanMetadata) -> list[Mark]:
    """Return the marks of the model that made a scan."""
    if metadata.recipe in shipped_models() and fingerprint(model := load_model(str(metadata.recipe))) == metadata.model:
        return list(model.notes.get("trained_on", []))
    return metadata.trained_on or []


def find_marks(marks: Sequence[Mark], labels: Labels, metric_wkt: str) -> list[Mark | None]:
    """Return for each of the labels' areas, which are in metres, the mark that it bears."""
    found: list[Mark | None] = [None] * len(labels.areas)
    cars = shapely.STRtree(shapely.centroid(labels.cars))
    places = from_degrees([mark["at"] for mark in marks], metric_wkt)
    for area, number in shapely.STRtree(places).query(labels.areas, "intersects").T.tolist():
        mark, ground = marks[number], labels.areas[area]
        if mark["cars"]:
            is_same = cars.query(from_degrees(mark["cars"], metric_wkt), "dwithin", _SAME_M).size > 0
        else:
            is_same = (
                not cars.query(ground, "contains").size and places[number].distance(ground.point_on_surface()) < _SAME_M
            )
        if is_same:
            found[area] = mark
    return found
