"""Tells cars at the kerb from those in traffic, and both from those that merely stand near a street.

Centrelines lie a metre or two off centre and widths are seldom known, so a car's offset decides little by itself. The
cars around it show where the kerb is. The weights are rounded from a logistic regression on the tuning part of
`labels/places`; `benchmarks/parking.py` measures them on the rest.
"""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from scipy.spatial import KDTree

from tilecar.core.car import CAR_M
from tilecar.study.parking.intervals import is_covered
from tilecar.study.parking.network import Network
from tilecar.study.parking.positions import Poses, Positions
from tilecar.study.parking.streets import LANE_M, Role

_ALONG_DEG = 35
"""A car at a smaller angle stands along its street."""
_LOOK_M, _FADE_M = 50.0, 30.0
"""How far along a street other cars are evidence, and over what distance that fades."""
_SLACK_M = 2.5
"""How far past the supposed kerb a car along the street may be, for a centreline off centre or a lay-by."""
_PARKING_LANE_M = 2.3
_BESIDE_M = 1.7
"""Offsets that differ by this much are different lanes."""


class Place(IntEnum):
    """Where a car stands."""

    KERBSIDE = 0
    TRAFFIC = 1
    CAR_PARK = 2
    OTHER = 3


PLACES = tuple(place.name.lower() for place in Place)


def street_places(poses: Poses, at: Positions, network: Network, *, are_parked: bool = False) -> np.ndarray:
    """Return `KERBSIDE`, `TRAFFIC` or `OTHER` for each car, or for each bay, since those `are_parked`."""
    places = np.full(len(poses.xy), Place.OTHER, np.int8)
    near = np.flatnonzero(at.segment >= 0)
    near = near[np.argsort(at.chainage[near], kind="stable")]
    others = KDTree(poses.xy, balanced_tree=False)
    along, across = (near[(at.angle_deg[near] < _ALONG_DEG) == is_along] for is_along in (True, False))

    cars = _Cars(poses[along], at[along], network)
    along = along[_is_on_street(cars, others)]
    cars = _Cars(poses[along], at[along], network)
    places[along] = Place.KERBSIDE if are_parked else np.where(_parked_odds(cars) > 0, Place.KERBSIDE, Place.TRAFFIC)

    parked = along[places[along] == Place.KERBSIDE]
    cars = _Cars(poses[across], at[across], network)
    places[across] = _places_across(cars, others, at[parked], are_parked=are_parked)
    if not are_parked:
        is_clearway = network.streets.is_clearway[network.segments.feature[at.segment[near]]]
        places[near[is_clearway & (places[near] == Place.KERBSIDE)]] = Place.TRAFFIC
    return places


class _Cars:
    """Some cars in order of chainage, each with what is known of its street."""

    def __init__(self, poses: Poses, at: Positions, network: Network) -> None:
        self.poses, self.at, self.network = poses, at, network
        self.street = network.segments.feature[at.segment]
        self.out_m, self.side = np.abs(at.offset_m), np.where(at.offset_m < 0, -1, 1)
        self.kerb_m = network.streets.width_m[self.street] / 2
        self.length_m = np.where(poses.length_m > 0, poses.length_m, CAR_M[0])

    def zeros(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self.out_m)))

    def pairs(self, within_m: float) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield different cars with a neighbour each, how far along the street that is, and how much further out."""
        chainage, offset = self.at.chainage, self.at.offset_m
        first = np.arange(len(chainage))
        for step in range(1, len(chainage)):
            first = first[first + step < len(chainage)]
            apart_m = (chainage[first + step] - chainage[first]).round(3)
            first, apart_m = first[apart_m < within_m], apart_m[apart_m < within_m]
            if not len(first):
                return
            for car, other in ((first, first + step), (first + step, first)):
                yield car, other, apart_m, ((offset[other] - offset[car]) * self.side[car]).round(3)

    def behind(self, others: KDTree, asked: np.ndarray, out_m: float, radius_m: float) -> np.ndarray:
        """Count the cars in a circle that lies further from the street than each of those that are `asked` about."""
        east, north = self.network.segments.direction[self.at.segment[asked]].T
        centres = self.poses.xy[asked] + np.column_stack([-north, east]) * out_m * self.side[asked, None]
        counts = np.zeros(len(asked), int)
        counts[asked] = others.query_ball_point(centres, radius_m, return_length=True)
        return counts

    def is_at_junction(self, margin_m: float, *, on_own_side: bool) -> np.ndarray:
        """Tell which are abreast of another street's mouth."""
        mouths, found = self.network.mouths, np.zeros(len(self.out_m), bool)
        ends = np.sort(
            [mouths.chainage - mouths.way * 1e-3, mouths.chainage + mouths.way * (mouths.half_width_m + margin_m)], 0
        )
        for side in (1, -1):
            counts = (mouths.role == Role.STREET) & ((mouths.is_right == (side < 0)) | (not on_own_side))
            found |= (self.side == side) & is_covered(self.at.chainage, *ends[:, counts])
        return found


