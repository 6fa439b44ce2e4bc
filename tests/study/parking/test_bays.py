import pytest
import shapely

import tilecar

from ...scenery import points, square
from .made import areas, rectangles, row, scan_of

BAYS = row(10, 77.5, 20, 2.5, 90)
SHAPES = rectangles(BAYS, (5, 2.5))


def test_28_bays_are_23_occupied_and_5_free_however_often_they_are_drawn():
    again = shapely.transform(SHAPES[::-3], lambda xy: xy + 0.3)
    for shapes in SHAPES, [*SHAPES, *again, square(8.75, 17.5, 78.75, 22.5)], points([bay[:2] for bay in BAYS]):
        study = tilecar.parking(scan_of(BAYS[:23]), bays=areas(shapes))
        assert study.bays.status.tolist() == ["occupied"] * 23 + ["free"] * 5
        assert study.cars.bay.tolist() == list(range(1, 24))
        assert study.totals["bays"]["doubles"] == len(shapes) - 28


def test_a_car_on_the_line_takes_one_bay_and_leaves_its_neighbour_the_other():
    study = tilecar.parking(scan_of([(11.3, 20, 90), (13.2, 20, 90), (21.25, 20, 90)]), bays=areas(SHAPES))
    assert (study.cars.bay[:2].tolist(), study.totals["bays"]["occupied"]) == ([1, 2], 3)


def test_a_bay_out_of_view_is_unseen():
    bays = tilecar.parking(scan_of(BAYS[:1], (0, 0, 15, 50)), bays=areas(SHAPES[:4])).bays
    assert bays.status.tolist() == ["occupied", "free", "unseen", "unseen"]
    assert bays.occupancy.fillna(-1).tolist() == [1, 0, -1, -1]


def test_a_likely_doubtful_detection_takes_a_bay_but_is_no_car():
    study = tilecar.parking(scan_of(BAYS[:3], score=[0.9, 0.3, 0.06]), bays=areas(SHAPES[:3]))
    assert (study.bays.status.tolist(), study.bays.doubtful.tolist()) == (
        ["occupied", "occupied", "free"],
        [False, True, False],
    )
    assert len(study.cars) == 1


def test_a_strip_holds_several_cars():
    strips = areas([square(0, 0, 52, 2.2), square(8.75, 17.5, 33.75, 22.5)])
    bays = tilecar.parking(scan_of(row(5, 23, 1) + BAYS[:5]), bays=strips).bays
    assert bays[["spaces", "spaces_from", "occupancy"]].values.tolist() == [
        [10, "estimated", 0.4],
        [10, "estimated", 0.5],
    ]


@pytest.mark.parametrize(
    ("columns", "bays", "expected"),
    [
        ({"capacity": [40]}, areas(SHAPES), (10, 40, "given", 0.25)),
        ({"capacity": ["yes"]}, areas(SHAPES[:20]), (10, 20, "given", 0.5)),
        ({}, None, (10, 80, "estimated", 0.125)),
        ({"capacity": [40], "parking": ["underground"]}, None, (-1, 40, "given", -1)),
    ],
)
def test_a_car_parks_spaces_come_from_its_column_its_bays_or_its_area(columns, bays, expected):
    parks = tilecar.parking(
        scan_of(BAYS[:10]), car_parks=areas([square(0, 10, 100, 30)], **columns), bays=bays
    ).car_parks
    assert tuple(parks[["cars", "spaces", "spaces_from", "occupancy"]].fillna(-1).iloc[0]) == expected
