import numpy as np
import pytest

import tilecar
from tilecar.synthetic.town import draw_town

from ...scenery import square
from .made import MAIN, areas, lines, rectangles, row, scan_of, scan_of_town

SIDE_STREET = [(104, -100), (104, 100)]
CASES = {
    "a row on each side": {"kerbside": row(10, 90, 4.4) + row(10, 90, -4.4), "traffic": [(30, 1.6, 0), (60, -1.6, 0)]},
    "a queue beside a parked row": {"kerbside": row(10, 90, -4.6), "traffic": row(50, 96, -1.7, 6.2)},
    "a queue at the lights": {"traffic": row(60, 96, -1.7, 7)},
    "a lane in steady use": {"traffic": row(10, 190, -1.7, 17) + row(20, 190, 1.7, 23)},
    "a narrow street, parked on one side": {"kerbside": row(10, 70, 1.6, 5.5)},
    "a centreline 2 m off centre": {"kerbside": row(10, 70, 2.3) + row(10, 70, -6.3), "traffic": [(40, -3.4, 0)]},
    "a boulevard without tags": {"kerbside": row(10, 80, 9.5), "traffic": [(30, 5.8, 0), (50, 2.5, 0)]},
    "a lone car in its lane": {"traffic": [(50, 2.1, 0)]},
    "a lone car": {"kerbside": [(50, 3.6, 0)]},
    "perpendicular bays": {"kerbside": row(20, 50, 6.2, 2.5, 90)},
    "a few cars in perpendicular bays": {"kerbside": [(20, 5.8, 90), (28, 5.9, 90), (60, -5, 90)]},
    "diagonal bays": {"kerbside": row(20, 50, -5.6, 3.2, 50)},
    "drives": {"kerbside": row(10, 40, 4), "other": [(50, 7, 90), (53, 7, 90), (70, 7.5, 90), (20, 8.5, 90)]},
    "a car park behind the pavement": {"other": row(20, 50, 7.5, 2.5, 90) + row(20, 50, 18.5, 2.5, 90)},
    "a car park whose rows end at the street": {
        "kerbside": row(10, 60, 3.5),
        "other": [(x, y, 0) for x in (30, 35) for y in (7.5, 10, 12.5, 15)],
    },
    "a car that turns": {"traffic": [(101, 3, 45)]},
}


@pytest.mark.parametrize("case", CASES)
def test_cars_are_placed_as_anyone_would(case):
    expected = [place for place, cars in CASES[case].items() for _ in cars]
    cars = scan_of([car for cars in CASES[case].values() for car in cars])
    assert tilecar.parking(cars, streets=lines(MAIN, SIDE_STREET)).cars.place.tolist() == expected


@pytest.mark.parametrize(
    ("tags", "place"),
    [
        ({}, "kerbside"),
        ({"lanes": "4"}, "traffic"),
        ({"lanes": "['2', '4']"}, "traffic"),
        ({"other_tags": '"lanes"=>"4","lit"=>"yes"', "highway": "primary"}, "traffic"),
        ({"WIDTH": "60 ft"}, "traffic"),
        ({"highway": "motorway"}, "traffic"),
        ({"highway": "Y", "lanes": "unknown"}, "kerbside"),
    ],
)
def test_tags_say_where_the_lanes_end(tags, place):
    streets = lines(MAIN, **{key: [value] for key, value in tags.items()})
    assert tilecar.parking(scan_of([(50, 2.9, 0)]), streets=streets).cars.place.tolist() == [place]


def test_a_car_park_takes_its_cars_from_the_street_and_the_smaller_of_two_wins():
    parks = areas([square(0, 3, 100, 40), square(15, 3, 26, 10), square(0, 3, 100, 40)])
    study = tilecar.parking(scan_of(row(20, 50, 6, 2.5, 90)), streets=lines(MAIN), car_parks=parks)
    assert (study.car_parks.cars.tolist(), study.kerbs.cars.sum()) == ([10, 3], 0)


def test_a_car_in_a_bay_is_never_traffic():
    bays = areas(rectangles([(50, 1.2, 0), (50, 30, 90)], (5.5, 2.2)))
    study = tilecar.parking(scan_of([(50, 1, 0), (50, 30, 90)]), streets=lines(MAIN), bays=bays)
    assert study.cars.place.tolist() == study.bays.place.tolist() == ["kerbside", "car_park"]


@pytest.mark.parametrize("seed", range(3))
def test_the_towns_known_answers_are_found(seed):
    town = draw_town(gsd_m=0.5, seed=seed, traffic=3)
    study = tilecar.parking(
        scan_of_town(town).as_frame(), streets=town.streets, car_parks=town.car_parks, bays=town.bays
    )
    assert set(town.places) == {"kerbside", "traffic", "car_park"}
    assert np.mean(study.cars.place == town.places) > 0.995
    assert (study.bays.status == "occupied").tolist() == town.bays.taken.tolist()
    assert study.car_parks.spaces.tolist() == town.car_parks.capacity.tolist()
    assert study.totals["kerbs"]["occupancy"] == pytest.approx(0.6, abs=0.1)
