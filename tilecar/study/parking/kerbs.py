"""The kerbs: one for each side of each of the user's streets, with its cars and spaces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely

from tilecar.core.polygons import touched
from tilecar.study.observed import Observed
from tilecar.study.parking.intervals import spread
from tilecar.study.parking.network import Network
from tilecar.study.parking.positions import Positions
from tilecar.study.parking.spaces import Spaces, SpaceSizes, counted, occupancy_columns, ratio, whole
from tilecar.study.parking.streets import LAYOUTS
from tilecar.study.parking.stretches import Stretches

_HALF_STRIP_M = np.array([1.8, 2.7, 2.7])
"""How far from the middle of its row a car may stand, by layout."""
_MOST_POINTS = 1000
"""A street's given spaces are spread over at most this many."""


def observed_shares(lines: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return how much of each line lies in the `observed` polygons, which must not overlap."""
    piece, line = shapely.STRtree(lines).query(observed, "intersects")
    shapely.prepare(observed)
    inside, cut = lines[line], ~shapely.covers(observed[piece], lines[line])
    inside[cut] = shapely.intersection(inside[cut], observed[piece[cut]])
    seen = np.bincount(line, shapely.length(inside), len(lines))
    return np.nan_to_num(ratio(seen, shapely.length(lines))).clip(0, 1).round(6)


@dataclass(frozen=True)
class Parked:
    """Cars or bays at the kerb."""

    at: Positions
    spaces: Spaces
    """One point for each. A car shows one space."""


class Kerbs:
    """Spaces are estimated for block faces and then counted in kerbs, so how a street was drawn changes no total."""

    def __init__(self, network: Network, cars: Parked, bays: Parked, observed: Observed, sizes: SpaceSizes) -> None:
        self._network, self._cars, self._bays, self._observed, self._sizes = network, cars, bays, observed, sizes
        self._stretches = stretches = Stretches.of(network, sizes.clearance_m)
        self._street = network.segments.feature[stretches.segment]
        self.street = np.repeat(np.unique(self._street), 2)
        """The feature of each kerb. Its left one comes first."""
        self._given = network.streets.spaces
        self._kerb, self._face = self._kerb_at(stretches.segment, stretches.is_right), stretches.face
        self._faces = self._describe_faces()
        self._out_m = self._faces.out_m.to_numpy()[self._face]
        ends = [stretches.point(np.arange(len(self._kerb)), share, self._out_m) for share in (0, 1)]
        self._share = observed_shares(shapely.linestrings(np.stack(ends, 1)), observed.pieces)

    def __len__(self) -> int:
        return len(self.street)

    def _kerb_at(self, segment: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        first = np.searchsorted(self.street, self._network.segments.feature[segment])
        return first + (is_right ^ self._network.is_reversed[segment])

    def kerb_of(self, at: Positions) -> np.ndarray:
        """Return the kerb that each of some cars or bays stands at."""
        return self._kerb_at(at.segment, at.offset_m < 0)

    def _describe_faces(self) -> pd.DataFrame:
        """Return for each block face where its row stands, its layout, the kerb that a space takes, and its signs."""
        streets, both = self._network.streets, (self._cars.at, self._bays.at)
        seen = pd.DataFrame(
            {
                "face": np.concatenate([self._stretches.face_of(at) for at in both]),
                "out_m": np.abs(np.concatenate([at.offset_m for at in both])),
                "layout": np.concatenate([at.layout for at in both]),
                "is_bay": np.repeat([False, True], [len(at.segment) for at in both]),
                "is_banned": streets.parking[
                    self._network.segments.feature[np.concatenate([at.segment for at in both])]
                ]
                < 0,
            }
        )
        index = range(len(self._stretches.face_starts))
        by_face = seen.assign(space_m=self._sizes.kerb_m[seen.layout]).groupby("face")
        tagged = pd.DataFrame(
            {"out_m": streets.width_m[self._street] / 2 - 1.2, "layout": streets.layout[self._street].clip(0)}
        ).groupby(self._face).min()  # fmt: skip
        faces = tagged.reindex(index, fill_value=0)
        faces["space_m"] = self._sizes.kerb_m[faces.layout]
        faces.update(by_face.agg({"out_m": "median", "space_m": "mean"}))
        layout = _commonest(seen.face.to_numpy(), seen.layout.to_numpy(), len(index))
        return faces.assign(
            layout=np.where(layout >= 0, layout, faces.layout),
            is_used=layout >= 0,
            has_bays=by_face.is_bay.any().reindex(index, fill_value=False),
            is_ban_ignored=by_face.is_banned.any().reindex(index, fill_value=False),
        )

    def _of_face(self, column: str) -> np.ndarray:
        return self._faces[column].to_numpy()[self._face]

    @cached_property
    def _is_usable(self) -> np.ndarray:
        streets = self._network.streets
        is_banned = (streets.parking[self._street] < 0) & ~self._of_face("is_ban_ignored")
        return ~(self._stretches.is_clear | is_banned | streets.is_clearway[self._street])

    @cached_property
    def _shows_parking(self) -> np.ndarray:
        return self._of_face("is_used") | (self._network.streets.parking[self._street] > 0)

    def _spread(
        self, index: np.ndarray, group: np.ndarray, points: np.ndarray, numbers: np.ndarray, is_estimated: bool
    ) -> Spaces:
        """Lay points evenly along each group of stretches. `group` is sorted, and belongs to `index`."""
        length_m = self._stretches.length_m[index]
        ends, group_m = np.cumsum(length_m), np.bincount(group, length_m, len(points))
        owner, share = spread(points.astype(int))
        along = (np.cumsum(group_m) - group_m)[owner] + share * group_m[owner]
        at = np.searchsorted(ends, along).clip(max=len(ends) - 1)
        stretch = index[at]
        xy = self._stretches.point(stretch, 1 - (ends[at] - along) / length_m[at], self._out_m[stretch])
        is_seen, is_cut = self._share[stretch] > 0, (self._share[stretch] > 0) & (self._share[stretch] < 1)
        is_seen[is_cut] = touched(shapely.points(xy[is_cut]), self._observed.pieces)
        number = ratio(numbers, points)[owner]
        return Spaces(xy, self._kerb[stretch], number, number * is_seen, np.full(len(xy), is_estimated))

    def _given_spaces(self) -> Spaces:
        """Share each street's number among the stretches that show parking, or failing that among all."""
        rank = np.where(self._is_usable, 1 + self._shows_parking, 0)
        is_best = rank == pd.Series(rank).groupby(self._street).transform("max").to_numpy()
        index = np.flatnonzero(is_best & ~np.isnan(self._given[self._street]))
        index = index[np.argsort(self._street[index], kind="stable")]
        streets, group = np.unique(self._street[index], return_inverse=True)
        numbers = self._given[streets]
        return self._spread(index, group, np.ceil(numbers).clip(1, _MOST_POINTS), numbers, False)

    def _estimated_spaces(self) -> Spaces:
        """Fit whole spaces into each unbroken length of usable kerb."""
        is_wanted = self._shows_parking & ~self._of_face("has_bays") & np.isnan(self._given[self._street])
        index = np.flatnonzero(is_wanted & self._is_usable)
        run = self._stretches.runs(index, self._face)
        numbers = whole(np.bincount(run, (self._stretches.length_m / self._of_face("space_m"))[index]))
        has_room = np.bincount(self._face[index], numbers[run], len(self._faces)) > 0
        # Cars on a face too short for any have shown that there is room for them.
        is_shown = ~(has_room | self._faces.has_bays.to_numpy())[self._stretches.face_of(self._cars.at)]
        return Spaces.joined([self._spread(index, run, numbers, numbers, True), self._ungiven(self._cars, is_shown)])

    def _ungiven(self, parked: Parked, is_wanted: np.ndarray | bool = True) -> Spaces:
        """Return the spaces that some cars or bays stand for, where their street has no number of its own."""
        kerb, each = self.kerb_of(parked.at), parked.spaces
        spaces = Spaces(each.xy, kerb, each.number, each.observed, each.is_estimated)
        return spaces[is_wanted & np.isnan(self._given[self.street[kerb]])]

    @cached_property
    def spaces(self) -> Spaces:
        """From the street's column, or else from the bays of the block face, or else estimated."""
        return Spaces.joined([self._given_spaces(), self._ungiven(self._bays), self._estimated_spaces()])

    def columns(self, group_of_kerb: np.ndarray) -> dict[str, Any]:
        """Return the figures of some groups of kerbs, which are numbered from 0."""
        count, group, length_m = group_of_kerb.max() + 1, group_of_kerb[self._kerb], self._stretches.length_m
        whole_m, seen_m, usable_m = (
            np.bincount(group, length_m * each, count) for each in (1, self._share, self._is_usable)
        )
        car_group = group_of_kerb[self.kerb_of(self._cars.at)]
        cars = counted(np.bincount(car_group, minlength=count), seen_m)
        layout = _commonest(car_group, self._cars.at.layout, count)
        shown = _commonest(group[self._shows_parking], self._of_face("layout")[self._shows_parking], count)
        return {
            "length_m": whole_m.round(2),
            "usable_m": usable_m.round(2),
            "observed_share": ratio(seen_m, whole_m).round(6),
            "layout": pd.Series(np.array([*LAYOUTS, None])[np.where(layout >= 0, layout, shown)], dtype="string"),
            "cars": cars,
            "cars_per_100m": (100 * ratio(cars, seen_m)).round(2),
            **occupancy_columns(cars, self.spaces.sums(group_of_kerb[self.spaces.owner], count)),
        }

    @property
    def lengths(self) -> dict[str, float]:
        """Of all the kerbs."""
        length_m = self._stretches.length_m
        return {"length_m": round(float(length_m.sum()), 1), "observed_m": round(float(length_m @ self._share), 1)}

    @cached_property
    def lines(self) -> np.ndarray:
        """Each kerb, drawn where its cars stand, and not across junctions unless that is all there is of it."""
        is_drawn = ~self._stretches.is_in_junction
        is_drawn |= np.bincount(self._kerb, is_drawn)[self._kerb] == 0
        return self._stretches.lines(np.flatnonzero(is_drawn), self._kerb, self._out_m)

    def ground(self) -> tuple[np.ndarray, np.ndarray]:
        """Return polygons in which a car would count at a kerb, and the kerb of each."""
        index = np.flatnonzero(~self._stretches.is_in_junction & (self._share > 0))
        half_m, out_m = _HALF_STRIP_M[self._of_face("layout")[index]], self._out_m[index]
        corners = [
            self._stretches.point(index, share, (out_m + way * half_m).clip(0))
            for share, way in ((0, -1), (1, -1), (1, 1), (0, 1))
        ]
        return shapely.polygons(np.stack(corners, 1)), self._kerb[index]


def _commonest(group: np.ndarray, layout: np.ndarray, count: int) -> np.ndarray:
    """Return the layout that most of each group have, or -1."""
    votes = np.bincount(group * len(LAYOUTS) + layout, minlength=count * len(LAYOUTS)).reshape(count, -1)
    return np.where(votes.any(1), votes.argmax(1), -1)
