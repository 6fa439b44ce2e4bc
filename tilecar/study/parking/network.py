"""The streets as they lie on the ground, however they were cut into features and whichever way those run.

Segments that continue each other form a stroke, which goes straight on through junctions. All strokes lie end to end
on one axis, far apart, so that one number, the chainage, says where along which of them something is.
"""

from dataclasses import dataclass

import numpy as np

from tilecar.study.parking.intervals import firsts, spread
from tilecar.study.parking.segments import Segments, cross, dot, segments_of
from tilecar.study.parking.streets import Role, Streets

APART_M = 1000.0
"""Between strokes on the axis."""
_STRAIGHT_ON = np.cos(np.radians(35))
_OVERSHOOT_M = 3.0
"""A line that ends this far past another was meant to end on it."""


@dataclass(frozen=True)
class Mouths:
    """Where a street, driveway or crossing leaves a street: one entry for each way along that street."""

    chainage: np.ndarray
    way: np.ndarray
    """1 along the stroke, and -1 back."""
    is_right: np.ndarray
    half_width_m: np.ndarray
    role: np.ndarray
    """Of what leaves."""


@dataclass(frozen=True)
class Network:
    """Segments in the order and direction of their strokes."""

    streets: Streets
    segments: Segments
    is_reversed: np.ndarray
    """Whether each runs against its feature."""
    stroke: np.ndarray
    chainage: np.ndarray
    """Of each one's start."""
    mouths: Mouths

    @classmethod
    def of(cls, streets: Streets) -> "Network":
        """Join the user's lines."""
        loose = segments_of(streets)
        end, other = _meetings(loose.node)
        onward = _continuations(loose, streets.role[loose.feature], end, other)
        entry, stroke = _walk(onward)
        ends = loose.ends
        segments = Segments(ends[entry], ends[entry ^ 1], loose.feature[entry // 2])
        chainage = np.cumsum(segments.length) - segments.length + APART_M * (stroke + 1)

        renumbered = np.empty(len(ends), int)
        renumbered[np.stack([entry, entry ^ 1], 1).ravel()] = np.arange(len(ends))
        end, other = (renumbered[each[onward[end] != other]] for each in (end, other))
        mouths = _mouths(streets, segments, stroke, chainage, end, other)
        return cls(streets, segments, entry % 2 == 1, stroke, chainage, mouths)

    @property
    def extent_m(self) -> float:
        """The length of the axis."""
        return float(self.chainage.max(initial=0) + self.segments.length.max(initial=0) + APART_M)


def _meetings(node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every ordered pair of different ends that meet."""
    order, degree = np.argsort(node, kind="stable"), np.bincount(node)
    end, share = spread(degree[node])
    other = order[(np.cumsum(degree) - degree)[node[end]] + (share * degree[node[end]]).astype(int)]
    return end[end != other], other[end != other]


def _continuations(segments: Segments, role: np.ndarray, end: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the end by which each is continued, or -1: the only one of its role, or the two that are straightest."""
    end, other = (each[role[end // 2] == role[other // 2]] for each in (end, other))
    inward, onward = segments.inward, np.full(2 * len(segments), -1)
    straightness = -dot(inward[end], inward[other])
    may_continue = np.flatnonzero((straightness > _STRAIGHT_ON) | (np.bincount(end)[end] == 1))
    best = may_continue[firsts(end[may_continue], -straightness[may_continue])]
    onward[end[best]] = other[best]
    return np.where((onward >= 0) & (onward[onward] == np.arange(len(onward))), onward, -1)


def _walk(onward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends by which the segments are entered, stroke after stroke, and each one's stroke."""
    following, is_walked = onward.tolist(), bytearray(len(onward) // 2)
    entries: list[int] = []
    beginnings = []
    for entry in np.append(np.flatnonzero(onward < 0), np.arange(0, len(onward), 2)).tolist():  # then the rings
        if not is_walked[entry // 2]:
            beginnings.append(len(entries))
        while entry >= 0 and not is_walked[entry // 2]:
            is_walked[entry // 2] = True
            entries.append(entry)
            entry = following[entry ^ 1]
    return np.array(entries, int), np.searchsorted(beginnings, np.arange(len(entries)), "right") - 1


def _mouths(
    streets: Streets, segments: Segments, stroke: np.ndarray, chainage: np.ndarray, end: np.ndarray, other: np.ndarray
) -> Mouths:
    """Describe how each `other` end leaves the street of an `end`."""
    at = np.stack([chainage, chainage + segments.length], 1).ravel()
    first, last = 2 * np.searchsorted(stroke, stroke), 2 * np.searchsorted(stroke, stroke, "right") - 1
    ahead_m = np.abs(at[np.stack([last, first], 1).ravel()] - at)
    node = segments.node
    is_stub = (ahead_m < _OVERSHOOT_M) & (np.bincount(node)[node[np.stack([last, first], 1).ravel()]] == 1)
    is_mouth = (streets.role[segments.feature[end // 2]] == Role.STREET) & ~is_stub[other]
    end, other = end[is_mouth], other[is_mouth]
    is_right = cross(segments.direction[end // 2], segments.inward[other]) < 0
    leaving = segments.feature[other // 2]
    return Mouths(at[end], 1 - 2 * (end % 2), is_right, streets.width_m[leaving] / 2, streets.role[leaving])