def _is_in_line(apart_m: np.ndarray, further_m: np.ndarray) -> np.ndarray:
    return np.abs(further_m) < 0.6 + 0.015 * apart_m  # a drawn line drifts against the kerb


def _is_on_street(cars: _Cars, others: KDTree) -> np.ndarray:
    """Past the supposed kerb, a row nose to tail shows that the street is wider. Cars behind it show a car park."""
    [row] = cars.zeros(1)
    for car, _, apart_m, further_m in cars.pairs(15):
        row[car] += _is_in_line(apart_m, further_m)
    is_past_kerb = cars.out_m > cars.kerb_m
    is_within_reach = (cars.out_m <= cars.kerb_m + _SLACK_M) | (row >= 2)
    has_car_beside = cars.behind(others, is_past_kerb, 3.8, 2.2) > 0
    return is_within_reach & ~has_car_beside


def _parked_odds(cars: _Cars) -> np.ndarray:
    """Return the log-odds that a car along its street is parked."""
    streets = cars.network.streets
    lanes = streets.lanes[cars.street]
    # The lanes end, for a car's middle, a little outside the middle of the outermost one.
    edge_m = np.where(np.isnan(lanes), 2.3 + (cars.kerb_m - 5.5) / 3, (lanes - 1) * LANE_M / 2 + 1.2)
    outside_m = (cars.out_m - edge_m).clip(-2.5, 2.5)
    row, tight, queued = _gaps(cars)
    hemmed_in, beside_row = _cars_further_out(cars, row, tight)

    # A row speaks for parking only at the edge of the street. Further in it is a queue, above all near a junction.
    inside_m = -outside_m.clip(max=0) * np.where(cars.is_at_junction(25, on_own_side=False), 2, 1)
    as_row = 3 * tight * (1 - inside_m / 2.5).clip(0) + 1.3 * np.log1p(row) * ((outside_m + 0.5) / 1.5).clip(0, 1)
    odds = (
        0.4
        + 0.9 * outside_m
        + as_row * (1 - hemmed_in) ** 2
        - 2.5 * hemmed_in
        - 2.0 * beside_row
        - 0.5 * queued
        - 1.0 * cars.is_at_junction(0, on_own_side=True)
        - 0.7 * streets.is_major[cars.street]
        + 0.5 * streets.parking[cars.street]
    )
    odds += 2 * _mean_in_line(cars, np.tanh(odds / 2))
    return odds - 0.6 * ~_is_near_any(cars, odds > 1)  # a kerb that nobody else parks at may not be for parking


def _is_near_any(cars: _Cars, is_one: np.ndarray) -> np.ndarray:
    """Tell which have one of some cars near them on their own side."""
    found = np.zeros(len(is_one), bool)
    for car, other, _, _ in cars.pairs(_LOOK_M):
        found[car] |= is_one[other] & (cars.side[car] == cars.side[other])
    return found


