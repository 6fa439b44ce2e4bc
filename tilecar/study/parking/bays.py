"""Marked bays, and which car stands in which."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely

from tilecar.core.grid import Bounds
from tilecar.core.pairs import greedy_partners
from tilecar.core.polygons import shared_area
from tilecar.files.scan import Centres
from tilecar.files.vectors.region import Areas
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed
from tilecar.study.parking.areas import SPACE_M2, read_areas, sides, without_doubles
from tilecar.study.parking.inputs import given_spaces, rows_of
from tilecar.study.parking.intervals import firsts
from tilecar.study.parking.positions import Poses
from tilecar.study.parking.spaces import Spaces, SpaceSizes, counted, occupancy_columns, whole
from tilecar.study.zones.layer import ZoneLayer

_DOUBLE_SHARE = 0.6
"""Loosely drawn neighbours share up to a third of the smaller one."""
_LARGEST_M2, _WIDEST_PARALLEL_M = 40, 3.5
"""Of a single bay."""
_OUTSIDE_M = 0.5
"""A car whose middle is this near to a bay stands well into it."""
_LIKELY_IN_BAY = 0.15
"""Cars are so common in bays that a doubtful detection there is more often a car than not from about this score."""
_POINT_M = 2.4
_SEEN_SHARE = 0.75
"""With less of a single bay in view, its car would be cut off and missed."""


@dataclass(frozen=True)
class Bays:
    """The user's bays, each once. A bay is one space, or a strip of several."""

    layer: ZoneLayer
    poses: Poses
    spaces: Spaces
    observed_share: np.ndarray
    of_car: np.ndarray
    """The bay of each car, or -1."""
    has_doubtful: np.ndarray
    """Whether a doubtful detection, and no car, stands in each."""
    doubles: int

    @classmethod
    def read(
        cls,
        source: Areas,
        metric_wkt: str,
        bounds: Bounds,
        cars: np.ndarray,
        doubtful: Centres,
        observed: Observed,
        capacity: str | None,
        sizes: SpaceSizes,
    ) -> "Bays":
        """Read them, and put the cars in."""
        drawn = read_areas(source, metric_wkt, bounds, _POINT_M)
        area = np.nan_to_num(shapely.area(drawn.shapes)).round(3)
        # The larger of two is the whole bay, and the smaller a piece. But a strip gives way to the bays in it.
        kept = without_doubles(drawn.shapes, np.where(area <= _LARGEST_M2, -area, area), _DOUBLE_SHARE)
        layer, given = rows_of(drawn, kept), given_spaces(drawn, capacity)[kept]
        poses = Poses.of(layer.shapes, metric_wkt, metric_wkt)
        poses.axis[shapely.get_dimensions(layer.frame.geometry.values) == 0] = 0
        number = np.where(np.isnan(given), _room(layer.shapes, sizes), given)
        # Cars stand across a wide strip.
        is_across = (number > 1) & (sides(layer.shapes)[1] >= _WIDEST_PARALLEL_M)
        poses.axis[is_across] = poses.axis[is_across, ::-1] * (1, -1)

        of_car = _assign(cars, layer.shapes, poses.xy, number)
        share = (shared_area(layer.shapes, observed.pieces) / shapely.area(layer.shapes)).clip(0, 1).round(6)
        count = np.bincount(of_car[of_car >= 0], minlength=len(kept))
        likely = doubtful.xy[(doubtful.score >= _LIKELY_IN_BAY) & observed.holds_at(doubtful.xy)]
        empty, has_doubtful = np.flatnonzero((count == 0) & (number == 1)), np.zeros(len(kept), bool)
        car, bay = Locator(layer.shapes[empty]).pairs(likely)
        has_doubtful[empty[bay[firsts(car, np.hypot(*(likely[car] - poses.xy[empty[bay]]).T))]]] = True
        seen = np.where(number > 1, share, (share >= _SEEN_SHARE) | (count > 0) | has_doubtful) * number
        spaces = Spaces(poses.xy, np.arange(len(kept)), number, seen, np.isnan(given) & (number > 1))
        return cls(
            layer, poses, spaces, share, of_car, has_doubtful, int((shapely.area(drawn.shapes) > 0).sum()) - len(kept)
        )

    @property
    def cars(self) -> np.ndarray:
        """How many stand in each."""
        return np.bincount(self.of_car[self.of_car >= 0], minlength=len(self.observed_share))

    @property
    def taken(self) -> np.ndarray:
        """How many spaces of each."""
        return self.cars + self.has_doubtful

    @property
    def _is_seen(self) -> np.ndarray:
        return np.where(self.spaces.number > 0, self.spaces.observed, self.observed_share) > 0

    @property
    def status(self) -> np.ndarray:
        """Of each."""
        return np.select([self.taken > 0, self._is_seen], ["occupied", "free"], "unseen")

    def columns(self) -> dict[str, Any]:
        """Return each one's figures."""
        cars = counted(self.cars, self._is_seen)
        return {
            "status": pd.Series(self.status, dtype="string"),
            "observed_share": self.observed_share,
            "cars": cars,
            "doubtful": self.has_doubtful,
            **occupancy_columns(self.taken, self.spaces.sums(self.spaces.owner, len(cars))),
        }


def _room(shapes: np.ndarray, sizes: SpaceSizes) -> np.ndarray:
    """Return how many cars fit in each bay."""
    length_m, width_m = sides(shapes)
    in_rows = np.where(length_m * width_m > _LARGEST_M2, length_m * width_m / SPACE_M2, 1)
    return whole(np.where(width_m < _WIDEST_PARALLEL_M, length_m / sizes.parallel_m, in_rows)).clip(1)


def _assign(cars: np.ndarray, shapes: np.ndarray, middles: np.ndarray, spaces: np.ndarray) -> np.ndarray:
    """Give each single bay the car nearest to its middle, and put every other car in a bay that it stands in."""
    car, bay = Locator(shapes, _OUTSIDE_M).pairs(cars)
    is_inside = shapely.intersects_xy(shapes[bay], cars[car])
    order = np.lexsort((np.hypot(*(cars[car] - middles[bay]).T).round(4), ~is_inside))
    bay, car, is_inside = bay[order], car[order], is_inside[order]
    is_single = spaces[bay] <= 1
    of_car = greedy_partners(car[is_single], bay[is_single], len(cars))
    left = np.flatnonzero((of_car[car] < 0) & (is_inside | ~is_single))
    left = left[firsts(car[left])]
    of_car[car[left]] = bay[left]
    return of_car
