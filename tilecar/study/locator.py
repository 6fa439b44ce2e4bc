"""Finds the shapes at very many places, batch after batch."""

from functools import cached_property

import numpy as np
import shapely

_PLAIN_VERTICES = 8
"""A shape with no more, such as a bay, is not worth the memory of an index of its edges."""
_PAIRS = 500_000
"""About as many pairs of a place and a shape near it are held at once."""
_FIRST_STEP, _MAX_STEP = 1000, 100_000
_SIEVE_CELLS, _SIEVE_FROM = 2048, 50_000
"""From so many places on, those far from every shape are sorted out on a raster of this side."""


class Locator:
    """Polygons, or with `distance_m` any shapes and their surroundings."""

    def __init__(self, shapes: np.ndarray, distance_m: float | None = None) -> None:
        self._shapes, self._distance_m = shapes, distance_m
        self._bounds = shapely.bounds(shapes).reshape(-1, 4) + np.array([-1, -1, 1, 1]) * (distance_m or 0)
        self._index = shapely.STRtree(shapely.box(*self._bounds.T) if distance_m else shapes)
        shapely.prepare(shapes[shapely.get_num_coordinates(shapes) > _PLAIN_VERTICES])

    def pairs(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of the place and that of the shape, wherever one is in or on the other."""
        xy = xy.round(6)  # so that a car placed on a border is exactly on it
        if len(self._shapes) == 1 and not self._distance_m:
            place = np.flatnonzero(shapely.intersects_xy(self._shapes[0], xy))
            return place, np.zeros(len(place), int)
        asked = np.arange(len(xy) if len(self._index) else 0)
        if len(asked) >= _SIEVE_FROM:
            asked = asked[self._sieve[tuple(self._cells(xy).T)]]
        found, start, step = [np.empty((2, 0), int)], 0, _FIRST_STEP
        while len(part := asked[start : start + step]):
            points = shapely.points(xy[part])
            place, shape = self._index.query(points)
            if self._distance_m:
                holds = shapely.dwithin(self._shapes[shape], points[place], self._distance_m)
            else:
                holds = shapely.intersects_xy(self._shapes[shape], xy[part[place]])
            found.append(np.array([part[place[holds]], shape[holds]]))
            start, step = start + step, min(8 * step, max(step * _PAIRS // max(len(place), 1), 1), _MAX_STEP)
        place, shape = np.hstack(found)
        return place, shape

    def holds(self, xy: np.ndarray) -> np.ndarray:
        """Tell which places are in any of the shapes."""
        return np.bincount(self.pairs(xy)[0], minlength=len(xy)) > 0

    @cached_property
    def _extent(self) -> tuple[np.ndarray, np.ndarray]:
        low = np.nanmin(self._bounds[:, :2], 0)
        return low, np.maximum(np.nanmax(self._bounds[:, 2:], 0) - low, 1)

    def _cells(self, xy: np.ndarray) -> np.ndarray:
        """Return the raster's cells at some places. Its outermost ones reach on for ever."""
        low, side = self._extent
        return np.clip(np.nan_to_num(xy - low) * ((_SIEVE_CELLS - 3) / side) + 1, 0, _SIEVE_CELLS - 1).astype(int)

    @cached_property
    def _sieve(self) -> np.ndarray:
        """Which cells the bounds of some shape reach into: marks at their corners, summed along both axes."""
        bounds = self._bounds[~np.isnan(self._bounds[:, 0])]
        (west, south), (east, north) = self._cells(bounds[:, :2]).T, self._cells(bounds[:, 2:]).T + 1
        marks = np.zeros((_SIEVE_CELLS + 1,) * 2, np.int32)
        for x, y, sign in ((west, south, 1), (east, north, 1), (west, north, -1), (east, south, -1)):
            np.add.at(marks, (x, y), sign)
        return marks.cumsum(0, out=marks).cumsum(1, out=marks) > 0
