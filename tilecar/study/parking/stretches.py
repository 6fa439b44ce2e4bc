"""Both kerbs of every street, cut wherever anything about them changes.

The right-hand kerbs follow the left-hand ones on the network's axis. A block face is one kerb from junction to
junction, whatever features it is drawn in.
"""

from dataclasses import dataclass

import numpy as np
import shapely

from tilecar.study.parking.intervals import divide, is_covered
from tilecar.study.parking.network import APART_M, Network
from tilecar.study.parking.positions import Positions
from tilecar.study.parking.streets import Role


@dataclass(frozen=True)
class Stretches:
    """Straight pieces of kerb, in order."""

    network: Network
    segment: np.ndarray
    is_right: np.ndarray
    """Of its stroke."""
    start: np.ndarray
    end: np.ndarray
    face_starts: np.ndarray
    is_in_junction: np.ndarray
    is_clear: np.ndarray
    """Whether it is kept clear for a junction, a crossing or a driveway."""

    @classmethod
    def of(cls, network: Network, clearance_m: float) -> "Stretches":
        """Cut the kerbs of a network."""
        segments, mouths, extent = network.segments, network.mouths, network.extent_m
        kept = np.flatnonzero(network.streets.role[segments.feature] == Role.STREET)
        starts = np.append(network.chainage[kept], network.chainage[kept] + extent)
        at, is_junction = mouths.chainage + mouths.is_right * extent, mouths.role == Role.STREET
        corners = np.sort([at, at + mouths.way * mouths.half_width_m], 0)[:, is_junction]
        clear = np.sort([at, at + mouths.way * (mouths.half_width_m + is_junction * clearance_m)], 0)
        piece, start, end = divide(starts, starts + np.tile(segments.length[kept], 2), np.append(corners, clear))
        strokes = network.chainage[np.diff(network.stroke, prepend=-1) > 0] - APART_M / 2
        middle = (start + end) / 2
        return cls(
            network,
            np.tile(kept, 2)[piece],
            piece >= len(kept),
            start,
            end,
            np.sort(np.concatenate([strokes, strokes + extent, at[is_junction]])),
            is_covered(middle, *corners),
            is_covered(middle, *clear),
        )

    @property
    def length_m(self) -> np.ndarray:
        """Along the centreline."""
        return self.end - self.start

    @property
    def face(self) -> np.ndarray:
        """The block face of each."""
        return np.searchsorted(self.face_starts, (self.start + self.end) / 2) - 1

    def face_of(self, at: Positions) -> np.ndarray:
        """Return the block face that each of some cars or bays stands at."""
        return np.searchsorted(self.face_starts, at.chainage + (at.offset_m < 0) * self.network.extent_m) - 1

    def point(self, index: np.ndarray, share: np.ndarray | float, out_m: np.ndarray) -> np.ndarray:
        """Return the points that lie a share of the way along some stretches, and so far from the centreline."""
        segment, is_right = self.segment[index], self.is_right[index]
        along = self.start[index] + share * (self.end[index] - self.start[index])
        along -= self.network.chainage[segment] + is_right * self.network.extent_m
        return self.network.segments.point(segment, along, np.where(is_right, -out_m, out_m))

    def runs(self, index: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Number some stretches, so that those of one group which follow on from each other share a number."""
        is_new = np.ones(len(index), bool)
        is_new[1:] = (self.start[index[1:]] - self.end[index[:-1]] > 1e-3) | (np.diff(group[index]) != 0)
        return np.cumsum(is_new) - 1

    def lines(self, index: np.ndarray, group: np.ndarray, out_m: np.ndarray) -> np.ndarray:
        """Draw some stretches as a MultiLineString for each group. Every group must have one."""
        run = self.runs(index, group)
        starts, ends = (self.point(index, share, out_m[index]) for share in (0, 1))
        is_last = np.diff(run, append=-1) != 0
        joined = np.flatnonzero(~is_last)
        starts[joined + 1] = (ends[joined] + starts[joined + 1]) / 2
        is_vertex = np.column_stack([np.ones(len(index), bool), is_last]).ravel()
        xy = np.stack([starts, ends], 1).reshape(-1, 2)[is_vertex]
        lines, owner = shapely.linestrings(xy, indices=np.repeat(run, 2)[is_vertex]), group[index[is_last]]
        order = np.argsort(owner, kind="stable")
        return shapely.multilinestrings(lines[order], indices=owner[order])
