"""Where cars and bays stand: on the map, and along the street that they belong to."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import shapely
from scipy.spatial import KDTree

from tilecar.core.crs import same_crs, transformer
from tilecar.study.parking.intervals import firsts, spread
from tilecar.study.parking.network import Network
from tilecar.study.parking.segments import cross, dot
from tilecar.study.parking.streets import Role

_BEYOND_KERB_M = 6.0
"""Nothing further than this from a street's kerb belongs to it."""
_STEP_M = 12.0
_CROSSWISE_M = 4.0
"""Standing across a street counts against it like this much distance."""
_BATCH = 50_000
_DIAGONAL_DEG, _PERPENDICULAR_DEG = 25, 72


@dataclass(frozen=True)
class _Arrays:
    def __getitem__(self, index: np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[index] for each in fields(self)))


@dataclass(frozen=True)
class Poses(_Arrays):
    """In metres."""

    xy: np.ndarray
    axis: np.ndarray
    """Half of each one's length, as a vector. It is 0 for a point."""
    width_m: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray, own_wkt: str, metric_wkt: str) -> "Poses":
        """Measure boxes, or any other shapes by the box around them."""
        batches = [_corners(each) for each in np.array_split(np.asarray(shapes), len(shapes) // _BATCH + 1)]
        corners = np.concatenate(batches)
        if not same_crs(own_wkt, metric_wkt):
            corners = np.stack(transformer(own_wkt, metric_wkt).transform(corners[..., 0], corners[..., 1]), -1)
        first, second = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
        sides_m = np.hypot(*first.T), np.hypot(*second.T)
        axis = np.where((sides_m[0] >= sides_m[1])[:, None], first, second) / 2
        return cls(((corners[:, 0] + corners[:, 2]) / 2).round(6), axis, np.minimum(*sides_m))

    @property
    def length_m(self) -> np.ndarray:
        """Of each."""
        return 2 * np.hypot(*self.axis.T)


def _corners(shapes: np.ndarray) -> np.ndarray:
    """Return three corners in a row of each shape's box."""
    shapes = shapes.copy()
    is_other = (shapely.get_num_coordinates(shapes) != 5) | (shapely.get_dimensions(shapes) != 2)
    shapes[is_other] = shapely.oriented_envelope(shapes[is_other])
    counts = shapely.get_num_coordinates(shapes)[:, None]
    return shapely.get_coordinates(shapes)[np.cumsum(counts)[:, None] - counts + np.minimum(np.arange(3), counts - 1)]


@dataclass(frozen=True)
class Positions(_Arrays):
    """In the frame of the network."""

    segment: np.ndarray
    """-1 for what is near no street, or nearer to a driveway or aisle."""
    chainage: np.ndarray
    offset_m: np.ndarray
    """From the centreline, to the left of its stroke."""
    angle_deg: np.ndarray
    """To the street, from 0 to 90."""

    @property
    def layout(self) -> np.ndarray:
        """Each one's place in `LAYOUTS`."""
        return np.digitize(self.angle_deg, (_DIAGONAL_DEG, _PERPENDICULAR_DEG))


def locate(poses: Poses, network: Network, is_wanted: np.ndarray) -> Positions:
    """Give each that is wanted to the nearest street, allowing for the street's width and for its own heading."""
    count, segments, streets = len(poses.xy), network.segments, network.streets
    found = Positions(np.full(count, -1), np.zeros(count), np.zeros(count), np.zeros(count))
    role, half_m = streets.role[segments.feature], streets.width_m[segments.feature] / 2
    segment_of, share = spread(np.where(role == Role.CROSSING, 0, np.ceil(segments.length / _STEP_M)).astype(int))
    stations = KDTree(segments.point(segment_of, share * segments.length[segment_of]), balanced_tree=False)
    radius_m = np.hypot(half_m.max(initial=0) + _BEYOND_KERB_M, _STEP_M / 2) + _STEP_M / 4
    heading = poses.axis / np.maximum(poses.length_m / 2, 1e-9)[:, None]
    by_place = np.argsort(poses.xy[:, 1] // 500 * 1e8 + poses.xy[:, 0])
    for batch in np.array_split(by_place[is_wanted[by_place]], count // _BATCH + 1):
        pairs = KDTree(poses.xy[batch], balanced_tree=False).sparse_distance_matrix(
            stations, radius_m, output_type="ndarray"
        )
        each, segment = batch[pairs["i"]], segment_of[pairs["j"]]
        direction, relative = segments.direction[segment], poses.xy[each] - segments.start[segment]
        along, left = dot(direction, relative), cross(direction, relative)
        within = along.clip(0, segments.length[segment])
        distance, sine = np.hypot(along - within, left), np.abs(cross(direction, heading[each])).clip(0, 1)
        near = np.flatnonzero(distance <= half_m[segment] + _BEYOND_KERB_M)
        cost = (distance - half_m[segment] / 2 + _CROSSWISE_M * sine**2)[near]
        best = near[firsts(each[near], cost.round(4), direction[near, 0].round(3) ** 2)]
        best = best[role[segment[best]] == Role.STREET]
        each, segment = each[best], segment[best]
        found.segment[each] = segment
        found.chainage[each] = network.chainage[segment] + within[best]
        found.offset_m[each] = np.copysign(distance[best], left[best]).round(4)
        found.angle_deg[each] = np.degrees(np.arcsin(sine[best])).round(2)
    return found
