"""Streets as straight segments that lie nowhere on each other, and meet only at their ends."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tilecar.study.parking.intervals import divide, firsts, is_covered
from tilecar.study.parking.streets import Role, Streets

_SAME_M = 0.1
"""Lines this near are one, and ends this near meet. Seven decimals of a degree are a centimetre."""
_UNDERSHOOT_M = 3.0
"""A line that stops this short of another was meant to reach it."""


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how far each of `second` points to the left of `first`."""
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how far each of `second` points along `first`."""
    return first[:, 0] * second[:, 0] + first[:, 1] * second[:, 1]


@dataclass(frozen=True)
class Segments:
    """In metres."""

    start: np.ndarray
    end: np.ndarray
    feature: np.ndarray
    """The user's street that each is a part of."""

    def __len__(self) -> int:
        return len(self.feature)

    def __getitem__(self, index: np.ndarray) -> "Segments":
        return Segments(self.start[index], self.end[index], self.feature[index])

    @cached_property
    def length(self) -> np.ndarray:
        """Of each."""
        return np.hypot(*(self.end - self.start).T)

    @cached_property
    def direction(self) -> np.ndarray:
        """Unit vectors."""
        return (self.end - self.start) / self.length[:, None]

    @property
    def ends(self) -> np.ndarray:
        """The start of segment i is end 2i, and its end is 2i + 1."""
        return np.stack([self.start, self.end], 1).reshape(-1, 2)

    @property
    def inward(self) -> np.ndarray:
        """The direction from each end into its segment."""
        return np.stack([self.direction, -self.direction], 1).reshape(-1, 2)

    @cached_property
    def node(self) -> np.ndarray:
        """For each end, a number that it shares with those that it meets."""
        ends = self.ends
        pairs = KDTree(ends, balanced_tree=False).query_pairs(_SAME_M, output_type="ndarray")
        meetings = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (len(ends), len(ends)))
        return connected_components(meetings, directed=False)[1]

    def point(self, index: np.ndarray, along: np.ndarray, left: np.ndarray | float = 0) -> np.ndarray:
        """Return the points so far along some segments, and so far to their left."""
        east, north = self.direction[index].T
        return self.start[index] + np.column_stack([along * east - left * north, along * north + left * east])


def segments_of(streets: Streets) -> Segments:
    """Return the segments of all lines that matter, each in its feature's direction."""
    features = np.flatnonzero(streets.role != Role.NONE)
    features = features[np.argsort(streets.role[features], kind="stable")]
    lines, feature = shapely.get_parts(streets.layer.shapes[features], return_index=True)
    xy, line = shapely.get_coordinates(shapely.simplify(lines, 0.002, preserve_topology=False), return_index=True)
    first = np.flatnonzero((line[:-1] == line[1:]) & (xy[:-1] != xy[1:]).any(1))
    segments = _without_doubles(Segments(xy[first], xy[first + 1], features[feature[line[first]]]))
    segments = _cut_at_crossings(_reaching(segments, streets.level), streets.level)
    return segments[segments.node[::2] != segments.node[1::2]]


def _near_pairs(first: Segments, second: Segments) -> np.ndarray:
    def boxes(each: Segments) -> np.ndarray:
        low, high = np.minimum(each.start, each.end) - _SAME_M, np.maximum(each.start, each.end) + _SAME_M
        return shapely.linestrings(np.stack([low, high], 1))

    index = shapely.STRtree(boxes(second))
    return index.query(index.geometries if first is second else boxes(first))


def _pieces(segments: Segments, index: np.ndarray, along: np.ndarray) -> tuple[Segments, np.ndarray, np.ndarray]:
    """Cut some segments so far along them. Return all pieces, and their middles and the cuts on one axis."""
    origin = np.cumsum(segments.length + 1) - segments.length
    cuts = origin[index] + along
    whole, low, high = divide(origin, origin + segments.length, cuts)
    start, end = (segments.point(whole, at - origin[whole]) for at in (low, high))
    return Segments(start, end, segments.feature[whole]), (low + high) / 2, cuts


def _without_doubles(segments: Segments) -> Segments:
    """Take out of each segment what an earlier one covers, in either direction and however the two are split."""
    earlier, later = (pairs := _near_pairs(segments, segments))[:, pairs[0] < pairs[1]]
    is_parallel = np.abs(cross(segments.direction[earlier], segments.direction[later])) < 0.1
    earlier, later = earlier[is_parallel], later[is_parallel]
    along = [
        dot(segments.direction[later], each[earlier] - segments.start[later]) for each in (segments.start, segments.end)
    ]
    low, high = np.sort(along, 0).clip(0, segments.length[later])
    is_double = high - low > _SAME_M / 10
    for at in (low, high):
        apart = cross(segments.direction[earlier], segments.point(later, at) - segments.start[earlier])
        is_double &= np.abs(apart) <= _SAME_M
    later, low, high = later[is_double], low[is_double], high[is_double]
    pieces, middles, cuts = _pieces(segments, np.tile(later, 2), np.concatenate([low, high]))
    return pieces[~is_covered(middles, *np.split(cuts, 2))]


def _crossings(first: Segments, second: Segments, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of `first` that cross or touch one of `second` on their level, and how far along."""
    mine, theirs = _near_pairs(first, second)
    sine = cross(first.direction[mine], second.direction[theirs])
    may_meet = (np.abs(sine) > 0.02) & (level[first.feature[mine]] == level[second.feature[theirs]])
    mine, theirs, sine = mine[may_meet], theirs[may_meet], sine[may_meet]
    between = second.start[theirs] - first.start[mine]
    along, other = cross(between, second.direction[theirs]) / sine, cross(between, first.direction[mine]) / sine
    meets = (np.minimum(along, other) >= -_SAME_M) & (along <= first.length[mine] + _SAME_M)
    meets &= other <= second.length[theirs] + _SAME_M
    return mine[meets], along[meets]


def _reaching(segments: Segments, level: np.ndarray) -> Segments:
    """Carry each loose end on to a line that is just ahead of it."""
    ends, loose = segments.ends, np.flatnonzero(np.bincount(segments.node)[segments.node] == 1)
    rays = Segments(ends[loose], ends[loose] - _UNDERSHOOT_M * segments.inward[loose], segments.feature[loose // 2])
    ray, along = _crossings(rays, segments, level)
    nearest = firsts(ray, along)
    ends[loose[ray[nearest]]] = rays.point(ray[nearest], along[nearest].clip(0))
    return Segments(ends[::2], ends[1::2], segments.feature)


def _cut_at_crossings(segments: Segments, level: np.ndarray) -> Segments:
    index, along = _crossings(segments, segments, level)
    is_inside = (along > _SAME_M) & (along < segments.length[index] - _SAME_M)
    return _pieces(segments, index[is_inside], along[is_inside])[0]
