"""Finds the shapes at very many places, batch after batch."""

import numpy as np
import shapely

_PLAIN_VERTICES = 8
"""A shape with no more, such as a bay, is not worth the memory of an index of its edges."""
_PAIRS = 1_000_000
"""About as many pairs of a place and a shape near it are held at once."""
_FIRST_STEP = 1000


class Locator:
    """Polygons, or with `distance_m` any shapes and their surroundings."""

    def __init__(self, shapes: np.ndarray, distance_m: float | None = None) -> None:
        self._shapes, self._distance_m = shapes, distance_m
        reach = (
            shapely.box(*(shapely.bounds(shapes) + np.array([-1, -1, 1, 1]) * distance_m).T) if distance_m else shapes
        )
        self._index = shapely.STRtree(reach)
        shapely.prepare(shapes[shapely.get_num_coordinates(shapes) > _PLAIN_VERTICES])

    def pairs(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of the place and that of the shape, wherever one is in or on the other."""
        found, start, step = [np.empty((2, 0), int)], 0, _FIRST_STEP
        while start < len(xy) and len(self._shapes):
            part = xy[start : start + step].round(6)  # so that a car placed on a border is exactly on it
            points = shapely.points(part)
            place, shape = near = self._index.query(points)
            if self._distance_m:
                holds = shapely.dwithin(self._shapes[shape], points[place], self._distance_m)
            else:
                holds = shapely.intersects_xy(self._shapes[shape], part[place])
            found.append(near[:, holds] + [[start], [0]])
            start, step = start + step, min(8 * step, max(step * _PAIRS // max(len(place), 1), 1), _PAIRS // 4)
        place, shape = np.hstack(found)
        return place, shape

    def holds(self, xy: np.ndarray) -> np.ndarray:
        """Tell which places are in any of the shapes."""
        return np.bincount(self.pairs(xy)[0], minlength=len(xy)) > 0
