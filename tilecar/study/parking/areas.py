"""What car parks and bays have in common: they are areas, and some are drawn twice."""

import logging
from dataclasses import replace

import numpy as np
import shapely

from tilecar.core.errors import VectorError
from tilecar.core.grid import Bounds
from tilecar.files.vectors.outlines import as_areas
from tilecar.files.vectors.read import is_drawn, read_vector
from tilecar.files.vectors.region import Areas
from tilecar.study.parking.inputs import placed
from tilecar.study.zones.layer import ZoneLayer

log = logging.getLogger(__name__)

SPACE_M2 = 12.5
"""One space without any aisle."""


def read_areas(source: Areas, metric_wkt: str, bounds: Bounds, point_m: float | None = None) -> ZoneLayer:
    """Read polygons and closed lines, and with `point_m` points as squares of that side. Other shapes become None."""
    frame, name = read_vector(source)
    layer = placed(as_areas(frame, name), name, metric_wkt, bounds)
    shapes = layer.shapes.copy()
    if point_m:
        is_point = shapely.get_dimensions(shapes) == 0
        shapes[is_point] = shapely.buffer(shapes[is_point], point_m / 2, cap_style="square")
    is_area = shapely.area(shapes) > 0
    if not is_area.any():
        raise VectorError(f"{name} holds no polygons. Give areas; streets' centrelines go with --streets.")
    if len(others := np.flatnonzero(is_drawn(shapes) & ~is_area)):
        log.warning(
            "%s: %d feature(s), first number %d, are not areas, so they are left out. Draw them as polygons.",
            name,
            len(others),
            others[0] + 1,
        )
    shapes[~is_area] = None
    return replace(layer, shapes=shapes)


def without_doubles(shapes: np.ndarray, rank: np.ndarray, share: float, *, of_larger: bool = False) -> np.ndarray:
    """Return the indices of the areas that have no double of a lower rank, or of the same rank and earlier.

    Two are doubles if they have more than `share` of the smaller one in common, or of the larger.
    """
    order = np.flatnonzero(is_drawn(shapes))
    order = order[np.argsort(rank[order], kind="stable")]
    shapes = shapes[order]
    first, second = (pairs := shapely.STRtree(shapes).query(shapes))[:, pairs[0] < pairs[1]]
    area, bounds = shapely.area(shapes), shapely.bounds(shapes)
    needed = share * (np.maximum if of_larger else np.minimum)(area[first], area[second])
    # Overlays are slow, and most pairs are neighbours. One of two doubles holds the middle of the other.
    low, high = np.maximum(bounds[first, :2], bounds[second, :2]), np.minimum(bounds[first, 2:], bounds[second, 2:])
    may_be = np.flatnonzero((high - low).prod(1) > needed)
    x, y = shapely.get_coordinates(shapely.point_on_surface(shapes)).T
    one, two = first[may_be], second[may_be]
    may_be = may_be[shapely.contains_xy(shapes[one], x[two], y[two]) | shapely.contains_xy(shapes[two], x[one], y[one])]
    doubles = may_be[shapely.area(shapely.intersection(shapes[first[may_be]], shapes[second[may_be]])) > needed[may_be]]
    is_kept = [True] * len(shapes)
    for better, worse in zip(first[doubles].tolist(), second[doubles].tolist(), strict=True):  # in order of `first`
        is_kept[worse] &= not is_kept[better]
    return np.sort(order[is_kept])


def sides(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the length and width of a rectangle with each one's area and perimeter, which fits a bent strip too."""
    mean_m = shapely.length(shapes) / 4
    spread_m = np.sqrt((mean_m**2 - shapely.area(shapes)).clip(0))
    return mean_m + spread_m, shapely.area(shapes) / (mean_m + spread_m)