def _gaps(cars: _Cars) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the cars in line with each, and up to two of those that are as close as parked cars, or as a queue."""
    row, tight, queued = cars.zeros(3)
    for car, other, apart_m, further_m in cars.pairs(_LOOK_M):
        gap_m = apart_m - (cars.length_m[car] + cars.length_m[other]) / 2
        is_in_line = _is_in_line(apart_m, further_m)
        row[car] += is_in_line
        tight[car] += is_in_line * ((2.5 - gap_m) / 1.5).clip(0, 1)
        queued[car] += is_in_line * (gap_m < 7) * (gap_m - 1.5).clip(0, 1)
    return row, tight.clip(max=2), queued.clip(max=2)


def _cars_further_out(cars: _Cars, row: np.ndarray, tight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return from 0 to 1 how near each is to a car in a lane further out, and to a tight row there."""
    hemmed_in, beside_row = cars.zeros(2)
    is_stray = (cars.out_m > cars.kerb_m + 0.5) & (row == 0)  # which may be on a forecourt
    for car, other, apart_m, further_m in cars.pairs(_LOOK_M):
        nearness = ((further_m > _BESIDE_M) & ~is_stray[other]) * np.exp(-apart_m / _FADE_M)
        hemmed_in[car] = np.maximum(hemmed_in[car], nearness)
        beside_row[car] = np.maximum(beside_row[car], nearness * (apart_m < CAR_M[0]) * tight[other].clip(max=1))
    return hemmed_in, beside_row


def _mean_in_line(cars: _Cars, values: np.ndarray) -> np.ndarray:
    """Average over the cars in line with each, which mostly share its place. With few of them it stays near 0."""
    sums, weights = cars.zeros(2)
    for car, other, apart_m, further_m in cars.pairs(_LOOK_M):
        weight = _is_in_line(apart_m, further_m) * np.exp(-apart_m / _FADE_M)
        sums[car] += weight * values[other]
        weights[car] += weight
    return sums / (1 + weights)


def _places_across(cars: _Cars, others: KDTree, parked: Positions, *, are_parked: bool) -> np.ndarray:
    """Place cars that stand across their street: in a row of bays off the lane, turning, or on a drive or car park."""
    row, tight = cars.zeros(2)
    for car, _, apart_m, further_m in cars.pairs(20):
        row[car] += np.abs(further_m) < 1.2
        tight[car] += (np.abs(further_m) < 1.2) & (apart_m < 4.2)
    # How much ground there is between the traffic lanes and the car's inner end. A pavement takes 2 m.
    verge_m = cars.out_m - (cars.kerb_m - _PARKING_LANE_M) - CAR_M[0] / 2
    has_car_park_behind = cars.behind(others, verge_m > 0.75, 9, 7) >= 2
    is_row = are_parked | (row >= 1)
    is_tight_row = are_parked | ((row >= 3) & (tight >= 1)) | (row >= 5)
    is_kerbside = np.select(
        [verge_m < -0.1, verge_m <= 0.75, verge_m <= 2.25], [True, is_row, is_tight_row & ~has_car_park_behind], False
    )
    is_kerbside &= is_tight_row | ~_is_behind_parked(cars, parked)
    is_turning = ~(are_parked | (row >= 2)) & (
        (cars.out_m < LANE_M) | (cars.is_at_junction(0, on_own_side=True) & (cars.out_m < cars.kerb_m))
    )
    return np.select([is_turning, is_kerbside], [Place.TRAFFIC, Place.KERBSIDE], Place.OTHER)


def _is_behind_parked(cars: _Cars, parked: Positions) -> np.ndarray:
    """Tell which have a car parked along the kerb close by, which they would have to stand behind."""
    found = np.zeros(len(cars.out_m), bool)
    for side in (1, -1):
        at = parked.chainage[np.sign(parked.offset_m) == side]
        found |= (cars.side == side) & is_covered(cars.at.chainage, at - 6, at + 6)
    return found
