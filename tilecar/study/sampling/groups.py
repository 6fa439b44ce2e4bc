"""Groups of cars that each get a corrected count: zones, kerbs, streets, car parks."""

from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from tilecar.core.polygons import indexed_polygons, shared_area, shared_pieces, subdivide
from tilecar.study.accuracy.matching import MATCH_M
from tilecar.study.locator import Locator
from tilecar.study.observed import Observed
from tilecar.study.zones.zones import Zones

SLIVER_M2 = 1
"""Less ground than this is rounding along an edge."""
_PLAIN_VERTICES = 200


class Groups:
    """So many groups, numbered from 0, with their ground. A car counts in each group on whose ground it stands."""

    def __init__(self, count: int, ground: np.ndarray, ground_group: np.ndarray) -> None:
        """`ground` is polygons in metres, and `ground_group` the group of each, or -1."""
        ground_group = np.asarray(ground_group, int)
        self.count, (self.ground, index) = count, indexed_polygons(np.asarray(ground, object)[ground_group >= 0])
        self.ground_group = ground_group[ground_group >= 0][index]

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.ground)

    def members(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of a car, as an index into `xy`, and a group that it counts in."""
        car, part = self._locator.pairs(xy)
        return np.divmod(np.unique(car * self.count + self.ground_group[part]), self.count)

    def observed_m2(self, observed: Observed) -> np.ndarray:
        """Return how much of each group's ground was observed."""
        return np.bincount(self.ground_group, shared_area(self.ground, observed.pieces), self.count)

    def seen_ground(self, observed: Observed) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed part of the ground as simple polygons, and the group of each."""
        is_plain = shapely.get_num_coordinates(self.ground) <= _PLAIN_VERTICES
        cut = [subdivide(self.ground[[each]]) for each in np.flatnonzero(~is_plain)]
        group = np.append(self.ground_group[is_plain], np.repeat(self.ground_group[~is_plain], list(map(len, cut))))
        piece, common = shared_pieces(np.concatenate([self.ground[is_plain], *cut]), observed.pieces)
        polygons, part = indexed_polygons(common)
        return polygons, group[piece[part]].astype(int)

    @cached_property
    def _index(self) -> shapely.STRtree:
        return shapely.STRtree(self.ground)

    def overlaps(self, polygons: np.ndarray, owner: np.ndarray | None = None) -> pd.DataFrame:
        """Return the `m2` that each `group` has in common with each polygon, or with all those of one `owner`."""
        polygon, part = self._index.query(polygons)
        theirs, ours = polygons[polygon], self.ground[part]
        shapely.prepare(ours[shapely.get_num_coordinates(ours) > _PLAIN_VERTICES])
        m2, is_cut = shapely.area(theirs), ~shapely.covers(ours, theirs)
        m2[is_cut] = shapely.area(shapely.intersection(ours[is_cut], theirs[is_cut]))
        pairs = {"group": self.ground_group[part], "owner": polygon if owner is None else owner[polygon], "m2": m2}
        return pd.DataFrame(pairs)[m2 > 0].groupby(["group", "owner"], as_index=False).sum()


class ZoneGroups(Groups):
    """The rows of a count."""

    def __init__(self, zones: Zones) -> None:
        super().__init__(len(zones.rows), *zones.ground)
        self._zones = zones

    def members(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Place cars as the count does."""
        car, shape = self._zones.members_at(xy)
        return car, self._zones.row_of[shape]

    def observed_m2(self, observed: Observed) -> np.ndarray:
        """The zones know that already."""
        return self._zones.observed_m2


class AssignedGroups(Groups):
    """Groups to which the scan's cars were assigned by more than where they stand, such as by their heading."""

    def __init__(
        self, count: int, ground: np.ndarray, ground_group: np.ndarray, xy: np.ndarray, car_group: np.ndarray
    ) -> None:
        """`xy` is every car of the scan, and `car_group` the group of each, or -1."""
        super().__init__(count, ground, ground_group)
        self._cars = KDTree(xy, balanced_tree=False, compact_nodes=False)
        self._car_group = np.append(car_group, -1).astype(int)

    def members(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A car takes the group of the scan's car at its place, or if there is none, that of its ground."""
        distance, nearest = self._cars.query(xy, distance_upper_bound=MATCH_M)
        group, missed = self._car_group[nearest], np.flatnonzero(np.isinf(distance))
        car, part = self._locator.pairs(xy[missed])
        group[missed[car]] = self.ground_group[part]
        return np.flatnonzero(group >= 0), group[group >= 0]
