"""Puts each car in one place: a car park before a bay, a bay before a street."""

from dataclasses import dataclass

import numpy as np

from tilecar.study.observed import Observed
from tilecar.study.parking.bays import Bays
from tilecar.study.parking.car_parks import CarParks
from tilecar.study.parking.kerbs import Kerbs, Parked
from tilecar.study.parking.network import APART_M, Network
from tilecar.study.parking.places import Place, street_places
from tilecar.study.parking.positions import Poses, Positions, locate
from tilecar.study.parking.spaces import Spaces, SpaceSizes
from tilecar.study.parking.streets import Streets


@dataclass(frozen=True)
class Links:
    """Where each of some cars or bays counts. An index is -1 for none."""

    place: np.ndarray
    kerb: np.ndarray
    car_park: np.ndarray

    @classmethod
    def of(cls, xy: np.ndarray, car_parks: CarParks | None, otherwise: Place) -> "Links":
        """Start with those that are in a car park."""
        park = np.full(len(xy), -1) if car_parks is None else car_parks.holding(xy)
        return cls(np.where(park >= 0, Place.CAR_PARK, otherwise), np.full(len(xy), -1), park)


@dataclass(frozen=True)
class Placement:
    """All that a study finds, in metres."""

    xy: np.ndarray
    """Of the cars."""
    of_cars: Links
    of_bays: Links
    streets: Streets | None
    kerbs: Kerbs | None
    car_parks: CarParks | None
    car_park_spaces: Spaces
    bays: Bays | None


def place_cars(
    cars: Poses,
    streets: Streets | None,
    car_parks: CarParks | None,
    bays: Bays | None,
    observed: Observed,
    sizes: SpaceSizes,
) -> Placement:
    """A car in a bay is where its bay is, and a bay that is at no kerb is a car park of its own."""
    marked, spaces = (cars[np.empty(0, int)], Spaces.none()) if bays is None else (bays.poses, bays.spaces)
    of_cars, of_bays = Links.of(cars.xy, car_parks, Place.OTHER), Links.of(marked.xy, car_parks, Place.CAR_PARK)
    car = np.empty(0, int) if bays is None else np.flatnonzero(bays.of_car >= 0)
    bay = car if bays is None else bays.of_car[car]
    of_cars.place[car], of_cars.car_park[car] = Place.CAR_PARK, of_bays.car_park[bay]
    kerbs = None
    if streets is not None:
        network = Network.of(streets)
        bay_at = locate(marked, network, of_bays.car_park < 0)
        is_at_kerb = street_places(marked, bay_at, network, are_parked=True) == Place.KERBSIDE
        of_bays.place[is_at_kerb] = Place.KERBSIDE
        car, bay = car[is_at_kerb[bay]], bay[is_at_kerb[bay]]

        is_open = of_cars.place == Place.OTHER
        is_open[car] = True  # which shows its neighbours where the kerb is
        at = locate(cars, network, is_open)
        of_cars.place[is_open] = street_places(cars, at, network)[is_open]
        of_cars.place[car] = Place.KERBSIDE
        _move_to_bays(at, car, bay_at[bay])

        is_parked = of_cars.place == Place.KERBSIDE
        parked = Parked(at[is_parked], Spaces.shown_by(cars.xy[is_parked]))
        kerbs = Kerbs(network, parked, Parked(bay_at[is_at_kerb], spaces[is_at_kerb]), observed, sizes)
        of_cars.kerb[is_parked], of_bays.kerb[is_at_kerb] = kerbs.kerb_of(parked.at), kerbs.kerb_of(bay_at[is_at_kerb])
    park_spaces = Spaces.none() if car_parks is None else car_parks.spaces(spaces, of_bays.car_park, sizes)
    return Placement(cars.xy, of_cars, of_bays, streets, kerbs, car_parks, park_spaces, bays)


def _move_to_bays(at: Positions, car: np.ndarray, bay_at: Positions) -> None:
    """Count cars at the kerb of their bay. Each keeps its own angle, where it has one to that street."""
    angle_deg = np.where(
        (at.segment[car] >= 0) & (np.abs(at.chainage[car] - bay_at.chainage) < APART_M / 2),
        at.angle_deg[car],
        bay_at.angle_deg,
    )
    at.segment[car], at.chainage[car], at.offset_m[car] = bay_at.segment, bay_at.chainage, bay_at.offset_m
    at.angle_deg[car] = angle_deg
